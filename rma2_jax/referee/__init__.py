"""A second referee: MuJoCo, on Franka's own description, which sees only a policy's controller."""
