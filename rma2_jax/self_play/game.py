"""Asymmetric self-play (OpenAI, arXiv 2101.04882), as a source of episodes.

Each turn of a game is one episode to the collection loop. A game whose turn has ended waits in a
queue until an environment is free, and a new game begins only when none is waiting.
"""

import collections
import dataclasses
import enum
import functools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from rma2_jax.goals.fixed import FixedGoals, Outcome
from rma2_jax.scene.episode import Episode
from rma2_jax.self_play import referee
from rma2_jax.settings import SHARES, Settings, setting
from rma2_jax.tasks.base import Playable

Tree = Any
_RULED_AT_ONCE = 64
_KEPT_TURNS = 16_384  # Should nobody take them.


class SelfPlayConfig(Settings):
    """Self-play, with --goals=self_play."""

    alice_steps: int = setting(30, "The length of Alice's turn.", (2, 500))
    goals_per_episode: int = setting(5, "The most goals in a game.", (1, 100))
    past_opponents: float = setting(
        0.2, "Share of games with a past Bob, and again with a past Alice.", (0, 0.5)
    )
    abc_weight: float = setting(0.5, "Weight of Bob's cloning of Alice; 0 for none.", (0, 100))
    abc_clip: float = setting(0.2, "The clip of that cloning; 0 for plain cloning.", (0, 10))
    demonstrations: str = setting("failed", "The goals that Bob clones.", of=("failed", "all"))
    alice_epochs: int = setting(2, "Alice's passes over each batch of turns.", (1, 100))
    alice_discount: float = setting(0.995, "Alice's discount, gamma.", (0, 1))
    alice_lambda: float = setting(0.95, "Alice's lambda, for advantages.", (0, 1))
    alice_entropy_weight: float = setting(0.01, "Weight of Alice's entropy bonus.", SHARES)


class Player(enum.IntEnum):
    """Whose turn it is."""

    BOB = 0
    PAST_BOB = 1
    ALICE = 2
    PAST_ALICE = 3


class Turn(NamedTuple):
    """An episode's `turn`."""

    number: Array
    player: Array


class Moves(NamedTuple):
    """What steps [T, B, ...] of the collection loop must note for the game."""

    turn: Turn
    age: Array
    state: Array
    output: Array
    log_prob: Array


class Record(NamedTuple):
    """A whole turn of Alice's. Rows are its states: no action follows the last."""

    episode: Episode
    states: np.ndarray
    outputs: np.ndarray
    log_probs: np.ndarray
    reward: float = 0.0
    alone: bool = False  # Bob was already sitting out.


@dataclasses.dataclass
class _Game:
    number: int
    alice: Player
    bob: Player
    episode: Episode  # of the turn that is being played, or is next
    player: Player
    goals: int = 0
    bob_is_out: bool = False
    record: Any = None
    ruling: Any = None


def stack(rows: Sequence[Tree], size: int = 0) -> Tree:
    """Trees as one, padded to `size` with repeats of the first."""
    return jax.tree.map(lambda *x: np.array(x + x[:1] * (size - len(x))), *rows)


def _unstack(batch: Tree, count: int) -> list[Tree]:
    leaves, structure = jax.tree.flatten(batch)
    rows = zip(*(column[:count] for column in leaves), strict=True)
    return [jax.tree.unflatten(structure, row) for row in rows]


@functools.partial(jax.jit, static_argnums=0)
def _rule_all(task: Playable, *turns: Any) -> referee.Ruling:
    return jax.vmap(functools.partial(referee.rule, task))(*turns)


class SelfPlay:
    """Plays games from the episodes of `starts`, which is told how Bob did on each first goal.

    The task's own goals are taken out of those episodes. `turns` collects the present Alice's turns
    with their rewards, and `demonstrations` the turns that Bob should clone, with their last state
    as the goal. The learner empties both.
    """

    def __init__(self, task: Playable, starts: FixedGoals, rules: SelfPlayConfig) -> None:
        self._starts, self._rules = starts, rules
        sampler, blind = starts.sampler, jax.vmap(functools.partial(referee.for_alice, task))
        starts.sampler = jax.jit(lambda *arguments: blind(sampler(*arguments)))
        self._rule = functools.partial(_rule_all, task)
        self._rows = rules.alice_steps + task.settle_steps + 1
        self.reset()

    def reset(self) -> None:
        """Ends every game, unpaid."""
        self._starts.reset()
        self._waiting: collections.deque[_Game] = collections.deque()
        self._playing: dict[int, _Game] = {}
        self._turns_begun = 0
        self._tally: dict[str, list[float]] = collections.defaultdict(list)
        self.turns: collections.deque[Record] = collections.deque(maxlen=_KEPT_TURNS)
        self.demonstrations: collections.deque[Record] = collections.deque(maxlen=_KEPT_TURNS)
        self.latest: Record | None = None  # any turn of hers, to pad batches with

    def propose(self, count: int, step: int) -> tuple[np.ndarray, Episode]:
        """The numbers and the episodes of the next `count` turns."""
        if (missing := count - len(self._waiting)) > 0:
            numbers, episodes = self._starts.propose(missing, step)
            for number, episode in zip(numbers.tolist(), _unstack(episodes, missing), strict=True):
                alice, bob = self._players(number)
                self._waiting.append(_Game(number, alice, bob, episode, alice))
        games = [self._waiting.popleft() for _ in range(count)]
        numbers = self._turns_begun + np.arange(count, dtype=np.int32)
        self._turns_begun += count
        self._playing.update(zip(numbers.tolist(), games, strict=True))
        turn = Turn._make([numbers, np.array([game.player for game in games], np.int32)])
        return numbers, stack([game.episode for game in games])._replace(turn=turn)

    def _players(self, number: int) -> tuple[Player, Player]:
        draw, share = number * 2**0.5 % 1, self._rules.past_opponents
        return (
            Player.PAST_ALICE if draw < share else Player.ALICE,
            Player.PAST_BOB if 1 - draw < share else Player.BOB,
        )

    def update(self, outcomes: Iterable[Outcome], notes: Any = ()) -> dict[str, float]:
        """Moves on the games whose turn has ended, and returns the means of what happened."""
        self._record(notes)
        set_goals, first_goals = [], []
        for outcome in outcomes:
            game = self._playing.pop(outcome.number)
            if outcome.broken:
                continue
            if game.player == game.alice:
                set_goals.append(game)
                continue
            if game.bob == Player.BOB:
                self._tally["bob_success"].append(outcome.success)
                self._tally[f"solved_{referee.KINDS[game.ruling.kind]}"].append(outcome.success)
                first_goals += [outcome._replace(number=game.number)] * (game.goals == 1)
            game.bob_is_out = not outcome.success
            self._settle(game)
        for begin in range(0, len(set_goals), _RULED_AT_ONCE):
            self._judge(set_goals[begin : begin + _RULED_AT_ONCE])
        means = {f"self_play/{name}": float(np.mean(x)) for name, x in self._tally.items()}
        means["self_play/bob_turns"] = len(self._tally["bob_success"])
        self._tally.clear()
        return means | self._starts.update(first_goals)

    def _record(self, moves: Moves) -> None:
        hers = np.asarray(moves.turn.player >= Player.ALICE)
        numbers, ages = moves.turn.number[hers], moves.age[hers]
        columns = [column[hers] for column in (moves.state, moves.output, moves.log_prob)]
        for number in np.unique(numbers).tolist():
            game, rows = self._playing[number], (numbers == number).nonzero()[0]
            if game.record is None:
                blanks = (np.zeros((self._rows, *c.shape[1:]), c.dtype) for c in columns)
                game.record = Record._make([game.episode, *blanks, 0.0, game.bob_is_out])
            for kept, column in zip(game.record[1:4], columns, strict=True):
                kept[ages[rows]] = column[rows]

    def _judge(self, games: list[_Game]) -> None:
        rows = [(g.episode, g.record.states[0], g.record.states[-1]) for g in games]
        rulings = jax.device_get(self._rule(*stack(rows, _RULED_AT_ONCE)))
        for game, ruling in zip(games, _unstack(rulings, len(games)), strict=True):
            game.ruling, game.goals, self.latest = ruling, game.goals + 1, game.record
            if game.alice == Player.ALICE:
                self._tally["valid_goals"].append(ruling.valid)
            if game.alice == Player.ALICE and ruling.valid:
                self._tally["outside_goals"].append(not ruling.inside)
                for index, kind in enumerate(referee.KINDS):
                    self._tally[kind].append(ruling.kind == index)
                for name, size in zip(referee.SIZES, ruling.sizes.tolist(), strict=True):
                    self._tally[name].append(size)
            if ruling.valid and not game.bob_is_out:
                game.episode, game.player = ruling.challenge, game.bob
                self._waiting.append(game)
            else:
                self._settle(game)

    def _settle(self, game: _Game) -> None:
        """Pays Alice for her last goal, and lets her set the next."""
        record, ruling = game.record, game.ruling
        if game.alice == Player.ALICE:
            reward = referee.alice_reward(bool(ruling.valid), bool(ruling.inside), game.bob_is_out)
            self.turns.append(record._replace(reward=reward))
            self._tally["alice_reward"].append(reward)
        is_shown = game.bob_is_out or self._rules.demonstrations == "all"
        if ruling.valid and game.bob == Player.BOB and is_shown:
            self.demonstrations.append(record._replace(episode=ruling.challenge))
        if ruling.valid and game.goals < self._rules.goals_per_episode:
            game.episode, game.player, game.record = ruling.sequel, game.alice, None
            self._waiting.append(game)
