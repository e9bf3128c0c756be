"""Networks, losses and updates. They know no task and no simulator."""
