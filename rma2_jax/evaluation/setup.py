"""A trained policy, set up in the world that an evaluation or a recording asks for."""

import logging
from pathlib import Path
from typing import Any

from rma2_jax.agents.agent import AgentConfig, agent_for
from rma2_jax.agents.methods import METHODS
from rma2_jax.errors import InputError
from rma2_jax.evaluation.config import EvalConfig, EvalWorld, eval_fields
from rma2_jax.goals.fixed import FixedGoals, Stream
from rma2_jax.rollout.actor import RolloutConfig
from rma2_jax.runs import checkpoints
from rma2_jax.runs.schema import Checkpoint
from rma2_jax.self_play.game import SelfPlayConfig
from rma2_jax.self_play.opponents import Opponents
from rma2_jax.settings import Flags, checked
from rma2_jax.tasks.base import Assistance

_MAX_ENVS = 48


class EvalSetup:
    """A checkpoint, by default the newest, on the reference solver and on unseen episodes.

    `flags` are those of `rma2-eval`. With `self_play`, the run's Alice takes her turns too.
    """

    def __init__(
        self,
        workdir: Path,
        flags: Flags,
        num_workers: int = 0,
        self_play: bool = False,
        checkpoint: Checkpoint | None = None,
    ) -> None:
        flags = checked(eval_fields(), flags)
        self.config, self._num_workers = EvalConfig.of(flags), num_workers
        self.checkpoint = checkpoint = checkpoint or checkpoints.require(workdir)
        trained, steps = checkpoint.settings, checkpoint.progress.steps
        if checkpoint.task_changed:
            logging.warning("the code of the task has changed since the run in %s began", workdir)
        if self_play and trained["goals"] != "self_play":
            raise InputError(f"the run in {workdir} has no Alice: it was not trained by self-play")
        self.latent = _choose_latent(workdir, trained["method"], steps, self.config.latent)
        self.tuned = bool(steps.get("tuning")) and self.latent != "true" and self.config.phase != 2
        if self.config.phase == 3 and not self.tuned:
            raise InputError("--phase=3 needs a run with --tuning_steps, and not its teacher")
        stored = checkpoint.vocabulary, checkpoint.objects_digest, checkpoint.robot
        self.world = EvalWorld.of(trained, flags, *stored)
        self.env, self.seed = self.world.env, {**trained, **flags}["seed"]
        acting = AgentConfig.of({**trained, **flags})
        self.agent = agent_for(acting, checkpoint.vocabulary, self.env, trained["ranges"])
        self.weights, self.opponents = checkpoint.weights(self.tuned), None
        if self_play:
            self.opponents = Opponents(SelfPlayConfig.of(trained), self.env, self.agent)
            now = {"alice": checkpoint.policy("alice"), "bob": checkpoint.policy("teacher")}
            self.weights = self.weights._replace(opponents={"alice": now["alice"], "past": now})
        noise, horizons = acting.acting_noise, (self.env.horizon,)
        self.rollout = RolloutConfig(self.latent, noise, horizons, 1, opponents=self.opponents)

    @property
    def deployed(self) -> bool:
        """Whether the policy acts on nothing that a real robot would lack."""
        return self.latent == "estimated" or not self.agent.method.encoder

    def source(self, assist: Assistance = Assistance()) -> FixedGoals:
        """The episodes, from number 0."""
        ranges = self.env.ranges[self.world.ranges]
        return FixedGoals(self.env.sampler, ranges, self.seed, Stream.EVALUATION, assist)

    def open(self, episodes: int, depth: bool = False) -> Any:
        """A simulator for so many episodes. It renders if asked to, or if the policy needs it."""
        depth |= self.agent.method.sees_depth(self.latent)
        count = min(max(episodes, 2), _MAX_ENVS)
        return self.env.open(1, count, self._num_workers, depth, "reference")


def _choose_latent(workdir: Path, name: str, steps: dict[str, int], asked: str | None) -> str:
    method = METHODS[name]
    latent = asked or method.default_latent
    if asked and not method.encoder:
        raise InputError(f"--method={name} has no z, so --latent and --oracle do not apply")
    if latent in ("estimated", "shuffled") and not steps.get("adapter"):
        remedy = "finish it with rma2-train" if method.adapter else "train one with rma2-adapt"
        raise InputError(f"the run in {workdir} has no adapter yet: {remedy}, or give --oracle")
    return latent
