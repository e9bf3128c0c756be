"""SAPIEN physics and the wrist camera, in worker processes. No JAX."""
