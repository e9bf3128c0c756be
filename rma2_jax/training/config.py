"""The settings of a run and of an evaluation. Each field is also a flag of the same name."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from rma2_jax.errors import InputError
from rma2_jax.goals.fixed import GOALS
from rma2_jax.goals.ranges import RANGES
from rma2_jax.learning.networks import ACTIVATIONS
from rma2_jax.scene import panda
from rma2_jax.scene.arrangements import ARRANGEMENTS
from rma2_jax.scene.inventory import Inventory
from rma2_jax.sim.protocol import SOLVERS
from rma2_jax.tasks import REWARDS, TASKS
from rma2_jax.tasks.base import Options
from rma2_jax.tasks.layouts import MOVES
from rma2_jax.training.methods import METHODS
from rma2_jax.training.settings import as_text, setting, validate

BACKENDS = ("sapien", "maniskill2")
LATENTS = ("estimated", "true", "zero", "shuffled")
HOLDOUTS = ("objects", *MOVES, *ARRANGEMENTS)
_COUNTS = (1, 8)
_REARRANGE_ONLY = ("num_objects", "min_objects", "match", "area", "loose_goals", "position_steps")
_SEEDS = (0, 2**31 - 1)
_RATES = (1e-8, 0.1)
_WIDTHS = (1, 4096)
_SCALES = (1e-6, 1e6)
_HERTZ = (panda.CONTROL_HZ, 2000)
_EPISODES = (1, 1_000_000)
_MAX_ROLLOUT = 1_000_000


@dataclasses.dataclass(frozen=True)
class Config:
    """What determines a run's result. These defaults suit a set of objects; see `recipes`."""

    task: str = setting("pick", "The task.", of=TASKS)
    objects: str = setting(
        "cube",
        "cube, shapes, ycb, egad or a folder. Rearrange: also block. Faucet: faucets or a folder.",
    )
    object_scale: float = setting(1.0, "Multiplies mesh lengths: 0.001 for millimetres.", _SCALES)
    method: str = setting("rma2", "The method.", of=METHODS)
    goals: str = setting("fixed", "Where goals come from.", of=GOALS)
    seed: int = setting(0, "Seeds the weights, the episodes and the exploration.", _SEEDS)
    steps: int = setting(3_000_000, "Environment steps of phase 1.", (1, 10**10))
    adapter_steps: int = setting(300_000, "Environment steps of phase 2.", (1, 10**10))
    tuning_steps: int = setting(0, "Environment steps of phase 3, which is optional.", (0, 10**10))
    num_envs: int = setting(256, "Environments stepped together.", (1, 4096))
    checkpoint_steps: int = setting(
        250_000, "Steps between checkpoints, at which episodes start afresh.", (1, 10**10)
    )
    eval_episodes: int = setting(1000, "Episodes of the final evaluation.", _EPISODES)
    init: str = setting("", "A run, or a pretrained name, whose teacher this one starts from.")

    num_objects: int = setting(1, "Rearrange: the most objects in an episode.", _COUNTS)
    min_objects: int = setting(1, "Rearrange: the fewest in a training episode.", _COUNTS)
    match: str = setting("pose", "Rearrange: what a goal fixes.", of=("pose", "position"))
    area: float = setting(0.3, "Rearrange: the placement area's side, in metres.", (0.15, 0.4))

    backend: str = setting("sapien", "The simulator; maniskill2 needs --env_id.", of=BACKENDS)
    env_id: str = setting("", "A stock ManiSkill2 task, to train plain PPO on.")
    control_mode: str = setting("pd_ee_delta_pose", "ManiSkill2's controller, with --env_id.")
    physics_hz: int = setting(panda.PHYSICS_HZ, "The physics rate.", _HERTZ)
    solver: str = setting("fast", "The solver that training starts on.", of=SOLVERS)
    final_solver: str = setting("close", "The one that it ends on, with --final_share.", of=SOLVERS)
    final_share: float = setting(0.0, "The share of phase 1 on it. Later phases follow.", (0, 1))
    ranges: str = setting("train", "The randomization of training.", of=("train", "nominal"))
    reward: str = setting("shaped", "Our reward, or the paper's.", of=REWARDS)
    episode_steps: int = setting(50, "Length of a phase 1 episode.", (1, 1000))
    episode_successes: int = setting(3, "Successful steps that end one early.", (1, 1001))
    held_starts: float = setting(0.2, "Share of phase 1 starts at a grasp.", (0, 1))
    scattered_starts: float = setting(0.3, "Share of training starts after a miss.", (0, 1))
    loose_goals: float = setting(
        0.0, "Rearrange: share of training episodes with a wider angle tolerance.", (0, 1)
    )
    position_steps: int = setting(
        0, "Rearrange: the first steps, in which orientation does not count.", (0, 10**10)
    )
    curriculum_steps: int = setting(400_000, "Steps until the ranges are full.", (0, 10**10))
    adr_widen: float = setting(0.5, "ADR widens a bound with more success than this.", (0, 1))
    adr_narrow: float = setting(0.25, "ADR narrows a bound with less than this.", (0, 1))
    focus: float = setting(0.0, "Share of episodes that go to the objects that fail.", (0, 1))

    alice_steps: int = setting(30, "Self-play: the length of Alice's turn.", (2, 500))
    goals_per_episode: int = setting(5, "Self-play: the most goals in a game.", (1, 100))
    past_opponents: float = setting(0.2, "Share of games with a past Bob, and Alice.", (0, 0.5))
    abc_weight: float = setting(0.5, "Weight of Bob's cloning of Alice; 0 for none.", (0, 100))
    abc_clip: float = setting(0.2, "Its clip; 0 for plain cloning.", (0, 10))
    demonstrations: str = setting("failed", "The goals that he clones.", of=("failed", "all"))
    alice_epochs: int = setting(2, "Alice's passes over each batch of turns.", (1, 100))
    alice_discount: float = setting(0.995, "Alice's gamma.", (0, 1))
    alice_lambda: float = setting(0.95, "Alice's lambda.", (0, 1))
    alice_entropy_weight: float = setting(0.01, "Weight of Alice's entropy bonus.", (0, 1))

    hidden: tuple[int, ...] = setting((256, 128, 128), "Layers of actor and critic.", _WIDTHS)
    activation: str = setting("relu", "Activation of actor and critic.", of=ACTIVATIONS)
    object_hidden: tuple[int, ...] = setting((128, 128), "Rearrange: layers per object.", _WIDTHS)
    action_bins: int = setting(0, "Levels of each discrete action; 0 for Gaussian ones.", (0, 101))
    encoder_hidden: tuple[int, ...] = setting((128,), "Layers of the encoder.", _WIDTHS)
    latent_size: int = setting(24, "Width of z.", _WIDTHS)
    embedding_size: int = setting(8, "Width of each identity dictionary.", _WIDTHS)
    initial_std: float = setting(0.6, "Action noise at the start.", (0.01, 10))
    min_std: float = setting(0.2, "Floor under the action noise.", (0, 10))
    acting_noise: float = setting(0.0, "Multiplies it in the deployed policy.", (0, 10))

    rollout_steps: int = setting(16, "Steps per environment between updates.", (1, 10_000))
    minibatch_size: int = setting(400, "Samples per PPO gradient step.", (2, _MAX_ROLLOUT))
    epochs: int = setting(4, "PPO's passes over each rollout.", (1, 100))
    discount: float = setting(0.87, "PPO's gamma.", (0, 0.9999))
    gae_lambda: float = setting(0.9, "PPO's lambda.", (0, 1))
    learning_rate: float = setting(7e-4, "PPO's rate at the start.", _RATES)
    final_learning_rate: float = setting(5e-5, "PPO's rate at the end.", _RATES)
    clip: float = setting(0.2, "PPO's clip at the start.", (0.001, 1))
    final_clip: float = setting(0.2, "PPO's clip at the end.", (0.001, 1))
    max_kl: float = setting(0.5, "Minibatches past this divergence are skipped.", (1e-4, 100))
    entropy_weight: float = setting(0.001, "Weight of PPO's entropy bonus.", (0, 1))

    adapter_history: int = setting(6, "Steps that the adapter looks back on.", (1, 200))
    adapter_hidden: tuple[int, ...] = setting((256, 128), "Layers of the adapter.", _WIDTHS)
    adapter_learning_rate: float = setting(1e-3, "Its first rate; it falls to a twentieth.", _RATES)
    adapter_reuse: int = setting(5, "Times each sample is learned from, on average.", (1, 100))
    adapter_noise: float = setting(0.5, "Multiplies the action noise in phase 2.", (0, 10))
    tuning_learning_rate: float = setting(
        2e-4, "Phase 3's first rate; it falls to a tenth.", _RATES
    )

    def __post_init__(self) -> None:
        if self.task not in TASKS:
            raise InputError(
                f"unknown --task={self.task}; choose from {', '.join(TASKS)}, or give the "
                "--task_file that registers it"
            )
        validate(self)
        if self.adr_narrow > self.adr_widen:
            raise InputError(
                f"--adr_narrow={self.adr_narrow} is above --adr_widen={self.adr_widen}"
            )
        if self.min_std >= self.initial_std:
            raise InputError(
                f"--min_std={self.min_std} must be below --initial_std={self.initial_std}"
            )
        if self.physics_hz % panda.CONTROL_HZ:
            raise InputError(f"--physics_hz={self.physics_hz} is no multiple of {panda.CONTROL_HZ}")
        if self.env_id and (self.method, self.task, self.objects) != (
            "dr",
            Config.task,
            Config.objects,
        ):
            raise InputError(
                "--env_id trains plain PPO, and takes no --method, --task or --objects"
            )
        if self.held_starts + self.scattered_starts > 1:
            raise InputError("--held_starts and --scattered_starts may add up to at most 1")
        if self.num_envs * self.rollout_steps > _MAX_ROLLOUT:
            raise InputError(f"--num_envs times --rollout_steps may be at most {_MAX_ROLLOUT:,}")
        if self.action_bins == 1:
            raise InputError("--action_bins=1 leaves no choice: give 0, or 2 and more")
        self._check_goals()

    def _check_goals(self) -> None:
        own = [
            f"--{name}" for name in _REARRANGE_ONLY if getattr(self, name) != getattr(Config, name)
        ]
        own += ["--goals=curriculum"] * (self.goals == "curriculum")
        if own and TASKS[self.task].family != "rearrange":
            raise InputError(f"{own[0]} needs --task=rearrange")
        if self.min_objects > self.num_objects:
            raise InputError(f"--min_objects={self.min_objects} is above --num_objects")
        if self.goals == "self_play" and "depth" in METHODS[self.method].actor and self.abc_weight:
            raise InputError(
                f"--method={self.method} needs --abc_weight=0: Alice's turns keep no images"
            )
        curricula = {
            f"--method={self.method}": METHODS[self.method].schedule == "adaptive",
            "--goals=curriculum": self.goals == "curriculum",
            "--focus": self.focus,
        }
        if len(used := [flag for flag, is_used in curricula.items() if is_used]) > 1:
            raise InputError(f"{used[0]} and {used[1]} both steer by success; choose one")

    def task_options(self, holdout: str = "") -> Options:
        """What the task is built with."""
        counts = self.min_objects, self.num_objects
        return Options(self.reward, *counts, self.match == "pose", self.area, holdout)

    @property
    def tunes(self) -> bool:
        """Whether there is a phase 3."""
        return bool(self.tuning_steps and METHODS[self.method].adapter)

    @property
    def last_solver(self) -> str:
        """The solver on which phase 1 ends, and the later phases run."""
        return self.final_solver if self.final_share else self.solver

    def read_objects(self, held_out: bool = False, digest: str = "") -> Inventory:
        """The run's objects, given the digest that it has stored. A stock task brings its own."""
        if self.env_id:
            return Inventory([])
        return TASKS[self.task].catalogue.read(self.objects, self.object_scale, held_out, digest)

    def as_flags(self) -> dict[str, str]:
        """Every setting, as text."""
        return {name: as_text(value) for name, value in dataclasses.asdict(self).items()}

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> "Config":
        """The settings that `dataclasses.asdict` gave, after a trip through JSON."""
        values: dict[str, Any] = {k: tuple(v) if type(v) is list else v for k, v in fields.items()}
        return cls(**values)


@dataclasses.dataclass(frozen=True)
class EvalConfig:
    """What an evaluation measures. The defaults are the test protocol; None is the run's own."""

    objects: str | None = setting(None, "Another object set than the run's.")
    object_scale: float | None = setting(None, "Multiplies mesh lengths.", _SCALES)
    holdout: str | None = setting(
        None, "The set's held-out objects, or for rearrange a kind of goal.", of=HOLDOUTS
    )
    num_objects: int | None = setting(None, "Rearrange: the objects in every episode.", _COUNTS)
    episodes: int = setting(1000, "Episodes to run. All of them count.", _EPISODES)
    seed: int | None = setting(None, "Seeds the episodes, apart from all training ones.", _SEEDS)
    ranges: str | None = setting(None, "Test; nominal for rearrange and ManiSkill2.", of=RANGES)
    latent: str | None = setting(None, "Which z the policy is given.", of=LATENTS)
    acting_noise: float | None = setting(None, "0 acts on the policy's mean.", (0, 10))
    phase: int | None = setting(None, "2 leaves out what phase 3 changed.", (2, 3))
    backend: str | None = setting(None, "The simulator, which also judges.", of=BACKENDS)
    physics_hz: int | None = setting(None, "The physics rate, 120 by default.", _HERTZ)

    def __post_init__(self) -> None:
        validate(self)
