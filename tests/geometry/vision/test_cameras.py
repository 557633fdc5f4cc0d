import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from numpy.testing import assert_allclose
from support.geometry import INTRINSICS, SEEDS, make_scene

from course_lib.geometry import Camera, depth_to_points


@given(SEEDS)
def test_projection_matches_opencv_and_rays_invert_it(seed):
    _, points, (camera, *_) = make_scene(seed)
    pose = cv2.Rodrigues(camera.rotation)[0], -camera.rotation @ camera.centre
    pixels = camera.project(points)
    assert_allclose(pixels, cv2.projectPoints(points, *pose, INTRINSICS, None)[0][:, 0], atol=1e-6)
    assert_allclose(np.cross(camera.rays(pixels), points - camera.centre), 0, atol=1e-9)
    assert np.isnan(camera.project(2 * camera.centre - points)).all()
    assert isinstance(camera.project(torch.tensor(points)), torch.Tensor)


def test_back_projected_depths_project_to_their_pixels():
    depth = np.random.default_rng(0).uniform(1, 2, (5, 8))
    depth[0, :3] = 0, np.nan, np.inf
    u, v, z = (depth_to_points(depth, INTRINSICS) @ INTRINSICS.T).T
    assert_allclose(np.c_[v / z, u / z], np.argwhere(np.ones((5, 8)))[3:], atol=1e-12)
    assert_allclose(z, depth.ravel()[3:])


def test_invalid_cameras_are_rejected():
    with pytest.raises(ValueError, match="rotation matrix"):
        Camera(INTRINSICS, np.diag([1, 1, -1]), np.zeros(3))
    with pytest.raises(ValueError, match="intrinsics must be"):
        Camera(INTRINSICS.T, np.eye(3), np.zeros(3))
    with pytest.raises(ValueError, match="straight above"):
        Camera.looking_at(INTRINSICS, (0, 0, 0), (0, 0, 1))


def test_camera_copies_its_arrays():
    camera = Camera(INTRINSICS, np.eye(3), centre := np.zeros(3))
    assert not np.shares_memory(camera.centre, centre)
