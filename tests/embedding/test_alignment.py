import numpy as np
import pytest
from scipy.linalg import orthogonal_procrustes

from course_lib import embedding, geometry


def test_procrustes_matches_scipy_and_can_exclude_reflections():
    a, b = np.random.default_rng(0).normal(size=(2, 12, 3))
    expected = orthogonal_procrustes(a - a.mean(0), b - b.mean(0))[0]
    np.testing.assert_allclose(embedding.procrustes(a, b).rotation, expected)
    reflected = 3 * geometry.rotate(a, 40) * (1, 1, -1) + 7
    result = embedding.procrustes(a, reflected, scale=True)
    np.testing.assert_allclose(result.scale * a @ result.rotation + result.shift, reflected)
    rigid = embedding.procrustes(a, reflected, scale=True, reflect=False)
    assert result.error < 1e-12 < rigid.error and np.linalg.det(rigid.rotation) == pytest.approx(1)
