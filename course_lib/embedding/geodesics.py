"""Shortest-path distances on a graph, and geodesic distances on a surface."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import dijkstra

from course_lib.geometry import Array, knn
from course_lib.geometry._arrays import as_faces, as_numpy, convert_like

from ._validation import MAX_ITEMS, as_vectors, check_connected


def graph_distances(
    edges: Array, lengths: Array | None = None, sources: Array | None = None
) -> Array:
    """Compute shortest-path distances in a connected, undirected graph, by Dijkstra's algorithm.

    Args:
        edges: ``(E, 2)`` node indices. The nodes are ``0`` to ``N - 1``.
        lengths: ``(E,)`` non-negative edge weights; by default all 1.
        sources: ``(L,)`` indices of the source nodes; by default all ``N``.

    Returns:
        The ``(N, N)`` distance matrix, or its ``(N, L)`` columns for ``sources``.

    Example:
        >>> embedding.graph_distances([[0, 1], [1, 2]], lengths=[3, 4]).tolist()
        [[0.0, 3.0, 7.0], [3.0, 0.0, 4.0], [7.0, 4.0, 0.0]]
    """
    pairs = as_numpy(edges)
    if pairs.shape[1:] != (2,) or not len(pairs) or pairs.dtype.kind not in "iu" or pairs.min() < 0:
        raise ValueError(f"edges must be (E, 2) node indices, got {pairs.dtype} {pairs.shape}.")
    weights = np.ones(len(pairs)) if lengths is None else as_numpy(lengths, float)
    if weights.shape != (len(pairs),) or not ((weights >= 0) & (weights < np.inf)).all():
        raise ValueError(f"lengths must be {len(pairs)} finite, non-negative numbers.")
    return convert_like(_run_dijkstra(pairs, weights, int(pairs.max()) + 1, sources), edges)


def geodesic_distances(
    points: Array, faces: Array | None = None, k: int = 10, sources: Array | None = None
) -> Array:
    """Approximate geodesic distances by shortest paths on a mesh's edges or a kNN graph.

    Paths are confined to edges, so they overestimate the true geodesics by several percent.

    Args:
        points: ``(N, C)`` points, or the mesh's vertices.
        faces: ``(F, 3)`` vertex indices. Without them the kNN graph is used, which can
            short-circuit parts that nearly touch.
        k: The number of neighbours in the kNN graph.
        sources: ``(L,)`` indices of the source points; by default all ``N``.

    Returns:
        The ``(N, N)`` distance matrix, or its ``(N, L)`` columns for ``sources``.

    Example:
        >>> embedding.geodesic_distances([[0, 0], [3, 0], [3, 4]], k=1)[0].tolist()  # not 5
        [0.0, 3.0, 7.0]
    """
    vertices = as_vectors(points)
    if faces is None:
        neighbours = knn(vertices, min(k + 1, len(vertices))).indices
        pairs = np.stack(np.broadcast_arrays(neighbours[:, :1], neighbours), axis=-1).reshape(-1, 2)
    else:
        pairs = as_numpy(as_faces(faces, len(vertices)))[:, [0, 1, 1, 2, 2, 0]].reshape(-1, 2)
    lengths = np.linalg.norm(vertices[pairs[:, 0]] - vertices[pairs[:, 1]], axis=1)
    return convert_like(_run_dijkstra(pairs, lengths, len(vertices), sources), points)


def _run_dijkstra(
    edges: np.ndarray, lengths: np.ndarray, count: int, sources: Array | None
) -> np.ndarray:
    sources = None if sources is None else as_numpy(sources, int).ravel()
    if count * (count if sources is None else len(sources)) > MAX_ITEMS**2:
        raise ValueError(f"The distance matrix of {count:,} nodes is too large. Use fewer sources.")
    # A sparse array would sum duplicate edges, so only the shortest of them is kept.
    order = lengths.argsort()
    edges, lengths = np.sort(edges[order], axis=1).astype(np.int64), lengths[order]
    first = np.unique(edges[:, 0] * count + edges[:, 1], return_index=True)[1]
    graph = sparse.csr_array((lengths[first], edges[first].T.astype(np.int32)), (count, count))
    check_connected(graph, "The graph", "Add edges, increase k, or embed each component alone.")
    distances = dijkstra(graph, directed=False, indices=sources).T
    return np.minimum(distances, distances.T) if sources is None else distances
