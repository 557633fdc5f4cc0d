import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import haversine_distances

from course_lib import data, geometry
from course_lib.embedding import geodesic_distances


def test_geodesics_on_a_semicircle_are_arcs_and_a_disconnected_graph_is_rejected():
    angles = np.linspace(0, np.pi, 200)
    arc, expected = np.c_[np.cos(angles), np.sin(angles)], abs(angles[:, None] - angles)
    np.testing.assert_allclose(geodesic_distances(arc, k=4), expected, atol=1e-3)
    assert geodesic_distances(np.r_[arc, arc], k=6, sources=[0, 9])[200, 0] == 0
    with pytest.raises(ValueError, match="2 connected components"):
        geodesic_distances(np.r_[arc, arc + 9], k=4)


@pytest.mark.parametrize("pose", data.BODY_POSES[1:])
def test_pose_changes_euclidean_distances_far_more_than_geodesics(pose):
    bodies = data.make_body(3), data.make_body(3, pose)
    sources = geometry.farthest_point_sample(bodies[0].vertices, 20)
    geodesic = [geodesic_distances(body.vertices, body.faces, sources=sources) for body in bodies]
    euclidean = [cdist(body.vertices, body.vertices[sources]) for body in bodies]
    assert abs(geodesic[0] - geodesic[1]).mean() < 0.4 * abs(euclidean[0] - euclidean[1]).mean()


def test_city_distances_are_great_circle_distances():
    expected = 6371 * haversine_distances(np.radians([*data.CITIES["world"].values()]))
    np.testing.assert_allclose(data.city_distances("world").values, expected, atol=1e-6)
