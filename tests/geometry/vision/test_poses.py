import numpy as np
import pytest
from hypothesis import given
from scipy.spatial.transform import Rotation
from support.geometry import FLOAT64_UNITS, INTRINSICS, MAP_OFFSET, SEEDS, make_scene

from course_lib.geometry import Camera, pose_error, solve_pose, triangulate


@pytest.mark.parametrize("offset", [0, MAP_OFFSET])
@given(SEEDS)
def test_triangulation_recovers_points_with_two_observations(offset, seed):
    _, points, cameras = make_scene(seed, offset=offset)
    pixels = np.stack([camera.project(points) for camera in cameras])
    pixels[0, 1], pixels[:2, 0] = np.nan, np.nan
    result = triangulate(cameras, pixels)
    np.testing.assert_allclose(result[1:] - offset, points[1:] - offset, atol=1e-5)
    assert np.isnan(result[0]).all()


@pytest.mark.parametrize("offset", [0, MAP_OFFSET])
@pytest.mark.parametrize("is_planar", [False, True])
def test_pose_is_recovered_among_mostly_outliers_in_any_unit(offset, is_planar):
    rng, points, (camera, *_) = make_scene(1, 300, offset)
    if is_planar:
        points[:, 1] = points[0, 1]
    pixels = camera.project(points) + rng.normal(0, 0.2, (300, 2))
    pixels[80:] = rng.uniform(0, 600, (220, 2))
    for unit in (1, 1e-10, 1e10, *FLOAT64_UNITS):
        estimate, inliers = solve_pose(unit * points, pixels, INTRINSICS)
        error = pose_error(estimate, Camera(INTRINSICS, camera.rotation, unit * camera.centre))
        assert error.distance < 0.06 * unit and error.degrees < 0.4
        assert inliers[:80].all() and inliers[80:].sum() < 3


@given(SEEDS)
def test_pose_is_recovered_from_a_noisy_tilted_plane(seed):
    rng, points, (camera, *_) = make_scene(seed, 100)
    points[:, 1] = points[:, [0, 2]] @ rng.uniform(-1, 1, 2) + rng.normal(0, 1e-3, 100)
    pose = solve_pose(points, camera.project(points) + rng.normal(0, 0.3, (100, 2)), INTRINSICS)
    assert pose.inliers.all() and pose_error(pose.camera, camera).degrees < 2


@pytest.mark.parametrize("case", ["few", "empty", "random", "one pixel", "collinear"])
def test_degenerate_correspondences_give_no_pose(case):
    rng, points, (camera, *_) = make_scene(2, {"few": 8, "empty": 0}.get(case, 200))
    if case == "collinear":
        points = points[:, :1] * [1, 0.5, 0.2]
    pixels = {"random": rng.uniform(0, 600, (200, 2)), "one pixel": np.ones((200, 2))}
    pose = solve_pose(points, pixels.get(case, camera.project(points)), INTRINSICS)
    assert pose.camera is None and not pose.inliers.any()


@pytest.mark.parametrize("degrees", [0, 1e-6, 0.1, 90, 179])
def test_pose_error_is_the_applied_transform(degrees):
    *_, (camera, *_) = make_scene(3)
    rotation = Rotation.from_rotvec(np.array([2, -1, 2]) / 3 * degrees, degrees=True).as_matrix()
    moved = Camera(INTRINSICS, rotation @ camera.rotation, camera.centre + np.array([3, 0, 4]))
    assert pose_error(moved, camera) == pytest.approx((5, degrees), abs=1e-9)


def test_invalid_correspondences_are_rejected():
    with pytest.raises(ValueError, match="Match 0"):
        solve_pose(np.full((20, 3), np.nan), np.ones((20, 2)), INTRINSICS)
    with pytest.raises(ValueError, match=r"\(V, N, 2\)"):
        triangulate(make_scene(0)[2], np.ones((5, 3, 2)))
