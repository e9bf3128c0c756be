"""The actor step, and the one loop that collects transitions with it."""
