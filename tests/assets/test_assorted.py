"""The wide generated set that `rearrange` trains on."""

import numpy as np
from conftest import advance, drawn, open_env, start
from scipy.spatial import ConvexHull

from rma2_jax.assets.generated import assorted, shapes
from rma2_jax.assets.sources import load_models
from rma2_jax.goals.fixed import make_sampler
from rma2_jax.scene.episode import ABSENT
from rma2_jax.tasks.base import Options
from rma2_jax.tasks.rearrange.task import Rearrange, RearrangeConfig


def test_it_spans_household_sizes_and_masses_and_shares_no_object():
    train, test = assorted.assorted(), assorted.assorted(held_out=True)
    every = *train, *test, *shapes.shapes(), *shapes.shapes(held_out=True)
    assert (len(train), len(test), len({s.digest() for s in every})) == (230, 46, 356)
    sizes = np.sort([np.ptp(np.vstack(s.pieces), axis=0) for s in train])
    volumes = np.array([sum(ConvexHull(p).volume for p in s.pieces) for s in train])
    hulls = np.array([ConvexHull(np.vstack(s.pieces)).volume for s in train])
    masses = volumes * [s.density for s in train]
    assert 0.0049 < masses.min() < 0.01 and 0.8 < masses.max() < 1.001
    flat, long, large = sizes[:, 0] < 0.012, sizes[:, 2] > 4 * sizes[:, 1], sizes[:, 2] > 0.18
    assert min(kind.sum() for kind in (flat, long, large, volumes < 0.4 * hulls)) >= 8
    assert sizes.max() < 0.26


def test_the_number_grows_to_ten_and_one_of_each_category_starts_at_rest():
    models = load_models(assorted.assorted()[:130:10])
    task = Rearrange(models, Options(settings=RearrangeConfig(10, count_steps=900)))
    sampler = make_sampler(task)
    for step, most in ((0, 1), (250, 3), (900, 10)):
        batch = drawn(sampler, 48, "nominal", step=step, own_assistance=task.assistance)
        assert (batch.bodies.model != ABSENT).sum(1).max() == most
    with open_env(models, 48, bodies=10) as env:
        before, after = start(env, batch), advance(env, 5, batch.joints)
    assert abs(after.body_poses - before.body_poses)[..., :3].max() < 0.004
