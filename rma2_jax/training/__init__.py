"""A run's settings, its phases and their loop, and data parallelism."""
