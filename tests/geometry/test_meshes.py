import numpy as np
import pytest
import trimesh
from numpy.testing import assert_allclose
from scipy import stats
from support.geometry import UNITS

from course_lib import geometry

VERTICES = np.array([[0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1], [3, 0, 1], [0, 1, 1.0]])


@pytest.mark.parametrize(("dtype", "unit"), [(np.float64, 1), *UNITS])
def test_samples_follow_area_and_are_uniform_within_a_face_in_any_unit(dtype, unit):
    mesh = (unit * VERTICES).astype(dtype), [[0, 0, 1], [0, 1, 2], [3, 4, 5]]
    assert_allclose(geometry.face_areas(*mesh), unit**2 * np.array([0, 0.5, 1.5]), rtol=1e-6)
    sample = geometry.sample_mesh(*mesh, 40_000, seed=0)
    assert_allclose(np.bincount(sample.face_indices) / 40_000, [0, 0.25, 0.75], atol=0.01)
    x, y, _ = sample.points[sample.face_indices == 1].T / unit
    for coordinate in (x, y, 1 - x - y):
        assert stats.kstest(coordinate, stats.beta(1, 2).cdf).pvalue > 0.001
    assert (sample.normals == [0, 0, 1]).all()


@pytest.mark.parametrize("edges", [[[0, 1e-25, 0], [0, 0, 1e-25]], [[0, 1, 0], [0, 1, 1e-30]]])
def test_a_tiny_face_or_a_sliver_among_ordinary_coordinates_has_a_normal(edges):
    vertices = np.float32([[0, 0, 0], *edges]) + np.float32([1, 0, 0])
    assert geometry.sample_mesh(vertices, [[0, 1, 2]], 1).normals.tolist() == [[1, 0, 0]]


def test_areas_match_trimesh():
    mesh = trimesh.creation.capsule()
    assert_allclose(geometry.face_areas(mesh.vertices, mesh.faces), mesh.area_faces)


@pytest.mark.parametrize(
    ("faces", "message"),
    [
        ([[0, 1, 9]], "from 0 to 5, got 0 to 9"),
        ([[0, 0, 1]], "no surface"),
        ([[0, 1, 2, 3]], "shape"),
        (None, "without a surface"),
    ],
)
def test_invalid_mesh_is_rejected(faces, message):
    with pytest.raises(ValueError, match=message):
        geometry.sample_mesh(VERTICES, faces, 5)
