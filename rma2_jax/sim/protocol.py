"""What the simulator and its workers agree on: the set-up message and the shared memory."""

import dataclasses

import numpy as np

from rma2_jax.robots.robot import Camera, Robot
from rma2_jax.scene.episode import CONTROL_HZ, PHYSICS_HZ, state_width

ENVS_PER_SCENE = 8

# A command is two bytes, its kind and its group. The worker echoes it when it is done.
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
    stride: int = 1  # It takes about so many physics steps as one.
    # Each joint gets this many seconds times its damping as extra inertia, which delays it as long.
    # Light links under stiff drives take many iterations to converge, and heavier ones take few.
    lag: float = 0.0
    physics_hz: int = PHYSICS_HZ


SOLVERS = {
    "coarse": Solver(5, 0, 0.0005, 0.005, modern=True, stride=3, lag=0.003),
    "fast": Solver(5, 0, 0.0005, 0.005, modern=True),
    "close": Solver(25, 1, 0.002, 0.005, modern=False),
    "reference": Solver(25, 1, 0.02, 0.02, modern=False),
}


@dataclasses.dataclass(frozen=True)
class Setup:
    """What a simulation is built from."""

    robot: Robot
    num_envs: int  # in each group
    geometry_paths: list[str]
    solver: Solver
    depth: bool = False
    num_bodies: int = 1
    groups: int = 1
    control_hz: int = CONTROL_HZ
    cameras: tuple[Camera, ...] = ()  # With none, the robot's own.
    hardware: bool = False  # Each episode has drives and a skew of its own.

    @property
    def lenses(self) -> tuple[Camera, ...]:
        """The cameras whose images stand side by side in `depth`."""
        return self.cameras or (self.robot.camera,)

    @property
    def num_scenes(self) -> int:
        """Of each group. Scene s holds environments s, s + num_scenes and so on, on any worker."""
        return -(-self.num_envs // ENVS_PER_SCENE)

    @property
    def substeps(self) -> int:
        """The solver's steps in one control step."""
        return -(-self.solver.physics_hz // self.control_hz // self.solver.stride)

    @property
    def record(self) -> np.dtype:
        """One environment's share of the memory."""
        k, n, pixels = self.num_bodies, self.robot.num_joints, self.robot.camera.pixels * self.depth
        return np.dtype(
            [
                # Read by a reset.
                ("reset", "i4"),
                ("joints", "f4", (n,)),
                ("model", "i4", (k,)),
                ("scale", "f4", (k, 3)),
                ("density", "f4", (k,)),
                ("friction", "f4", (k,)),
                ("pose", "f4", (k, 7)),
                ("link", "i4", (k,)),
                ("drives", "f4", (n * self.hardware, 3)),
                ("skew", "f4", (7 * self.hardware,)),
                # Read by a step.
                ("targets", "f4", (n,)),
                ("forces", "f4", (k, 3)),
                # Read by a reweighing.
                ("factor", "f4"),
                # Written by the worker. While it is at this environment, `busy` is its pid.
                ("busy", "i4"),
                ("state", "f4", (state_width(k, self.robot),)),
                ("depth", "f4", (pixels, len(self.lenses) * pixels)),
            ]
        )
