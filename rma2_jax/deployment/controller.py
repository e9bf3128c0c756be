"""A policy's controller: raw joints and depth go in, and safe joint targets come out."""

import copy
import logging
from pathlib import Path
from typing import Any

import jax
import numpy as np

from rma2_jax import runtime
from rma2_jax.deployment import guards
from rma2_jax.deployment.pipeline import Pipeline
from rma2_jax.deployment.policy import Step
from rma2_jax.errors import InputError
from rma2_jax.runs.schema import Checkpoint
from rma2_jax.settings import Flags

SIDES = 8, 8192  # the least and the most pixels along an image


def _array(name: str, value: Any) -> np.ndarray:
    if value is None:
        raise InputError(f"this policy needs {name}")
    try:
        with np.errstate(over="ignore"):
            return np.asarray(value, np.float32)
    except TypeError, ValueError:
        raise InputError(f"{name} must be an array of numbers") from None


def _shaped(name: str, value: Any, shape: tuple[int, ...]) -> np.ndarray:
    if (values := _array(name, value)).squeeze().shape != tuple(n for n in shape if n != 1):
        raise InputError(f"{name} has shape {values.shape}, not {shape}")
    return values.reshape(shape)


class Controller:
    """Call `reset` before each episode, and `step` `control_hz` times a second.

    The targets are for position drives with `stiffness` and `damping`, one value a joint. After a
    bad reading they brake and then hold still, and `fault` says why.
    """

    # What `step` takes beside the joints and the images.
    READINGS = (
        *("goal", "age", "finger_forces"),
        *("object_position", "object_rotation", "object_velocity"),
    )

    @runtime.standard_numerics()
    def __init__(
        self,
        workdir: Path,
        flags: Flags,
        camera_pose: Any = None,
        seed: int = 0,
        checkpoint: Checkpoint | None = None,
    ) -> None:
        self._pipeline = pipeline = Pipeline(Step(workdir, flags, checkpoint), camera_pose)
        self.task, self.control_hz = pipeline.task, pipeline.task.control_hz
        self.stiffness, self.damping = pipeline.stiffness, pipeline.damping
        self.joint_names, self.num_cameras = pipeline.robot.joint_names, len(pipeline.mounts)
        self.inputs = dict(pipeline.shapes)  # beside any images, with their shapes
        self._look = jax.jit(pipeline.look, static_argnums=0)
        self.reset(seed)
        # Compiled now, or the first step would leave a robot waiting for seconds.
        looks = [(np.zeros(pipeline.view_shape[1:], "f4"), np.zeros(2, bool))] * self.num_cameras
        reading = {name: np.zeros(shape, "f4") for name, shape in self.inputs.items()}
        given = reading, looks, self._memory, np.zeros(pipeline.step.noise_shape, "f4")
        self._step = jax.jit(pipeline.__call__).lower(*given).compile()

    def __copy__(self) -> Controller:
        """It shares the compiled program, and goes on by itself."""
        other = object.__new__(Controller)
        vars(other).update(vars(self), _rng=copy.deepcopy(self._rng))
        return other

    def reset(self, seed: int | None = None) -> None:
        """Forgets the history and the last targets. `seed` starts the action noise anew."""
        self._memory: Any = np.zeros(self._pipeline.memory_size, np.float32)
        self.fault: str | None = None
        if seed is not None:
            self._rng = np.random.default_rng(seed)

    @runtime.standard_numerics()
    def step(
        self,
        joints: Any,
        joint_velocities: Any,
        depth: Any = None,
        intrinsics: Any = None,
        object_position: Any = None,
        goal: Any = None,
        age: float = 0.0,
        *,
        object_rotation: Any = None,
        object_velocity: Any = None,
        finger_forces: Any = None,
    ) -> np.ndarray:
        """Position targets for every joint. What this policy does not use is ignored.

        Positions are metres from the robot's base. `depth` is z-depth in metres, with 0 or NaN for
        no reading, and `intrinsics` its 3 × 3 matrix; with several cameras, each is a list. `age`
        is the seconds since the oldest of these was measured.
        """
        given, step = locals(), self._pipeline.step
        reading = {name: _shaped(name, given[name], shape) for name, shape in self.inputs.items()}
        looks = self._looks(depth, intrinsics)
        noise = getattr(self._rng, step.noise)(size=step.noise_shape).astype(np.float32)
        targets, code, self._memory = self._step(reading, looks, self._memory, noise)
        targets, fault = np.array(targets, float), (None, *guards.FAULTS)[int(code)]
        if np.isnan(targets).any():
            raise InputError(f"{fault}, so there is no place at which to hold the robot")
        if fault and fault != self.fault:
            logging.warning("the controller holds the robot still: %s", fault)
        self.fault = fault
        return targets

    def _looks(self, depth: Any, intrinsics: Any) -> list[Any]:
        if (count := self.num_cameras) < 2:
            depth, intrinsics = [depth] * count, [intrinsics] * count
        elif not all(isinstance(x, list | tuple) and len(x) == count for x in (depth, intrinsics)):
            raise InputError(f"depth and intrinsics must be lists, for each of {count} cameras")
        looks = []
        for index, (given, matrix) in enumerate(zip(depth, intrinsics, strict=True)):
            image = _array("depth", given).squeeze()
            if image.ndim != 2 or not SIDES[0] <= min(image.shape) <= max(image.shape) <= SIDES[1]:
                wanted = f"rows and columns, each from {SIDES[0]} to {SIDES[1]:,}"
                raise InputError(f"depth has shape {image.shape}, and must have {wanted}")
            looks.append(self._look(index, image, _shaped("intrinsics", matrix, (3, 3))))
        return looks
