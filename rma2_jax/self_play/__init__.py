"""Asymmetric self-play: the game, its referee, Bob's opponents, and how both players learn."""
