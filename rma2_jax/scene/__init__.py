"""The data that the simulator, the tasks and the robot's sensors exchange. No JAX."""
