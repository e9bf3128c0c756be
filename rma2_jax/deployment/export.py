"""Writes the deployed policy as one ONNX file that says how to use it."""

import importlib.metadata
import json
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import onnx
from jax import Array

from rma2_jax.deployment import graph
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
    metadata = _metadata(step)
    shapes = step.shapes | {"memory": (step.memory_size,), "noise": step.noise_shape}

    def flat(*inputs: Array) -> tuple[Array, Array]:
        *groups, memory, noise = inputs
        memory = jnp.where(_is_finite(memory), memory, 0)
        results = step(dict(zip(step.shapes, groups, strict=True)), memory, noise)
        faults = sum(jnp.where(_is_finite(x), 0.0, 1.0).sum() for x in (*inputs, *results))
        # The arm holds still, and the fingers keep their last target.
        hold = jnp.concatenate([jnp.zeros(len(results[0]) - 1), memory[-1:]])
        return jnp.where(faults > 0, hold, results[0]), jnp.where(faults > 0, memory, results[1])

    model = graph.convert(flat, shapes, ["action", "next_memory"])
    texts = {k: v if isinstance(v, str) else json.dumps(v) for k, v in metadata.items()}
    onnx.helper.set_model_props(model, texts)
    onnx.checker.check_model(model)
    with workdirs.replacing(out) as partial:
        partial.write_bytes(model.SerializeToString())


def _is_finite(values: Array) -> Array:
    return abs(values) < jnp.inf


def _metadata(step: Step) -> dict[str, Any]:
    config, acting = step.setup.world.config, step.setup.agent.config
    if config.env_id:
        raise InputError(f"this run is of {config.env_id}; only our own tasks can be exported")
    task, robot = step.setup.env.task, step.setup.env.task.robot
    legend = gripper.LEGEND | task.legend
    legend["agent"] = legend["agent"].replace("{joints}", str(robot.num_joints))
    return {
        "format_version": FORMAT_VERSION,
        "rma2_jax_version": importlib.metadata.version("rma2-jax"),
        "task": config.task,
        "method": acting.method,
        "control_hz": task.control_hz,
        "joint_order": robot.joint_names,
        "units": "metres, radians, seconds and newtons",
        "world_frame": f"z is up from the table, and the robot's base is at {robot.base_position}",
        "observation": {group: legend.get(group, "") for group in step.shapes},
        "offset": legend["offset"],
        "action": legend["action"],
        "memory": "zeros at an episode's start, and then the last step's next_memory",
        "not_finite": "after such an input, the action holds still and memory stays as it was",
        "noise": step.noise,
        "acting_noise": acting.acting_noise,
    }
