"""The settings that say which task runs in which simulator, and the env that they describe."""

from collections.abc import Sequence

from rma2_jax.agents.vocabulary import Vocabulary
from rma2_jax.assets.inventory import Inventory, Model
from rma2_jax.envs.env import Env
from rma2_jax.envs.maniskill import StockEnv, StockPickEnv
from rma2_jax.errors import InputError
from rma2_jax.robots import DEFAULT_ROBOT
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
    reward: str = setting("shaped", "Our reward, or the paper's.", of=("shaped", "paper"))
    backend: str = setting("sapien", "The simulator; maniskill2 needs --env_id.", of=BACKENDS)
    env_id: str = setting("", "A stock ManiSkill2 task, to train plain PPO on.")
    control_mode: str = setting("pd_ee_delta_pose", "ManiSkill2's controller, with --env_id.")
    physics_hz: int = setting(PHYSICS_HZ, "The physics rate.", HERTZ)

    def __post_init__(self) -> None:
        lookup(self.task)
        super().__post_init__()
        if self.physics_hz % CONTROL_HZ:
            raise InputError(f"--physics_hz={self.physics_hz} is no multiple of {CONTROL_HZ}")

    def read_objects(self, held_out: bool = False, digest: str = "") -> Inventory:
        """The objects, given the digest that a run has stored. A stock task brings its own."""
        if self.env_id:
            return Inventory([])
        catalogue = TASKS[self.task].build.catalogue
        return catalogue.read(self.objects, self.object_scale, held_out, digest)

    def build(
        self, models: Sequence[Model], vocabulary: Vocabulary, own: Settings, holdout: str = ""
    ) -> Env:
        """The env. `own` is the task's own group of settings."""
        if self.env_id:
            options = {"control_mode": self.control_mode, "sim_freq": self.physics_hz}
            return StockEnv(Spec(self.env_id, options))
        if (is_stock := self.backend == "maniskill2") and self.task != "pick":
            raise InputError(f"--backend=maniskill2 can judge only pick, and not {self.task}")
        task = TASKS[self.task].build(models, Options(self.reward, own, holdout, DEFAULT_ROBOT))
        return (StockPickEnv if is_stock else Env)(task, vocabulary, self.physics_hz)
