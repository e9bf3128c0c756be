"""Objects and mechanisms: their geometry, the sets that they come in, and their cache. No JAX."""
