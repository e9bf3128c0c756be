"""A tree of arrays as one buffer. Crossing to or from a device costs much the same at any size."""

import dataclasses
import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

Tree = Any
_WORD = 4  # bytes. Each array begins at a whole word.


def _words(shape: tuple[int, ...], dtype: np.dtype) -> int:
    return -(-math.prod(shape) * dtype.itemsize // _WORD)


def _castable(dtype: np.dtype) -> Any:
    return np.uint8 if dtype.kind == "b" else dtype  # XLA reinterprets no booleans.


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Packed:
    """It is a tree with one leaf, so a jitted function can take it or return it."""

    words: Any
    structure: Any = dataclasses.field(metadata={"static": True})
    leaves: tuple[tuple[Any, Any], ...] = dataclasses.field(metadata={"static": True})


@functools.cache
def _record(leaves: tuple[tuple[Any, Any], ...]) -> np.dtype:
    """The buffer as a NumPy record, with a field for each leaf."""
    *starts, end = np.cumsum([0, *(_WORD * _words(*leaf) for leaf in leaves)]).tolist()
    formats = [(dtype, shape) for shape, dtype in leaves]
    names = list(map(str, range(len(leaves))))
    return np.dtype({"names": names, "formats": formats, "offsets": starts, "itemsize": end})


def pack_on_host(tree: Tree) -> Packed:
    """Copies NumPy arrays. Those of 64 bits become 32, as they do whenever JAX takes them."""
    arrays, structure = jax.tree.flatten(tree)
    leaves = tuple((x.shape, jax.dtypes.canonicalize_dtype(x.dtype)) for x in arrays)
    record = np.empty(1, _record(leaves))
    record[0] = tuple(arrays)
    return Packed(record.view(np.uint32), structure, leaves)


def unpack_on_host(packed: Packed) -> Tree:
    """Fetches the buffer, and gives read-only views of it."""
    record = np.asarray(packed.words).view(_record(packed.leaves))
    return packed.structure.unflatten([record[str(i)][0] for i in range(len(packed.leaves))])


def pack(tree: Tree) -> Packed:
    """Inside a jitted function."""

    def words(x: jax.Array) -> jax.Array:
        x, each = x.ravel().astype(_castable(x.dtype)), _WORD // x.itemsize
        x = jnp.pad(x, (0, -len(x) % each)).reshape(-1, each) if each > 1 else x
        return jax.lax.bitcast_convert_type(x, jnp.uint32)

    arrays, structure = jax.tree.flatten(jax.tree.map(jnp.asarray, tree))
    leaves = tuple((x.shape, x.dtype) for x in arrays)
    return Packed(jnp.concatenate([words(x) for x in arrays if x.size]), structure, leaves)


def unpack(packed: Packed) -> Tree:
    """Inside a jitted function."""
    arrays, start = [], 0
    for shape, dtype in packed.leaves:
        words = packed.words[start : (start := start + _words(shape, dtype))]
        x = jax.lax.bitcast_convert_type(words, _castable(dtype))
        arrays.append(x.ravel()[: math.prod(shape)].reshape(shape).astype(dtype))
    return packed.structure.unflatten(arrays)
