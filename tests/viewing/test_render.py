"""Recordings, pictures and videos."""

import av
import jax
import numpy as np
import pytest
from conftest import drawn, first
from PIL import Image

import rma2_jax
from rma2_jax.bin import render
from rma2_jax.goals.fixed import make_sampler
from rma2_jax.scene.episode import state_width, unpack_state
from rma2_jax.tasks.pick import Pick
from rma2_jax.viewing.painter import Painter


def where(picture, channel):
    """The pixels in which one colour clearly leads."""
    colours = np.array(picture, int)
    return np.argwhere(colours[..., channel] - np.delete(colours, channel, -1).max(-1) > 25)


def test_the_picture_shows_the_object_and_the_goal_where_they_are(cube):
    task = Pick(cube)
    episode = first(drawn(make_sampler(task), 1, "nominal"))
    episode = episode._replace(goal=episode.goal._replace(position=np.array([0.1, 0.1, 0.3])))
    states = unpack_state(np.zeros((2, state_width(1))))
    states.joints[:], states.body_poses[:] = episode.joints, episode.bodies.pose
    states.body_poses[1, 0, :3] = 0.1, 0.1, 0.3
    resting, placed = Painter(task).paint(episode, states, (320, 240))
    ball, block = where(resting, 1), where(resting, 0)
    assert len(ball) > 100 and block[:, 0].min() > ball[:, 0].max()  # Rows count downward.
    assert abs(where(placed, 0).mean(0) - ball.mean(0)).max() < 6


def test_recordings_are_the_evaluations_episodes():
    run = rma2_jax.load("pick_cube")
    recordings, report = run.rollout(6), run.evaluate(6)
    assert np.mean([len(r.actions) for r in recordings]) == pytest.approx(
        report["episode_length"], abs=0.01
    )
    for r in recordings:
        assert len(r.depth) == len(r.z) == len(r.state.joints) == len(r.rewards) + 1
        np.testing.assert_allclose(r.state.body_poses[0], r.episode.bodies.pose, atol=1e-5)
        assert r.success == (r.rewards[-1] == 1)
        assert np.linalg.norm(r.state.body_poses[-1, 0, :3] - r.episode.goal.position) < 0.025

    heavy = run.rollout(6, reweigh=(3, 300.0))
    for one, other in zip(recordings, heavy, strict=True):
        jax.tree.map(np.testing.assert_array_equal, one.episode, other.episode)
        np.testing.assert_array_equal(one.actions[:3], other.actions[:3])
        logs = other.observations["progress"][:, 6]
        assert logs[3] - logs[2] == pytest.approx(np.log(300), abs=1e-3)
    assert sum(r.success for r in heavy) <= 2 < sum(r.success for r in recordings)


def test_an_mp4_plays_in_real_time_and_ends_with_the_outcome(tmp_path, call):
    out = tmp_path / "é 1.mp4"
    printed = call(
        render, "--pretrained=faucet", f"--out={out}", "--episodes=3", "--tiles=3", "--width=330"
    )
    with av.open(out) as container:
        frames = [frame.to_image() for frame in container.decode(video=0)]
        assert container.streams.video[0].average_rate == 20
    assert f"{len(frames) / 20:.1f} s of 3 episodes" in printed and frames[0].size == (320, 240)
    corner = (100, 0, 160, 20)
    assert len(where(frames[-1].crop(corner), 1)) > 100 > len(where(frames[0].crop(corner), 1))
    assert list(tmp_path.iterdir()) == [out]


def test_only_failures_are_kept(tmp_path, call):
    flags = ("--pretrained=pick_cube", f"--out={tmp_path}/a.gif", "--failures", "--width=160")
    with pytest.raises(SystemExit, match="none of 2 episodes failed"):
        call(render, *flags, "--episodes=1", "--search=2")
    assert "of 1 episodes, of which 0 succeed" in call(
        render, *flags, "--episodes=1", "--objects=shapes", "--search=12"
    )


def test_bob_starts_where_alice_did_and_aims_for_where_she_ended(tmp_path):
    run = rma2_jax.load("rearrange")
    for alice, bob in run.games(4, num_objects=1):
        np.testing.assert_allclose(alice.state.body_poses[0], bob.state.body_poses[0], atol=1e-6)
        np.testing.assert_array_equal(alice.state.body_poses[-1], bob.episode.goal.targets.poses)
    path = run.render(tmp_path / "a.gif", self_play=True, episodes=1, width=320, num_objects=1)
    with Image.open(path) as gif:
        assert gif.size == (320, 120) and gif.n_frames > 10 and gif.info["duration"] == 100
