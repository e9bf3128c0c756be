"""A run's folder: its checkpoints and their migrations, its settings and its metrics."""
