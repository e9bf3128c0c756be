"""Pictures and videos of episodes, by ray casting on the CPU."""
