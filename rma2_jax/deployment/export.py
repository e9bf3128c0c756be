"""Writes the deployed policy, or its whole controller, as one ONNX file that says how to use it."""

import importlib.metadata
import inspect
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import onnx
from jax import Array

from rma2_jax.deployment import graph, guards
from rma2_jax.deployment.controller import SIDES
from rma2_jax.deployment.pipeline import Pipeline
from rma2_jax.deployment.policy import Step
from rma2_jax.errors import InputError
from rma2_jax.runs import workdir as workdirs
from rma2_jax.settings import Flags
from rma2_jax.tasks import gripper

FORMAT_VERSION = 1


def write(workdir: Path, out: Path, flags: Flags) -> None:
    """Exports the run's newest checkpoint. `flags` may change the task's own settings."""
    workdirs.check_output(out)
    step = Step(workdir, flags)
    metadata = _metadata(step) | _about_policy(step)
    shapes = step.shapes | {"memory": (step.memory_size,), "noise": step.noise_shape}

    def flat(*inputs: Array) -> tuple[Array, Array]:
        *groups, memory, noise = inputs
        memory = jnp.where(abs(memory) < jnp.inf, memory, 0)
        results = step(dict(zip(step.shapes, groups, strict=True)), memory, noise)
        sound = jnp.array([guards.is_finite(x) for x in (*inputs, *results)]).all()
        # The arm holds still, and the fingers keep their last target.
        hold = jnp.concatenate([jnp.zeros(len(results[0]) - 1), memory[-1:]])
        return jnp.where(sound, results[0], hold), jnp.where(sound, results[1], memory)

    _save(graph.convert(flat, shapes, ["action", "next_memory"]), metadata, out)


def write_controller(
    workdir: Path, out: Path, flags: Flags, image_size: Sequence[int], camera_pose: Any = None
) -> None:
    """Exports all that `Controller` does, for images of `image_size`: columns, then rows."""
    workdirs.check_output(out)
    if len(image_size) != 2 or not SIDES[0] <= min(image_size) <= max(image_size) <= SIDES[1]:
        raise InputError(f"image_size must be a width and a height from {SIDES[0]} to {SIDES[1]:,}")
    pipeline = Pipeline(step := Step(workdir, flags), camera_pose)
    suffixes = ["", *map(str, range(2, len(pipeline.mounts) + 1))][: len(pipeline.mounts)]
    shapes = pipeline.shapes | {"memory": (pipeline.memory_size,), "noise": step.noise_shape}
    for suffix in suffixes:
        shapes |= {f"depth{suffix}": tuple(image_size)[::-1], f"intrinsics{suffix}": (3, 3)}

    def flat(*inputs: Array) -> tuple[Array, Array, Array]:
        given = dict(zip(shapes, inputs, strict=True))
        cameras = [(given[f"depth{s}"], given[f"intrinsics{s}"]) for s in suffixes]
        looks = [pipeline.look(i, *camera) for i, camera in enumerate(cameras)]
        reading = {name: given[name] for name in pipeline.shapes}
        targets, fault, memory = pipeline(reading, looks, given["memory"], given["noise"])
        return targets, fault.astype(jnp.float32), memory

    about = {
        "kind": "controller",
        "frame": "positions are from the robot's base, which stands on the table with z up",
        "goal": inspect.getdoc(pipeline.task.write_goal),
        "targets": "joint positions, for drives of this stiffness and damping. They are NaN, and "
        "must not be sent, until an episode has had usable joints",
        "stiffness": pipeline.stiffness.tolist(),
        "damping": pipeline.damping.tolist(),
        "faults": dict(enumerate(["none", *guards.FAULTS])),
    }
    model = graph.convert(flat, shapes, ["targets", "fault", "next_memory"])
    _save(model, _metadata(step) | about, out)


def _save(model: onnx.ModelProto, metadata: dict[str, Any], out: Path) -> None:
    texts = {k: v if isinstance(v, str) else json.dumps(v) for k, v in metadata.items()}
    onnx.helper.set_model_props(model, texts)
    onnx.checker.check_model(model)
    with workdirs.replacing(out) as partial:
        partial.write_bytes(model.SerializeToString())


def _metadata(step: Step) -> dict[str, Any]:
    config, acting = step.setup.world.config, step.setup.agent.config
    if config.env_id:
        raise InputError(f"this run is of {config.env_id}; only our own tasks can be exported")
    task, robot = step.setup.env.task, step.setup.env.task.robot
    return {
        "format_version": FORMAT_VERSION,
        "rma2_jax_version": importlib.metadata.version("rma2-jax"),
        "task": config.task,
        "method": acting.method,
        "control_hz": task.control_hz,
        "robot": robot.name,
        "joint_order": robot.joint_names,
        "units": "metres, radians, seconds and newtons",
        "memory": "zeros at an episode's start, and then the last step's next_memory",
        "noise": step.noise,
        "acting_noise": acting.acting_noise,
    }


def _about_policy(step: Step) -> dict[str, Any]:
    task, robot = step.setup.env.task, step.setup.env.task.robot
    legend = gripper.LEGEND | task.legend
    legend["agent"] = legend["agent"].replace("{joints}", str(robot.num_joints))
    if robot.source:
        legend["action"] += (
            f". Those are the Panda's lengths: here translations are {robot.span} times as long, "
            f"and a finger opens by {robot.hand.travel:.4f} m in place of 0.04"
        )
    openings = ("left_opening", "right_opening") if robot.source else robot.joint_names[-2:]
    return {
        "kind": "policy",
        "joint_order": (*robot.joint_names[: len(robot.arm)], *openings),
        "world_frame": f"z is up from the table, and the robot's base is at {robot.base_position}",
        "observation": {group: legend.get(group, "") for group in step.shapes},
        "offset": legend["offset"],
        "action": legend["action"],
        "not_finite": "after such an input, the action holds still and memory stays as it was",
    }
