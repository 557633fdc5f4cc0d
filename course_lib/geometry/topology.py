"""The topology of a triangle mesh, and its self-intersections."""

import numpy as np

from ._arrays import Array, as_cloud, as_faces, as_numpy, compute_scale, convert_like


def euler_characteristic(faces: Array) -> int:
    """Count vertices minus edges plus faces. Only vertices that a face uses are counted.

    Args:
        faces: ``(F, 3)`` vertex indices.

    Returns:
        2 for a sphere, and 2 less for each handle.

    Example:
        >>> geometry.euler_characteristic([[0, 2, 1], [0, 1, 3], [1, 2, 3], [2, 0, 3]])  # 4 - 6 + 4
        2
    """
    faces = as_numpy(faces)
    if faces.shape[1:] != (3,):
        raise ValueError(f"faces must have shape (F, 3), got {faces.shape}.")
    edges = np.sort(faces[:, [0, 1, 1, 2, 2, 0]].reshape(-1, 2), axis=1)
    edge_keys = np.unique(edges @ np.array([2**32, 1]))  # scalars sort much faster than rows
    return len(np.unique(faces)) - len(edge_keys) + len(faces)


def crossing_faces(vertices: Array, faces: Array) -> Array:
    """Detect self-intersections: faces that pass through a face with no vertex in common.

    A vertex that only touches a face does not count, nor does an overlap of coplanar faces.

    Args:
        vertices: ``(V, 3)`` positions.
        faces: ``(F, 3)`` vertex indices.

    Returns:
        ``(F,)`` booleans, true for an intersecting face.

    Example:
        >>> floor, wall = [[0, 0, 0], [4, 0, 0], [0, 4, 0]], [[1, 1, -1], [1, 1, 1], [1, 2, 1]]
        >>> geometry.crossing_faces(floor + wall, [[0, 1, 2], [3, 4, 5]]).tolist()
        [True, True]
    """
    from scipy.spatial import KDTree

    points = as_numpy(as_cloud(vertices, "vertices"), float)
    faces = as_numpy(as_faces(faces, len(points)))
    triangles = points[faces] - points[faces[0, 0]]
    triangles /= compute_scale(triangles).item()
    centres, low, high = triangles.mean(axis=1), triangles.min(axis=1), triangles.max(axis=1)
    radii = np.linalg.norm(triangles - centres[:, None], axis=2).max(axis=1)
    tree, intersects = KDTree(centres), np.zeros(len(faces), bool)
    for chunk in np.array_split(np.arange(len(faces)), -(-len(faces) // 256)):
        # Two faces can intersect only within twice the larger radius, so the larger one queries.
        candidates = tree.query_ball_point(centres[chunk], 2 * radii[chunk], return_sorted=False)
        a, b = chunk.repeat([len(row) for row in candidates]), np.concatenate(candidates)
        a, b = (each[radii[b] <= radii[a]] for each in (a, b))
        a, b = (each[((low[a] <= high[b]) & (low[b] <= high[a])).all(axis=1)] for each in (a, b))
        disjoint = (faces[a][:, :, None] != faces[b][:, None]).all(axis=(1, 2))
        a, b = a[disjoint], b[disjoint]
        hits = _test_edges(triangles[a], triangles[b]) | _test_edges(triangles[b], triangles[a])
        intersects[a[hits]] = intersects[b[hits]] = True
    return convert_like(intersects, vertices)


def _test_edges(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Test whether an edge of each ``(n, 3, 3)`` triangle in ``first`` crosses ``second``."""
    starts, ends = first, np.roll(first, -1, axis=1)
    a, b, c = (second[:, None, vertex] for vertex in range(3))
    tolerance = 1e-12 * np.ptp(np.hstack([first, second]), axis=1).max(axis=1, keepdims=True) ** 3

    def orient(p: np.ndarray, q: np.ndarray, r: np.ndarray, s: np.ndarray) -> np.ndarray:
        volume = (np.cross(q - p, r - p) * (s - p)).sum(axis=2)
        return np.sign(volume) * (abs(volume) > tolerance)

    crosses_plane = orient(a, b, c, starts) * orient(a, b, c, ends) < 0
    winding = orient(starts, ends, a, b) + orient(starts, ends, b, c) + orient(starts, ends, c, a)
    return (crosses_plane & (abs(winding) >= 2)).any(axis=1)
