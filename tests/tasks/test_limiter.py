"""Whatever is wanted, the targets keep within the robot's limits."""

import jax
import numpy as np
import pytest
from conftest import HOME

from rma2_jax.robots import DEFAULT_ROBOT as ROBOT
from rma2_jax.tasks import controller
from rma2_jax.tasks.limiter import Limiter

SPEEDS = np.array([2.175] * 4 + [2.61] * 3 + [0.05] * 2)
ACCELERATIONS = np.array([15, 7.5, 10, 12.5, 15, 20, 20])


def track(wishes, hz=20, stuck=False):
    """Targets [T + 1, 9] for wishes [T, 9], on a robot that is two steps late or does not move."""
    limiter = Limiter(ROBOT, hz)

    def step(carried, wanted):
        last, joints = carried
        now = limiter.follow(last, joints, wanted)
        return (now, joints if stuck else last.targets - last.moves), now.targets

    start = np.float32(HOME)
    targets = jax.lax.scan(step, (limiter.start(start), start), wishes)[1]
    return jax.numpy.vstack([start, targets])


@pytest.mark.parametrize("hz", [10, 20])
def test_wild_wishes_give_targets_within_every_limit(hz):
    wishes = np.random.default_rng(0).uniform(-4, 4, (24, 8, 9)).repeat(40, 1).astype("f")
    targets = np.asarray(jax.jit(jax.vmap(lambda w: track(w, hz)))(wishes), float)
    assert 0.45 < (abs(np.diff(targets, 1, 1)) * hz / SPEEDS)[..., :7].max() < 0.67
    assert (abs(np.diff(targets, 1, 1)) * hz <= SPEEDS + 1e-6).all()
    assert 0.9 < (abs(np.diff(targets[..., :7], 2, 1)) * hz**2 / ACCELERATIONS).max() < 1
    lower, upper = np.array([link.limits for link in ROBOT.arm] + [(0, 0.04)] * 2).T
    assert (targets >= lower - 1e-6).all() and (targets <= upper + 1e-6).all()
    tcp = jax.vmap(controller.tcp_frame)(targets.reshape(-1, 9))
    x, y, z = (tcp.position - np.array(ROBOT.base_position)).T
    assert 0.195 < x.min() < 0.21 and x.max() < 0.905 and abs(y).max() < 0.605 and z.max() < 0.805
    tips = z + 0.0095 * tcp.axes[:, 2, 2] - 0.055 * abs(tcp.axes[:, 1, 2])
    assert -0.003 < tips.min() < 0.005


def test_a_wish_is_reached_closely_and_a_held_arm_is_not_pulled_hard():
    wish = np.float32(HOME + np.eye(9)[0] * 0.6)
    targets = track(np.tile(wish, (40, 1)))[:, 0]
    assert targets[1] == pytest.approx(0.95 * 15 / 400, abs=1e-5)
    assert targets[-1] == pytest.approx(0.6, abs=1e-4) and targets.max() < 0.603
    # Let go, a drive of 1.5625 times the nominal 10 a second would reach 95% of the limit.
    pulled = track(np.tile(wish, (40, 1)), stuck=True)[-1, 0]
    assert pulled * 15.625 == pytest.approx(0.95 * 2.175, rel=1e-3)


def test_the_fingers_latch_and_squeeze_with_forty_newtons():
    wishes = np.tile(np.float32(HOME), (16, 1))
    wishes[:, 7:] = np.repeat([0.015, 0.0, 0.015, 0.03], [2, 2, 4, 8])[:, None]
    fingers = 1000 * track(wishes, stuck=True)[1:, -1]
    np.testing.assert_allclose(
        fingers[:10], [40, 40, 37.5, 35, 32.5, 30, 30, 30, 32.5, 35], atol=1e-3
    )
    assert ROBOT.real_drives[-1, 0] * 0.01 == 40
