import jax
import numpy as np
from conftest import HOME, episodes, open_env, start

from rma2_jax.tasks import controller, gripper

TCP_HEIGHT = 0.1698
CAMERA_HEIGHT = TCP_HEIGHT + 0.1034 - 0.036
# At home the camera is at this x and y. Up in its image is the world's +x, and right is -y.
UNDER_CAMERA = (0.0465, 0.02)


def _images(models, batch):
    with open_env(models, len(batch.joints), depth=True) as env:
        start(env, batch)
        return env.read().depth


def test_table_and_cube_are_at_their_z_depths(cube):
    places = [(1, 1, 0.02), (*UNDER_CAMERA, 0.02), (*UNDER_CAMERA, 0.04)]
    table, small, large = _images(cube, episodes(3, places, scale=[1, 1, 2]))
    np.testing.assert_allclose(table[:20], CAMERA_HEIGHT, atol=1e-3)
    for image, side in ((small, 0.04), (large, 0.08)):
        top = CAMERA_HEIGHT - side
        pixels = 2 * round(side / 2 / top * 16)
        assert (np.abs(image - top) < 1e-3).sum() == pixels**2


def test_image_axes(cube):
    place = (UNDER_CAMERA[0] + 0.1, UNDER_CAMERA[1] - 0.05, 0.02)
    (image,) = _images(cube, episodes(1, place))
    rows, columns = np.nonzero(np.abs(image - (CAMERA_HEIGHT - 0.04)) < 1e-3)
    assert abs(rows.mean() - (15.5 - 8.1)) < 0.6 and abs(columns.mean() - (15.5 + 4.1)) < 0.6


def test_fingers_are_seen_and_move(cube):
    joints = [np.append(HOME[:7], fingers) for fingers in ((0, 0), (0, 0.04))]
    closed, parted = _images(cube, episodes(2, (1, 1, 0.02), joints=joints)) < 0.08
    assert not closed[:22].any() and closed[-4, 20:23].all()
    # The right finger opens along the hand's -y, towards the image's left.
    assert parted[-4, 8:11].all() and not closed[-4, 8:11].any()


def test_height_channel_is_zero_on_the_table_from_any_pose(cube):
    joints = HOME + np.array([0.3, -0.2, 0.1, 0.1, 0.3, -0.2, 0.5, 0, 0])
    (image,) = _images(cube, episodes(1, (1, 1, 0.02), joints=joints))
    features = gripper.depth_features(image, jax.jit(controller.tcp_frame)(joints))
    np.testing.assert_allclose(features[:20, :, 1], 0, atol=0.01)
    assert features[..., 1].max() > 0.99  # the fingers
