"""A task on a robot with a real one's limits and imperfections."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from rma2_jax.agents.vocabulary import Vocabulary
from rma2_jax.envs.env import Command, Env
from rma2_jax.goals import fixed
from rma2_jax.goals.hardware import HardwareRanges, draw_hardware
from rma2_jax.robots.robot import Camera
from rma2_jax.scene.episode import Episode, Hardware, Sensors
from rma2_jax.tasks import controller, images
from rma2_jax.tasks.base import Observation, Task
from rma2_jax.tasks.limiter import Commanded, Limiter


class InFlight(NamedTuple):
    """What the limiter last gave, and the latest moves of its targets [N, J], newest first."""

    commanded: Commanded
    moves: Array


class RealEnv(Env):
    """Its targets pass the limiter and arrive late, and its sensors err as real ones do."""

    is_real = True

    def __init__(
        self,
        task: Task,
        vocabulary: Vocabulary,
        physics_hz: int,
        cameras: Sequence[Camera],
        hardware: HardwareRanges,
        left_out: Sequence[str] = (),
    ) -> None:
        super().__init__(task, vocabulary, physics_hz, cameras, left_out)
        self.limiter, self._hardware = Limiter(task.robot, task.control_hz), hardware
        self.ranges["real"] = self.ranges["test"]

    def _sample(self, key: Array, *others: Any) -> Episode:
        keys = jax.random.split(key, 3)
        episode = fixed.fitted(self.task, self._largest, keys, *others)
        hardware = draw_hardware(keys[2], self._hardware, episode.noise, self.task.robot)
        return episode._replace(hardware=hardware)

    def sense(self, episode: Episode, packed: Array, depth: Any = None) -> tuple[Sensors, Any]:
        """The encoders' offsets reach the kinematics too."""
        sensors, goal = super().sense(episode, packed, depth)
        return sensors._replace(joints=sensors.joints + episode.hardware.encoders), goal

    def at_start(self, episode: Episode, packed: Array) -> InFlight:
        """Fingers that begin part of the way closed may hold something, so they squeeze."""
        first = self.limiter.start(self.sense(episode, packed)[0].joints)
        fingers = jnp.maximum(first.targets[-2:] - first.closing * self.limiter.squeeze, 0.0)
        steps = max(math.ceil(self._hardware.latency[1] * self.task.control_hz), 1)
        moves = jnp.zeros((steps, len(first.moves)))
        return InFlight(first._replace(targets=first.targets.at[-2:].set(fingers)), moves)

    def observe(self, episode: Episode, reading: Any, age: Any = 0, sent: Any = ()) -> Observation:
        """The groups `command` and `hardware` are added."""
        sensors, hardware = self.sense(episode, reading.state)[0], episode.hardware
        if reading.depth.size:
            reading = reading._replace(depth=self._degraded(episode, sensors, reading.depth, age))
        commanded = (sent or self.at_start(episode, reading.state)).commanded
        gains = hardware.drives[0, :2] / self.task.robot.real_drives[0, :2]
        return super().observe(episode, reading) | {
            "command": self.limiter.features(commanded, sensors.joints),
            "hardware": jnp.hstack([hardware.latency, gains, hardware.friction]),
        }

    def _degraded(self, episode: Episode, sensors: Sensors, depth: Array, age: Array) -> Array:
        """Each camera's image as a real one would give it, and then with its holes filled."""
        hardware, results = episode.hardware, []
        tcp = controller.tcp_frame(sensors.joints, self.task.robot)
        key = jax.random.fold_in(jax.random.wrap_key_data(episode.seed), age)
        both = jnp.stack([depth, jax.random.uniform(key, depth.shape)])
        for camera, (image, draws) in zip(
            self.cameras, jnp.split(both, len(self.cameras), -1), strict=True
        ):
            table = images.bare_table(images.camera_frame(tcp, self.task.robot, camera), camera)
            seen = abs(camera.rays()[..., 0]) < hardware.view * math.tan(camera.fov / 2)
            image = jnp.where(
                seen & (image < images.FURTHEST), spoiled(image, draws, hardware), table
            )
            results.append(images.filled(image))
        return jnp.hstack(results)

    def send(
        self, episode: Episode, packed: Array, command: Command, sent: InFlight
    ) -> tuple[Command, InFlight]:
        """A target that arrives in the middle of a step acts as its mean with the one before."""
        (wanted, forces), hardware = command, episode.hardware
        joints = self.sense(episode, packed)[0].joints
        commanded = self.limiter.follow(sent.commanded, joints, wanted)
        moves = jnp.vstack([commanded.moves, sent.moves[:-1]])
        late = jnp.clip(hardware.latency * self.task.control_hz - jnp.arange(len(moves)), 0, 1)
        targets = commanded.targets - (late[:, None] * moves).sum(0)
        # Friction takes up as much of a drive's pull as this much error would give.
        slack = (hardware.friction / hardware.drives[:, 0]).at[-2:].set(0)
        targets -= jnp.clip(targets - joints, -slack, slack) + hardware.encoders
        return (targets, forces), InFlight(commanded, moves)


def spoiled(depth: Any, draws: Any, hardware: Hardware) -> Any:
    """An image with holes and uniform noise, given a draw from [0, 1) for each pixel."""
    noise = math.sqrt(12) * ((draws - hardware.holes) / (1 - hardware.holes) - 0.5)
    read = (draws >= hardware.holes) & (depth > hardware.nearest)
    return read * depth * (1 + hardware.depth_noise * noise)
