"""Trees as one buffer."""

import chex
import jax
import numpy as np

from rma2_jax.rollout.packing import pack, pack_on_host, unpack, unpack_on_host

RNG = np.random.default_rng(0)
TREE = {
    "flags": RNG.random((3, 3)) < 0.5,
    "halves": RNG.normal(size=(5, 1)).astype(np.float16),
    "nested": (np.zeros((4, 0), np.float32), None, np.array(-7, np.int32)),
    "reversed": np.float32([[1.5, np.inf], [-0.0, 1e-42]]).T,
    "seeds": np.uint32([2**32 - 1, 3]),
}


def test_each_array_begins_at_a_whole_word():
    packed = pack_on_host((np.array([True, False, True]), np.float64([1.0]), np.int64([-1])))
    assert packed.words[1:].tolist() == [0x3F800000, 0xFFFFFFFF]
    assert packed.words[0] & 0xFFFFFF == 0x010001


def test_a_tree_comes_back_from_the_device_bit_for_bit():
    there = jax.jit(unpack)(pack_on_host(TREE))
    back = unpack_on_host(jax.jit(pack)(there))
    for copy in (jax.device_get(there), back):
        chex.assert_trees_all_equal_shapes_and_dtypes(copy, TREE)
        assert jax.tree.all(jax.tree.map(lambda a, b: a.tobytes() == b.tobytes(), copy, TREE))
