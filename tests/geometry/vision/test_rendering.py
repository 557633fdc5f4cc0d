import numpy as np
import pytest
import trimesh
from hypothesis import given
from numpy.testing import assert_allclose
from support.geometry import FLOAT64_UNITS, SEEDS, make_scene

from course_lib.geometry import Camera, depth_to_points, rasterise, render
from course_lib.viz.scene import compute_camera_axes

SPHERE = trimesh.creation.icosphere(3)


@given(SEEDS)
def test_rasterisation_matches_ray_casting(each_path, seed):
    rng, vertices, (view, *_) = make_scene(seed, 12)
    camera = Camera(np.array([[40, 0, 7], [0, 40, 5], [0, 0, 1]]), view.rotation, view.centre)
    faces = rng.permutation(12).reshape(4, 3)
    rays = camera.rays(np.array([(x, y) for y in range(11) for x in range(15)]))
    # A ray intersects a face's plane at the multiple that is an affine combination of its vertices.
    weights = np.linalg.solve((vertices[faces] - camera.centre).mT, rays.T).transpose(2, 0, 1)
    depths = (rays @ camera.rotation[2])[:, None] / weights.sum(axis=2)
    nearest = np.where((weights >= 0).all(axis=2), depths, np.inf).min(axis=1)
    raster = rasterise(vertices, faces, camera, (15, 11))
    assert_allclose(np.nan_to_num(raster.depth, nan=np.inf).ravel(), nearest)
    mask = raster.faces >= 0
    points = np.einsum("nc,ncd->nd", raster.weights[mask], vertices[faces[raster.faces[mask]]])
    assert_allclose(camera.project(points), np.argwhere(mask)[:, ::-1], atol=1e-3)


@pytest.mark.parametrize("view", [(0, 0), (130, -40), (20, 90)])
def test_silhouette_depth_and_shading_of_a_sphere_in_any_unit(view):
    camera, options = Camera.orbiting(*view, (81, 61)), {"size": (81, 61), "light": (0, 0, -1)}
    image, mask, depth = render(SPHERE.vertices, SPHERE.faces, camera, **options)
    assert_allclose(camera.rotation * [[1], [-1], [-1]], compute_camera_axes(*view), atol=1e-6)
    assert mask.sum() == pytest.approx(np.pi * 30.5**2, rel=0.02) and (image[~mask] == 1).all()
    points = depth_to_points(depth, camera.intrinsics) - np.array([0, 0, 3])
    assert_allclose(np.linalg.norm(points, axis=1), 1, atol=0.006)
    assert_allclose(image[mask], 0.2 - 0.65 * points[:, 2], atol=0.07)  # Lambert's law
    for unit in (1, *FLOAT64_UNITS):  # with the winding order reversed
        scaled = Camera.looking_at(camera.intrinsics, unit * camera.centre, (0, 0, 0))
        result = render(unit * SPHERE.vertices, SPHERE.faces[:, ::-1], scaled, **options)
        assert_allclose(result.image, image, atol=0.07)
