"""Any camera's image becomes the one that training saw."""

import jax
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from rma2_jax.robots import DEFAULT_ROBOT
from rma2_jax.tasks import images
from rma2_jax.tasks.frames import Frame

CAMERA = DEFAULT_ROBOT.camera
OPTICAL = np.array([[0, 1, 0], [-1, 0, 0], [0, 0, 1.0]])
resampled = jax.jit(images.resampled, static_argnums=3)


def depth_of(origin, rays):
    """A floor at z = 0.3, and a plate at z = 0.2 that covers x from 0 to 0.1 and y from -0.05."""
    near, far = ((z - origin[2]) / rays[..., 2] for z in (0.2, 0.3))
    x, y, _ = np.moveaxis(origin + near[..., None] * rays, -1, 0)
    return np.where((x > 0) & (x < 0.1) & (y > -0.05) & (y < 0.1), near, far)


def photograph(mount, rows, columns, focal):
    down, right = np.mgrid[:rows, :columns] - np.reshape([rows - 1, columns - 1], (2, 1, 1)) / 2
    rays = np.stack([right / focal, down / focal, np.ones(down.shape)], -1) @ mount.axes
    intrinsics = [[focal, 0, (columns - 1) / 2], [0, focal, (rows - 1) / 2], [0, 0, 1]]
    return depth_of(mount.position, rays), np.array(intrinsics)


@pytest.mark.parametrize("centre", [15.5, 16])
def test_our_own_image_passes_unchanged_under_either_convention(centre):
    image = np.random.default_rng(0).uniform(0.02, 1.9, (32, 32)).astype("f")
    intrinsics = np.array([[16, 0, centre], [0, 16, centre], [0, 0, 1]])
    assert (resampled(image, intrinsics, Frame(np.zeros(3), OPTICAL), CAMERA) == image).all()


def test_a_narrow_lens_at_another_resolution_leaves_the_rest_unseen():
    mount = Frame(np.zeros(3), OPTICAL)
    view = resampled(*photograph(mount, 480, 640, 420), mount, CAMERA)
    # 240 / 420 of 16 rows is 9 each way, and 320 / 420 of 16 columns is 12.
    assert (view > 0).sum() == 18 * 24 and (view[:7] == -1).all()
    np.testing.assert_allclose(view[7:25, 4:28], depth_of(np.zeros(3), CAMERA.rays())[7:25, 4:28])


def test_a_camera_that_is_moved_and_turned_gives_the_same_view():
    turn = Rotation.from_euler("xyz", [8, -12, 180], degrees=True).as_matrix()
    mount = Frame(np.array([0.02, 0.03, -0.02]), OPTICAL @ turn)
    view = np.asarray(resampled(*photograph(mount, 400, 400, 150), mount, CAMERA))
    errors = abs(view - depth_of(np.zeros(3), CAMERA.rays()))[view > 0]
    assert (view > 0).mean() > 0.85 and (errors < 0.01).mean() > 0.97 and np.median(errors) < 0.004


def test_a_speck_takes_its_neighbours_and_a_large_hole_is_too_near():
    image = np.full((8, 8), 0.2, "f")
    image[1, 1], image[1, 2], image[4:, 4:] = 0, 0.28, 0
    filled = images.filled(image)
    assert filled[1, 1] == pytest.approx(0.21) and (filled[5:, 4:] == images.TOO_NEAR).all()
