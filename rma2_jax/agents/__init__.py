"""The table of methods, and the networks that each one puts together."""
