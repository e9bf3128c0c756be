"""The binaries: flags in, one library call out."""

import gc

# Importing and tracing JAX make millions of objects that stay. At its default, the collector
# would spend a fifth of the start-up going over them again and again.
gc.set_threshold(100_000)
