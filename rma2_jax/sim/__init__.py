"""SAPIEN physics and depth cameras, in worker processes. No JAX."""
