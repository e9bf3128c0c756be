"""The settings that say which task runs in which simulator, and the env that they describe."""

from collections.abc import Sequence

from rma2_jax.agents.vocabulary import Vocabulary
from rma2_jax.assets.inventory import Inventory, Model
from rma2_jax.descriptions import reader
from rma2_jax.envs.env import Env
from rma2_jax.envs.maniskill import StockEnv, StockPickEnv
from rma2_jax.envs.real import RealEnv
from rma2_jax.errors import InputError
from rma2_jax.goals.hardware import HardwareRanges
from rma2_jax.robots import DEFAULT_ROBOT
from rma2_jax.robots.cameras import read_cameras
from rma2_jax.robots.robot import Robot
from rma2_jax.scene.episode import CONTROL_HZ, PHYSICS_HZ
from rma2_jax.settings import Settings, setting
from rma2_jax.sim.maniskill.simulator import Spec
from rma2_jax.tasks import TASKS, lookup
from rma2_jax.tasks.base import Options

BACKENDS = ("sapien", "maniskill2")
SCALES, HERTZ = (1e-6, 1e6), (CONTROL_HZ, 2000)


class EnvConfig(Settings):
    """The task, its objects and the simulator."""

    task: str = setting("pick", "The task.", of=TASKS)
    objects: str = setting(
        "cube",
        "cube, shapes, assorted, ycb, egad or a folder. A task may have other sets of its own.",
    )
    object_scale: float = setting(1.0, "Multiplies mesh lengths: 0.001 for millimetres.", SCALES)
    robot: str = setting(DEFAULT_ROBOT.name, "panda, a URDF file, or a TOML file that names one.")
    reward: str = setting("shaped", "Our reward, or the paper's.", of=("shaped", "paper"))
    backend: str = setting("sapien", "The simulator; maniskill2 needs --env_id.", of=BACKENDS)
    env_id: str = setting("", "A stock ManiSkill2 task, to train plain PPO on.")
    control_mode: str = setting("pd_ee_delta_pose", "ManiSkill2's controller, with --env_id.")
    physics_hz: int = setting(PHYSICS_HZ, "The physics rate.", HERTZ)
    cameras: str = setting(
        "wrist", "Depth cameras, between commas: wrist, front or X:Y:Z:AIM_X:AIM_Y:AIM_Z:DEGREES."
    )

    def __post_init__(self) -> None:
        lookup(self.task)
        super().__post_init__()
        read_cameras(self.cameras, DEFAULT_ROBOT)
        if self.physics_hz % CONTROL_HZ:
            raise InputError(f"--physics_hz={self.physics_hz} is no multiple of {CONTROL_HZ}")

    def read_objects(self, held_out: bool = False, digest: str = "") -> Inventory:
        """The objects, given the digest that a run has stored. A stock task brings its own."""
        if self.env_id:
            return Inventory([])
        catalogue = TASKS[self.task].build.catalogue
        return catalogue.read(self.objects, self.object_scale, held_out, digest)

    def build(
        self,
        models: Sequence[Model],
        vocabulary: Vocabulary,
        own: Settings,
        holdout: str = "",
        hardware: HardwareRanges | None = None,
        robot: Robot | None = None,
    ) -> Env:
        """The env. `own` is the task's own settings, and `hardware` makes the robot a real one.

        A run gives the `robot` that it has stored, and then its file is not needed.
        """
        is_ours = hardware or (self.cameras, self.robot) != (EnvConfig.cameras, EnvConfig.robot)
        if self.backend == "maniskill2" and is_ours:
            raise InputError("ManiSkill2 has its own robot: no --ranges=real, --cameras or --robot")
        if self.env_id:
            stock = {"control_mode": self.control_mode, "sim_freq": self.physics_hz}
            return StockEnv(Spec(self.env_id, stock))
        if (is_stock := self.backend == "maniskill2") and self.task != "pick":
            raise InputError(f"--backend=maniskill2 can judge only pick, and not {self.task}")
        robot = robot or reader.read(self.robot)
        kind, options = TASKS[self.task].build, Options(self.reward, own, holdout, robot)
        common = vocabulary, self.physics_hz, read_cameras(self.cameras, options.robot)
        if is_stock:
            return StockPickEnv(kind(models, options), vocabulary, self.physics_hz)
        if not (hardware or robot.source):
            return Env(kind(models, options), *common)
        fits = list(zip(models, kind.largest_scales(models, options.robot), strict=True))
        if not (kept := [model for model, scale in fits if scale]):
            raise InputError(f"no object of {self.objects} fits the robot's hand; is it in metres?")
        left_out = [model.name for model, scale in fits if not scale]
        if not hardware:
            return Env(kind(kept, options), *common, left_out)
        return RealEnv(kind(kept, options), *common, hardware, left_out)
