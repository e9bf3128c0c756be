"""Rapid motor adaptation for robot arms, in JAX."""
