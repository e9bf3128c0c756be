"""Descriptions of robots. Physics, kinematics, grasps, the camera and pictures all read them."""

from rma2_jax.robots.panda import PANDA as DEFAULT_ROBOT

__all__ = ["DEFAULT_ROBOT"]
