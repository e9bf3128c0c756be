"""What the vector env and its workers agree on: the set-up message and the shared memory."""

import dataclasses
import json

import numpy as np

from rma2_jax.scene import panda
from rma2_jax.scene.episode import state_width

ENVS_PER_SCENE = 8

# A command is two bytes, its kind and its lane. The worker echoes it when it is done.
READY, STEP, RESET, REBUILD, REWEIGH = b"0", b"s", b"r", b"b", b"w"


@dataclasses.dataclass(frozen=True)
class Solver:
    """PhysX's accuracy settings."""

    position_iterations: int
    velocity_iterations: int
    contact_offset: float
    pad_offset: float  # The contact offset of the finger pads.
    # Temporal Gauss-Seidel with persistent contact manifolds, in place of projected and without.
    modern: bool
    physics_hz: int = panda.PHYSICS_HZ


SOLVERS = {
    "fast": Solver(5, 0, 0.0005, 0.005, modern=True),
    "close": Solver(25, 1, 0.002, 0.005, modern=False),
    "reference": Solver(25, 1, 0.02, 0.02, modern=False),
}


@dataclasses.dataclass(frozen=True)
class Setup:
    """What a simulation is built from."""

    num_envs: int  # in each lane
    geometry_paths: list[str]
    solver: Solver
    depth: bool = False
    num_bodies: int = 1
    lanes: int = 1
    control_hz: int = panda.CONTROL_HZ

    def to_json(self) -> str:
        """One line of text."""
        return json.dumps(dataclasses.asdict(self))

    @classmethod
    def from_json(cls, text: str | bytes) -> "Setup":
        """Reads what `to_json` wrote."""
        fields = json.loads(text)
        return cls(**fields | {"solver": Solver(**fields["solver"])})

    @property
    def num_scenes(self) -> int:
        """Of each lane. Scene s holds environments s, s + num_scenes and so on, on any worker."""
        return -(-self.num_envs // ENVS_PER_SCENE)

    @property
    def record(self) -> np.dtype:
        """One environment's share of the memory."""
        k, pixels = self.num_bodies, panda.CAMERA_PIXELS if self.depth else 0
        return np.dtype(
            [
                # Read by a reset.
                ("reset", "i4"),
                ("joints", "f4", (panda.NUM_JOINTS,)),
                ("model", "i4", (k,)),
                ("scale", "f4", (k, 3)),
                ("density", "f4", (k,)),
                ("friction", "f4", (k,)),
                ("pose", "f4", (k, 7)),
                ("link", "i4", (k,)),
                # Read by a step.
                ("targets", "f4", (panda.NUM_JOINTS,)),
                ("forces", "f4", (k, 3)),
                # Read by a reweighing.
                ("factor", "f4"),
                # Written by the worker. While it is at this environment, `busy` is its pid.
                ("busy", "i4"),
                ("state", "f4", (state_width(k),)),
                ("depth", "f4", (pixels, pixels)),
            ]
        )
