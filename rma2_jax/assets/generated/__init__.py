"""Objects that are built from a seed, and need no file."""
