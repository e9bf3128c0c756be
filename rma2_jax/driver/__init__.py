"""Drives a real Franka with a policy's controller."""
