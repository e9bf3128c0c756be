"""What a scene is made of: the robot, objects, episodes and raw state. No JAX."""
