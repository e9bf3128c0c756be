"""Faucet turning: turn one handle through nine tenths of its range."""

import functools
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rma2_jax.assets import object_sets
from rma2_jax.assets.mechanism import Mechanism, MechanismModel
from rma2_jax.robots.hand import Hand
from rma2_jax.scene.episode import Episode, RawState, Sensors
from rma2_jax.settings import Flags
from rma2_jax.tasks import base, frames, gripper, starts
from rma2_jax.tasks.base import Assistance, Observation, Options, Physics, falloff
from rma2_jax.tasks.frames import Frame

_PLACE = -0.055, 0.0  # nearer the robot than the other tasks' objects
_UNLIMITED = (0.0, np.pi / 2)
_SURFACE_POINTS, _RIM_POINTS, _CLOUD_POINTS = 64, 24, 384
_LENGTHS = ("centre", "pivot", "surface", "rim")
_TRIES = 6  # of a training start, for one that touches nothing
_GENERATED = base.QUICK | {
    "steps": 2_200_000,
    "adapter_steps": 250_000,
    "tuning_steps": 400_000,
    "episode_steps": 80,
    "discount": 0.92,
    "entropy_weight": 0.003,
    "tuning_learning_rate": 3e-4,
}


class Handle(NamedTuple):
    """Points and directions are in the handle's own frame, whose origin is its centre of mass."""

    link: Array
    lower: Array  # the angle at which it starts
    target: Array  # the angle to pass
    axis: Array  # [3]
    centre: Array  # [3] from the faucet's foot, with all joints at zero
    pivot: Array  # [3]
    surface: Array  # [N, 3]
    rim: Array  # [M, 3] points far from the axis, where a push has leverage
    mass: Array  # In the table of models, its volume.


def _handle(mechanism: Mechanism, link: int) -> Handle:
    joint, solid, scale = mechanism.joints[link - 1], mechanism.solids[link], mechanism.scale
    assert solid
    (lower, upper), axis = joint.limits or _UNLIMITED, np.array(joint.axis)
    pivot, points = joint.pivot - solid.origin, solid.surface_points(1000)
    leverage = np.linalg.norm(np.cross(points - pivot, axis), axis=1)
    rim = np.resize(points[leverage > 0.75 * leverage.max()], (_RIM_POINTS, 3))
    lengths = [scale * x for x in (mechanism.centre(link), pivot, points[:_SURFACE_POINTS], rim)]
    target = lower + 0.9 * (upper - lower)
    return Handle._make([link, lower, target, axis, *lengths, scale**3 * solid.volume])


def _cloud(mechanism: Mechanism) -> np.ndarray:
    """Points all over a faucet, from its foot."""
    solids = [solid for solid in mechanism.solids if solid]
    points = [s.surface_points(_CLOUD_POINTS) + s.origin - mechanism.foot for s in solids]
    moving, half = np.stack(points[1:] or points, 1).reshape(-1, 3), _CLOUD_POINTS // 2
    return mechanism.scale * np.vstack([points[0][:half], moving[:half]])


class _Aim(NamedTuple):
    """The nearest place from which to push the handle on, in the world."""

    offset: Array  # from the nearer fingertip
    forward: Array  # the direction in which that part moves as it opens
    leverage: Array


def _aim(handle: Handle, state: RawState, tcp: Frame) -> _Aim:
    frame = frames.from_pose(state.body_poses[0])
    motion = jnp.cross(handle.axis, handle.rim - handle.pivot)
    leverage = frames.norm(motion)
    forward = motion / leverage[:, None]
    tips = tcp.position + (state.joints[-2:] * jnp.array([1, -1]))[:, None] * tcp.axes[1]
    offsets = handle.rim - 0.012 * forward - frame.to_local(tips - frame.position)[:, None]
    finger, best = jnp.divmod(jnp.argmin(frames.dot(offsets, offsets)), len(forward))
    offset, forward = frame.to_world(offsets[finger, best]), frame.to_world(forward[best])
    return _Aim(offset, forward, leverage[best])


def _near(
    point: Array, cloud: Array, reach: Array, wide: Array, draws: Array, travel: float
) -> starts.Start:
    """The gripper within `reach` of `point`, pointing roughly down. It is usable if it is clear."""
    offset, turn, (opening, _, _) = 2 * draws[0] - 1, 2 * draws[1] - 1, draws[2]
    opening = jnp.clip(2 * opening - 0.5 + 2 * wide, 0.0, 1.0) * travel
    position = point + reach * offset + jnp.array([0, 0, 0.7 * reach])
    lean = frames.quaternion(turn * jnp.array([0.25, 0.25, 0]))
    rotation = frames.compose(lean, frames.yaw(1.5 * turn[2]))
    tcp = Frame(position, frames.rotate(rotation, starts.TOP_DOWN))
    x, y, z = tcp.to_local(cloud - position).T
    fingers = (abs(x) < 0.018) & (abs(abs(y) - opening - 0.012) < 0.016) & (z < 0.016)
    hand = (abs(x) < 0.05) & (abs(y) < 0.11) & (z < -0.03)
    return starts.Start(tcp, opening, jnp.zeros(7), ~(fingers | hand).any() & (position[2] > 0.03))


class Faucet(base.Task):
    """ManiSkill's `TurnFaucet`. The one body stands for the handle that must be turned."""

    catalogue, lifts, home = object_sets.FAUCETS, False, "retracted"
    legend: ClassVar = {
        "object": "offset(handle - TCP) 6, the position of the handle's centre of mass 3",
        "goal": "the angle to turn it by 1",
    }

    def __init__(self, models: Sequence[MechanismModel], options: Options = Options()) -> None:
        super().__init__(models, options)
        paper = functools.partial(_paper_terms, self.robot.hand)
        self._terms: Any = {"shaped": _shaped_terms, "paper": paper}[options.reward]
        handles = [_handle(m.mechanism, link) for m in models for link in m.mechanism.handles]
        self._handles = base.stack(handles)
        counts = np.array([len(model.mechanism.handles) for model in models])
        clouds = np.stack([_cloud(model.mechanism) for model in models])
        densities = np.array([model.density for model in models])
        self._faucets = counts.cumsum() - counts, counts, densities, clouds

    @classmethod
    def recipe(cls, chosen: Flags) -> dict[str, Any]:
        """Real handles are heavy and have short levers.

        The reference solver's joint friction jams them unless they are pushed well, which the fast
        one never teaches.
        """
        both = {"held_starts": 0.35, "latent_size": 32, "focus": 0.5, "acting_noise": 0.7}
        real = base.THREE_PHASES | {"steps": 5_500_000, "episode_steps": 70, "final_share": 0.25}
        return both | (_GENERATED if chosen["objects"] == "faucets" else real)

    def sample(self, key: Array, model: Array, physics: Physics, assist: Assistance) -> Episode:
        """The faucet stands within 5 cm and 15° of its place, and any one handle is the target."""
        first, count, density, cloud = base.take(self._faucets, model)
        seed, joint_key, key = jax.random.split(key, 3)
        draws = jax.random.uniform(key, (3 * _TRIES + 2, 3))
        place, (which, kind, astride) = 2 * draws[0] - 1, draws[1]
        centre = self.robot.span * (jnp.array(_PLACE) + 0.05 * place[:2])
        pose = jnp.hstack([centre, 0, frames.yaw(np.pi / 12 * place[2])])
        row = first + (which * count).astype(int)
        handle = base.take(self._handles, row)
        scale, density = physics.scale, physics.density * density
        lengths = {name: scale * getattr(handle, name) for name in _LENGTHS}
        handle = handle._replace(**lengths, mass=density * scale**3 * handle.mass)

        foot, shut = frames.from_pose(pose), frames.quaternion(handle.lower * handle.axis)
        # Half of the near starts have the open fingers astride the handle's centre.
        astride = (kind < assist.held) & (astride < 0.5)
        points = handle.rim[:_TRIES] * ~astride
        points = handle.centre + handle.pivot + frames.rotate(shut, points - handle.pivot)
        tries = jax.vmap(_near, (0, None, None, None, 0, None))(
            foot.position + foot.to_world(points),
            foot.position + foot.to_world(scale * cloud),
            jnp.select([astride, kind < assist.held], [0.005, 0.03], 0.1),
            astride,
            draws[2:].reshape(_TRIES, 3, 3),
            self.robot.hand.travel,
        )
        start, home = base.take(tries, jnp.argmax(tries.usable)), self.robot.homes.retracted
        joints, _ = starts.begin(self.robot, joint_key, home, pose, start, kind < assist.share, 0.0)
        body = physics.bodies(model, density, pose, handle.link)
        return physics.episode(seed, joints, body, handle)

    def known_goal(self, episode: Episode) -> Array:
        """The angle to turn, but not which way."""
        return episode.goal.target - episode.goal.lower

    def write_goal(self, known: Array) -> Array:
        """That angle."""
        return known

    def read_goal(self, goal: Array) -> Array:
        """That angle."""
        return goal

    def observe_sensors(self, sensors: Sensors, goal: Array) -> Observation:
        """Only the handle's position is measured."""
        tcp, seen = self.tcp(sensors), sensors.body_positions[0]
        return {
            "agent": gripper.proprioception(sensors, self.robot),
            "object": jnp.append(gripper.offset_features(tcp, seen - tcp.position), seen),
            "goal": jnp.atleast_1d(goal),
        }

    def observe(self, episode: Episode, state: RawState) -> Observation:
        """The handle's shape and axis are hidden."""
        tcp, pose, handle = self.tcp(state), state.body_poses[0], episode.goal
        aim, biased = _aim(handle, state, tcp), gripper.biased_frame(pose, episode.noise, tcp)
        pivot = tcp.to_local(pose[:3] - tcp.position) + biased.to_world(handle.pivot)
        angle, change = state.hinges[0]
        groups = {
            "privileged": [
                gripper.reach_features(biased, handle.surface),
                *(biased.to_world(handle.axis), pivot, jnp.tanh(20 * pivot)),
                gripper.offset_features(tcp, aim.offset),
                *(tcp.to_local(aim.forward), aim.leverage),
                *(jnp.tanh(20 * change), gripper.force_features(state)),
            ],
            "progress": [
                *_shaped_terms(handle, state, tcp).values(),
                *(handle.target - angle, self.success(episode, state)),
                *(jnp.log(handle.mass), episode.bodies.friction),
            ],
        }
        return base.joined(groups)

    def success(self, episode: Episode, state: RawState) -> Array:
        """The handle is past its target angle."""
        return state.hinges[0, 0] > episode.goal.target

    def masses(self, episode: Episode) -> Array:
        """The handle's mass, as a vector of one."""
        return episode.goal.mass[None]

    def markers(self, episode: Episode) -> base.Markers:
        """The handle, at its target angle."""
        handle, foot = episode.goal, episode.bodies.pose[0]
        turn = frames.quaternion(handle.target * handle.axis)
        centre = handle.centre + handle.pivot - frames.rotate(turn, handle.pivot)
        pose = foot[:3] + frames.rotate(foot[3:], centre), frames.compose(foot[3:], turn)
        return base.Markers(jnp.hstack(pose)[None], jnp.zeros(1))

    def rewards(self, episode: Episode, state: RawState) -> dict[str, Array]:
        """Success pays 1, in place of the terms that lead to it."""
        terms = self._terms(episode.goal, state, self.tcp(state))
        return base.pay(self.success(episode, state), terms)


def _shaped_terms(handle: Handle, state: RawState, tcp: Frame) -> dict[str, Array]:
    distance = frames.norm(_aim(handle, state, tcp).offset)
    angle, change = state.hinges[0]
    terms = {
        "reach": falloff(5 * distance) + falloff(20 * distance) / 2,
        "turned": 3 * jnp.clip((angle - handle.lower) / (handle.target - handle.lower), -0.3, 1),
        "turning": 3 * jnp.tanh(20 * change),
    }
    return {name: term / 8 for name, term in terms.items()}


def _paper_terms(hand: Hand, handle: Handle, state: RawState, tcp: Frame) -> dict[str, Array]:
    """The gap is from points on the handle to the nearer finger pad."""
    frame, pad = frames.from_pose(state.body_poses[0]), hand.pad
    points = tcp.to_local(frame.position + frame.to_world(handle.surface) - tcp.position)
    across = (state.joints[-2:, None] + pad.centre[1]) * jnp.array([[0, 1, 0], [0, -1, 0]])
    pads = across.at[:, 2].set(hand.tip - pad.size[2] / 2)
    gap = frames.norm(jnp.maximum(abs(points[:, None] - pads) - jnp.array(pad.size) / 2, 0)).min()
    angle, change = state.hinges[0]
    terms = {
        "reach": falloff(5 * gap),
        "turned": 3 * falloff(2 * jnp.maximum(handle.target - angle, 0)),
        "turning": 5 * jnp.tanh(2 * change),
    }
    return {name: term / 10 for name, term in terms.items()}
