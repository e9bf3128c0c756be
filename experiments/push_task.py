"""A task of your own: push an object onto a spot on the table."""

import jax
import jax.numpy as jnp
import numpy as np

import rma2_jax
from rma2_jax.scene.episode import Bodies
from rma2_jax.tasks import frames, gripper
from rma2_jax.tasks.base import Markers, Task, falloff, pay

HOME = np.array([0, 0.55, 0, -2.05, 0, 2.6, 0.785, 0, 0])  # The shut fingers point down.
RADIUS = 0.03


class Push(Task):
    """Every method is a pure JAX function of one environment."""

    def sample(self, key, model, physics, assist):
        """An episode, from the model and the randomized physics that have been drawn for it."""
        seed, key = jax.random.split(key)
        x, y, yaw, heading = jax.random.uniform(key, (4,), minval=-1)
        shapes = [m.geometry for m in self.models]
        height = jnp.array([shape.rest_heights[0] for shape in shapes])[model]
        resting = jnp.array([shape.rest_quaternions[0] for shape in shapes])[model]
        position = jnp.array([0.05 + 0.02 * x, 0.05 * y, physics.scale * height])
        body = Bodies(
            model=model,
            scale=jnp.full(3, physics.scale),
            density=physics.density * jnp.array([m.density for m in self.models])[model],
            friction=physics.friction,
            pose=jnp.append(position, frames.compose(frames.yaw(np.pi * yaw), resting)),
            link=jnp.int32(0),
        )
        spot = position + 0.1 * jnp.array([jnp.cos(heading / 2), jnp.sin(heading / 2), 0])
        return physics.episode(seed, jnp.array(HOME), jax.tree.map(lambda x: x[None], body), spot)

    def observe_sensors(self, sensors, goal):
        """What the policy sees. It can depend on nothing that a real robot would lack."""
        tcp, seen = self.tcp(sensors), sensors.body_positions[0]
        return {
            "agent": gripper.proprioception(sensors, self.robot),
            "object": gripper.offset_features(tcp, seen - tcp.position),
            "goal": gripper.offset_features(tcp, goal - seen),
        }

    def observe(self, episode, state):
        """What only the teacher is told, and the adapter learns to infer."""
        bodies = episode.bodies
        return {
            "privileged": jnp.hstack([bodies.scale[0, 0], bodies.friction, self.masses(episode)])
        }

    def success(self, episode, state):
        return frames.norm(state.body_poses[0, :3] - episode.goal) < RADIUS

    def rewards(self, episode, state):
        """Named terms, each of which is logged. `pay` puts 1 in their place on success."""
        tcp, position = self.tcp(state), state.body_poses[0, :3]
        way = episode.goal - position
        behind = position - 0.03 * way / frames.norm(way)
        terms = {
            "reach": 0.2 * falloff(12 * frames.norm(behind - tcp.position)),
            "push": 0.6 * falloff(12 * frames.norm(way)),
        }
        return pay(self.success(episode, state), terms)

    def markers(self, episode):
        """How `rma2-render` shows the goal."""
        return Markers.ball(episode.goal, RADIUS)


RECIPE = {"steps": 300_000, "adapter_steps": 50_000, "curriculum_steps": 100_000, "num_envs": 128}
rma2_jax.register_task("push", Push, **RECIPE, hidden=(128, 128), minibatch_size=256, discount=0.85)
