"""Areas of triangle meshes, and sampling of their surfaces."""

from typing import NamedTuple

import torch
from torch import Tensor

from ._arrays import (
    Array,
    Seed,
    as_cloud,
    as_faces,
    as_generator,
    check_count,
    compute_scale,
    convert_like,
)


class SurfaceSample(NamedTuple):
    """Points sampled from a mesh.

    Attributes:
        points: ``(count, 3)`` positions.
        normals: ``(count, 3)`` unit normals, by the right-hand rule on each face's vertices.
        face_indices: ``(count,)`` index of each point's face, for looking up per-face labels.

    Example:
        >>> sample = geometry.sample_mesh([[0, 0, 0], [1, 0, 0], [0, 1, 0]], [[0, 1, 2]], 2)
        >>> sample.points.shape, sample.face_indices.tolist()
        ((2, 3), [0, 0])
    """

    points: Array
    normals: Array
    face_indices: Array


def face_areas(vertices: Array, faces: Array) -> Array:
    r"""Compute the area :math:`\frac12 \lVert (b - a) \times (c - a) \rVert` of each triangle.

    Args:
        vertices: ``(V, 3)`` positions.
        faces: ``(F, 3)`` vertex indices.

    Returns:
        ``(F,)`` areas.

    Example:
        >>> geometry.face_areas([[0, 0, 0], [3, 0, 0], [0, 4, 0]], [[0, 1, 2]]).tolist()
        [6.0]
    """
    triangles = _gather_triangles(vertices, faces)
    return convert_like(_compute_normals_and_areas(triangles)[1].to(triangles.dtype), vertices)


def sample_mesh(vertices: Array, faces: Array, count: int, seed: Seed = None) -> SurfaceSample:
    """Sample points uniformly from the surface of a mesh.

    A face is drawn with probability proportional to its area. A uniform point of the
    parallelogram on two of its edges is then reflected into the triangle.

    Args:
        vertices: ``(V, 3)`` positions.
        faces: ``(F, 3)`` vertex indices.
        count: The number of points.
        seed: An integer, a generator, or ``None`` for torch's global generator.

    Returns:
        ``(count, 3)`` points, ``(count, 3)`` normals and ``(count,)`` face indices.

    Example:
        >>> sample = geometry.sample_mesh([[0, 0, 0], [1, 0, 0], [0, 1, 0]], [[0, 1, 2]], 1)
        >>> sample.normals.tolist()
        [[0.0, 0.0, 1.0]]
    """
    triangles = _gather_triangles(vertices, faces)
    count = check_count(count, "count")
    directions, areas = _compute_normals_and_areas(triangles)
    cumulative = areas.detach().cumsum(dim=0)
    if cumulative[-1] == 0:
        raise ValueError(f"The mesh has no surface: all its {len(areas)} faces have zero area.")

    draws = torch.rand(count, 3, generator=as_generator(seed), dtype=torch.float64).to(areas.device)
    indices = torch.searchsorted(cumulative, draws[:, 0] * cumulative[-1], right=True)
    weights = draws[:, 1:].to(triangles.dtype)  # (count, 2): barycentric coordinates of b and c
    weights = torch.where(weights.sum(dim=1, keepdim=True) > 1, 1 - weights, weights)
    a, b, c = triangles[indices].unbind(dim=1)
    points = a + weights[:, :1] * (b - a) + weights[:, 1:] * (c - a)
    normals = directions[indices] / directions[indices].norm(dim=-1, keepdim=True)
    return SurfaceSample(*(convert_like(each, vertices) for each in (points, normals, indices)))


def _gather_triangles(vertices: Array, faces: Array) -> Tensor:
    """Validate a mesh, and return its ``(F, 3 vertices, 3)`` coordinates."""
    points = as_cloud(vertices, "vertices")
    return points[as_faces(faces, len(points)).to(points.device)]


def _compute_normals_and_areas(triangles: Tensor) -> tuple[Tensor, Tensor]:
    """Return ``(F, 3)`` normals of moderate length, and ``(F,)`` areas in float64.

    The squared norm of a cross product is a fourth power, which overflows float32 for edges of
    1e10. The edges are then rescaled, and so is their product, which is tiny for a sliver.
    """
    edges = triangles[:, 1:] - triangles[:, :1]  # (F, 2, 3)
    products = torch.linalg.cross(*edges.unbind(dim=1))
    if ((lengths := products.norm(dim=1)).clamp(1e-15, 1e15) == lengths).all():
        return products, lengths.double() / 2
    edge_scales = compute_scale(edges, dim=2)
    products = torch.linalg.cross(*(edges / edge_scales).unbind(dim=1))
    product_scales = compute_scale(products, dim=1)
    directions = products / product_scales
    scales = edge_scales.double().prod(dim=1) * product_scales  # (F, 1)
    return directions, directions.norm(dim=1) * scales[:, 0] / 2
