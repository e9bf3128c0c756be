"""Measures and records a trained policy on episodes that training never saw."""
