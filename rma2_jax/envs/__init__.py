"""A task joined to a simulator, and the life of its episodes."""
