"""What a checkpoint holds, and the names under which it is stored.

Every stored name is written out here, and settings are stored under their flags' names. So our
classes, their fields and the libraries' can change without orphaning a run. Changing a stored
name takes a step in `migrations`.
"""

import dataclasses
import re
from collections.abc import Callable
from typing import Any

import jax
import msgspec
import numpy as np
import optax
from flax import linen, traverse_util

from rma2_jax.agents.agent import Weights
from rma2_jax.agents.state import TrainState
from rma2_jax.agents.vocabulary import Vocabulary
from rma2_jax.errors import InputError
from rma2_jax.learning import networks, ppo, regression
from rma2_jax.learning.normalizer import Normalizer
from rma2_jax.robots.robot import Robot
from rma2_jax.self_play.opponents import OpponentPool
from rma2_jax.settings import Flags
from rma2_jax.tasks import lookup

Tree = Any
Arrays = dict[str, np.ndarray]

# Flax calls a module after its class and a number, and we after one of these words and the number.
_MODULES = {
    "layer": linen.Dense,
    "mlp": networks.Mlp,
    "pooling": networks.Pooling,
    "gru": networks.Gru,
    "cnn": networks.DepthCnn,
}
_TRAINING_ONLY = re.compile(r"\b(critic|adam_\w+|returns|past)\b")


def _layers(prefix: str, variables: Tree) -> Tree:
    def name(path: Any, _: Any) -> str:
        text = "-".join([prefix, *path[1:]])
        for word, module in _MODULES.items():
            text = text.replace(f"-{module.__name__}_", f"-{word}")
        return text

    return traverse_util.path_aware_map(name, variables)


def _normalizer(prefix: str) -> Any:
    return Normalizer._make(f"{prefix}-{part}" for part in ("count", "mean", "variance"))


def _adam(who: str, names: Callable[[str], Tree]) -> Any:
    count: Any = f"{who}-adam_steps"
    return optax.ScaleByAdamState(count=count, mu=names("adam_mean"), nu=names("adam_variance"))


def _policy(who: str, policy: Tree, kind: str = "params") -> Tree:
    return {network: _layers(f"{who}-{network}-{kind}", policy[network]) for network in policy}


def _learner(who: str, state: ppo.State) -> ppo.State:
    def names(kind: str) -> Tree:
        critic = _layers(f"{who}-critic-{kind}", state.params["critic"])
        return {"policy": _policy(who, state.params["policy"], kind), "critic": critic}

    return ppo.State(names("params"), _adam(who, names), _normalizer(f"{who}-returns"))


def _adapter(state: regression.State) -> regression.State:
    def names(kind: str) -> Tree:
        return _layers(f"adapter-{kind}", state.params)

    return regression.State(names("params"), _adam("adapter", names))


def _opponents(pool: OpponentPool) -> OpponentPool:
    past = {who: _policy(f"past-{who}", pool.past[who]) for who in ("alice", "bob")}
    return OpponentPool._make([_learner("alice", pool.alice), past, "past-updates"])


def _names(state: TrainState) -> TrainState:
    """The same tree, with each array's stored name in its place."""
    return TrainState(
        {group: _normalizer(f"normalizers-{group}") for group in state.normalizers},
        _learner("teacher", state.teacher),
        state.adapter and _adapter(state.adapter),
        state.student and _learner("student", state.student),
        state.opponents and _opponents(state.opponents),
    )


def flatten(state: TrainState) -> Arrays:
    """The state's arrays on the host, by their stored names."""
    names, arrays = jax.tree.leaves(_names(state)), jax.tree.leaves(state)
    return dict(zip(names, map(np.asarray, arrays), strict=True))


@dataclasses.dataclass
class Progress:
    """How far a run has come. The dictionaries are by phase."""

    updates: int = 0
    steps: dict[str, int] = dataclasses.field(default_factory=dict)
    episodes: dict[str, int] = dataclasses.field(default_factory=dict)
    sources: dict[str, Any] = dataclasses.field(default_factory=dict)  # the episode sources' states
    wall_time: float = 0.0


_PROGRESS_KEYS = ("updates", "steps", "episodes", "sources", "wall_time")
_VOCABULARY_KEYS = ("categories", "instances")


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    """All that evaluating or resuming a run needs, but for its meshes."""

    settings: Flags
    vocabulary: Vocabulary
    progress: Progress
    arrays: Arrays
    objects_digest: str
    task_digest: str  # of the code of a user's task
    run_id: str  # drawn when the run began
    implied: Flags = dataclasses.field(default_factory=dict)  # the settings that no user chose
    format_version: int = 0  # of the files, if it was read from any
    robot: Robot | None = None  # unless it is the built-in one

    def to_json(self) -> dict[str, Any]:
        """All but the arrays."""
        return {
            "settings": dict(self.settings),
            "implied": dict(self.implied),
            "vocabulary": dict(zip(_VOCABULARY_KEYS, self.vocabulary, strict=True)),
            "progress": dict(zip(_PROGRESS_KEYS, dataclasses.astuple(self.progress), strict=True)),
            "objects_digest": self.objects_digest,
            "task_digest": self.task_digest,
            "run_id": self.run_id,
            "robot": msgspec.to_builtins(self.robot),
        }

    @classmethod
    def from_json(cls, about: dict[str, Any], arrays: Arrays) -> Checkpoint:
        """Reads what `to_json` gave."""
        settings, implied = (
            {name: tuple(x) if isinstance(x, list) else x for name, x in flags.items()}
            for flags in (about["settings"], about.get("implied", {}))
        )
        vocabulary = Vocabulary(*(about["vocabulary"][key] for key in _VOCABULARY_KEYS))
        progress = Progress(*(about["progress"][key] for key in _PROGRESS_KEYS))
        marks = about["objects_digest"], about["task_digest"], about["run_id"]
        rest = implied, about["format_version"], msgspec.convert(about.get("robot"), Robot | None)
        return cls(settings, vocabulary, progress, arrays, *marks, *rest)

    @property
    def task_changed(self) -> bool:
        """Whether the code of a user's task is known to differ from what was trained on."""
        return len({self.task_digest, lookup(self.settings["task"]).digest} - {""}) > 1

    def restore(self, template: TrainState) -> TrainState:
        """The arrays, arranged as `template` is."""
        if not self.arrays.keys() >= set(jax.tree.leaves(names := _names(template))):
            raise InputError("this checkpoint holds only what acting needs, and cannot be trained")
        return jax.device_put(jax.tree.map(self.arrays.get, names))

    def lend(self, fresh: TrainState) -> TrainState:
        """`fresh`, with this checkpoint's arrays wherever it has them. Their shapes must agree.

        For another number of objects, the dictionaries start afresh.
        """

        def borrow(name: str, own: np.ndarray) -> np.ndarray:
            if (lent := self.arrays.get(name, own)).shape != own.shape:
                if name.endswith("-embedding") and lent.shape[1:] == own.shape[1:]:
                    return own
                raise InputError(f"--init has other networks than this run: {name} differs")
            return lent

        return jax.device_put(jax.tree.map(borrow, _names(fresh), fresh))

    def lend_adapter(self, fresh: regression.State) -> regression.State:
        """`fresh`, with this checkpoint's weights in each layer that has the same shape."""

        def borrow(name: str, own: np.ndarray) -> np.ndarray:
            return lent if (lent := self.arrays.get(name, own)).shape == own.shape else own

        params = jax.tree.map(borrow, _adapter(fresh).params, fresh.params)
        return fresh._replace(params=jax.device_put(params))

    def policy(self, who: str) -> Tree:
        """The networks with which the `teacher`, the `student` or `alice` acts."""
        found = {name: self._network(f"{who}-{name}-params-") for name in ("actor", "encoder")}
        return {name: variables for name, variables in found.items() if variables}

    def weights(self, tuned: bool) -> Weights:
        """What acts: with the teacher's actor, or if `tuned` with the student's."""
        groups = {name.split("-")[1] for name in self.arrays if name.startswith("normalizers-")}
        names = {group: _normalizer(f"normalizers-{group}") for group in groups}
        policy = self.policy("teacher") | (self.policy("student") if tuned else {})
        normalizers = jax.device_put(jax.tree.map(self.arrays.get, names))
        return Weights(normalizers, policy, self._network("adapter-params-"))

    def _network(self, prefix: str) -> Tree:
        def path(name: str) -> str:
            for word, module in _MODULES.items():
                name = re.sub(rf"\b{word}(?=\d)", f"{module.__name__}_", name)
            return f"params-{name.removeprefix(prefix)}"

        own = {path(name): x for name, x in self.arrays.items() if name.startswith(prefix)}
        return jax.device_put(traverse_util.unflatten_dict(own, sep="-"))

    def for_acting(self) -> Checkpoint:
        """A quarter of the size: without the critics, the optimizers and past players."""
        arrays = {name: x for name, x in self.arrays.items() if not _TRAINING_ONLY.search(name)}
        return dataclasses.replace(self, arrays=arrays)
