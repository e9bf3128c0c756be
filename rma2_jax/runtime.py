"""JAX's process-wide settings."""

import contextlib
import hashlib
import re
from collections.abc import Iterator
from pathlib import Path

import jax

from rma2_jax.assets.sources import cache_folder

_MAX_PROGRAM_BYTES = 500_000_000  # The programs that were used longest ago make room.
_CPU_INFO = Path("/proc/cpuinfo")


def program_folder() -> Path:
    """Each kind of CPU has its own, since a program may use any instruction that its CPU has."""
    kind = re.findall(r"(?m)^(?:model name|flags)\s*:.*", _CPU_INFO.read_text())[:2]
    return cache_folder() / "programs" / hashlib.sha256(str(kind).encode()).hexdigest()[:16]


def keep_programs() -> None:
    """Keeps compiled programs in the cache folder, unless JAX has already been given one."""
    if not jax.config.values["jax_compilation_cache_dir"]:
        jax.config.update("jax_compilation_cache_dir", str(program_folder()))
        jax.config.update("jax_compilation_cache_max_size", _MAX_PROGRAM_BYTES)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)


@contextlib.contextmanager
def standard_numerics() -> Iterator[None]:
    """JAX's own defaults, whatever the user's environment or program sets for other work."""
    with (
        jax.enable_x64(False),
        jax.default_prng_impl("threefry2x32"),
        jax.threefry_partitionable(True),
        jax.numpy_rank_promotion("allow"),
        jax.numpy_dtype_promotion("standard"),
    ):
        yield
