"""The rules by which a goal of Alice's is judged and paid. Each is for one turn."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from rma2_jax.scene.episode import ABSENT, Episode, unpack_state
from rma2_jax.tasks import frames
from rma2_jax.tasks.base import Playable
from rma2_jax.tasks.rearrange import standing
from rma2_jax.tasks.rearrange.placement import POSITION_TOLERANCE

KINDS = ("pushed", "turned", "lifted", "stacked")
SIZES = ("goal_distance", "goal_height", "goal_angle")
_VALID, _OUTSIDE, _BOB_FAILS = 1.0, -3.0, 5.0
_OFF_THE_TABLE = 0.015  # An object whose lowest point is higher is lifted or stacked.


class Ruling(NamedTuple):
    """What a turn of Alice's led to."""

    valid: Array  # Something has moved, nothing is off the table, and all that must has settled.
    inside: Array  # Everything is in the placement area.
    kind: Array  # an index into `KINDS`
    sizes: Array  # the `SIZES`, each for the object for which it is largest
    challenge: Episode  # for Bob: her start, with her last state as the goal
    sequel: Episode  # her next turn, from her last state


def alice_reward(valid: bool, inside: bool, bob_failed: bool) -> float:
    """1 for a valid goal, 5 more if Bob fails or skips it, and 3 less if it is outside the area."""
    return valid * (_VALID + _OUTSIDE * (not inside) + _BOB_FAILS * bob_failed)


def for_alice(task: Playable, episode: Episode) -> Episode:
    """The start is her goal, so she sees how far she has moved things, and no hand-made goal."""
    return task.with_goal(episode, episode.bodies.pose)


def rule(task: Playable, episode: Episode, first: Array, last: Array) -> Ruling:
    """Judges a turn by its first and last packed states."""
    before, after = unpack_state(first, task.robot), unpack_state(last, task.robot)
    poses, present = after.body_poses, episode.bodies.model != ABSENT
    challenge = task.with_goal(episode, poses)
    moved = ~task.placed(challenge, before).all()
    on_table = (task.area.table.holds(poses[:, :3].at[:, 2].set(0)) | ~present).all()
    settled = task.settle(episode, after)[1] | (not task.settle_steps)
    bodies = episode.bodies._replace(pose=jnp.where(present[:, None], poses, episode.bodies.pose))
    return Ruling(
        moved & on_table & settled,
        (task.area.holds(poses[:, :3]) | ~present).all(),
        kind_of(before.body_poses, poses, task.outlines(episode), present),
        _sizes(before.body_poses, poses),
        challenge,
        for_alice(task, episode._replace(joints=after.joints, bodies=bodies)),
    )


def _sizes(before: Array, after: Array) -> Array:
    angles = 2 * jnp.arccos(jnp.minimum(abs((before[:, 3:] * after[:, 3:]).sum(-1)), 1))
    return jnp.stack([frames.norm((after - before)[:, :3]), after[:, 2], angles]).max(1)


def kind_of(before: Array, after: Array, outlines: Array, present: Array) -> Array:
    """The last of `KINDS` that fits. Turned means tipped over, or turned with nothing displaced."""
    heights, gaps = standing.drops(after, outlines, present)
    raised = present & (heights > _OFF_THE_TABLE)
    stacked = raised & (abs(gaps) < _OFF_THE_TABLE / 2)

    def up(pose: Array) -> Array:
        return frames.rotate(frames.inverse(pose[3:]), jnp.array([0.0, 0.0, 1.0]))

    tipped = present & (frames.dot(jax.vmap(up)(before), jax.vmap(up)(after)) < 0.5**0.5)
    displaced = present & (frames.norm((after - before)[:, :3]) > POSITION_TOLERANCE)
    spun = present & (abs((before[:, 3:] * after[:, 3:]).sum(-1)) < 0.995)  # over 0.2 rad
    turned = tipped.any() | (spun.any() & ~displaced.any())
    return jnp.select([stacked.any(), raised.any(), turned], [3, 2, 1], 0)
