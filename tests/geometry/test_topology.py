import itertools

import numpy as np
import trimesh
from hypothesis import given
from hypothesis import strategies as st
from support.geometry import FLOAT64_UNITS, SEEDS

from course_lib import geometry

SPHERE = trimesh.creation.icosphere(3)


def test_euler_characteristic_of_a_sphere_a_torus_and_a_disc():
    meshes = SPHERE.faces, trimesh.creation.torus(1, 0.3).faces, np.array([[0, 4, 9]])
    assert [geometry.euler_characteristic(faces) for faces in meshes] == [2, 0, 1]


@given(SEEDS, st.sampled_from([1e-6, 1, 1e6, *FLOAT64_UNITS]))
def test_self_intersections_match_a_linear_solve_for_every_edge_and_face(seed, unit):
    rng = np.random.default_rng(seed)
    sizes = rng.choice([0.2, 1], (12, 1, 1))
    triangles = rng.normal(size=(12, 1, 3)) / 2 + sizes * rng.normal(size=(12, 3, 3))
    expected = np.zeros(12, bool)
    for (m, n), k in itertools.product(itertools.permutations(range(12), 2), range(3)):
        (a, b, c), p, q = triangles[n], triangles[m, k], triangles[m, k - 1]
        u, v, t = np.linalg.solve(np.column_stack([b - a, c - a, p - q]), p - a)
        expected[[m, n]] |= min(u, v, 1 - u - v, t, 1 - t) > 0
    result = geometry.crossing_faces(unit * triangles.reshape(-1, 3), np.arange(36).reshape(12, 3))
    assert np.array_equal(result, expected)


def test_a_sphere_and_a_box_with_coplanar_faces_have_no_self_intersections():
    box = trimesh.creation.box().subdivide().subdivide()
    assert not geometry.crossing_faces(geometry.rotate(box.vertices, 31, "x"), box.faces).any()
    assert not geometry.crossing_faces(SPHERE.vertices, SPHERE.faces).any()
