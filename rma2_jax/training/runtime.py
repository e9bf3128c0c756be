"""JAX's process-wide settings."""

import jax

from rma2_jax.scene.sources import cache_folder


def keep_programs() -> None:
    """Keeps compiled programs in the cache folder, unless JAX has already been given one."""
    if not jax.config.values["jax_compilation_cache_dir"]:
        jax.config.update("jax_compilation_cache_dir", str(cache_folder() / "programs"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
