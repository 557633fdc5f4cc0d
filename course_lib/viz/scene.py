"""Layers made ready to draw: checked, coloured, subsampled, and fitted into the unit ball."""

from dataclasses import dataclass, replace

import numpy as np

from course_lib.geometry._arrays import as_numpy

from .colouring import Colouring
from .layers import Edges, Layer, Mesh
from .style import BLUE, LIGHTING


@dataclass(frozen=True)
class Drawable:
    """``count`` points, segments or triangles: primitives with 1, 2 or 3 corners."""

    vertices: np.ndarray  # (V, 3)
    corners: np.ndarray  # (count, 1 to 3) indices into vertices
    colors: np.ndarray  # (count, 3) bytes
    radius: float
    note: str = ""  # what was left out, if anything


def prepare_layer(layer: Layer, colouring: Colouring, limit: int) -> Drawable:
    """Check and colour a layer, and keep at most ``limit`` of its points, edges or faces."""
    vertices = as_numpy(layer.points).astype(float)
    if vertices.ndim != 2 or vertices.shape[1] not in (2, 3):
        is_transposed = vertices.ndim == 2 and len(vertices) == 3
        advice = " It looks channels-first: transpose it." if is_transposed else ""
        raise ValueError(f"Points to draw must have shape (N, 3), got {vertices.shape}.{advice}")
    if not (finite := np.isfinite(vertices)).all():
        raise ValueError(f"Point {np.argwhere(~finite)[0, 0]} has a NaN or infinite coordinate.")
    vertices = np.pad(vertices, ((0, 0), (0, 3 - vertices.shape[1])))

    noun, corners = "points", np.arange(len(vertices))[:, None]
    if isinstance(layer, Mesh):
        noun, corners = "faces", _check_indices(layer.faces, 3, len(vertices), "faces")
    elif isinstance(layer, Edges):
        noun, corners = "edges", _check_indices(layer.pairs, 2, len(vertices), "edges")
    colors = colouring.get_colors(layer, default="#7d838c" if noun == "edges" else BLUE)
    if colors.ndim == 1:
        colors = np.broadcast_to(colors, (len(corners), 3))
    elif colors.shape == (len(vertices), 3) and len(vertices) != len(corners):
        blend = layer.labels is None  # a blend of two labels' colours would mean neither
        colors = colors[corners].mean(axis=1).astype(np.uint8) if blend else colors[corners[:, 0]]
    elif colors.shape != (len(corners), 3):
        raise ValueError(
            f"There are {len(corners)} {noun} but colours of shape {colors.shape[:-1]}."
        )

    note, total = "", len(corners)
    if total > limit:
        rng = np.random.default_rng(0)
        if noun == "faces":  # a subset of the faces would leave holes, so sample the surface
            from course_lib.geometry import sample_mesh

            vertices, _, kept = sample_mesh(vertices, corners, limit, seed=rng)
            corners = np.arange(limit)[:, None]
            note = f"Showing {total:,} faces as {limit:,} points."
        else:
            kept = rng.choice(total, limit, replace=False)
            used, corners = np.unique(corners[kept], return_inverse=True)
            if noun == "points":
                kept, corners = used, np.arange(limit)
            vertices, corners = vertices[used], corners.reshape(limit, -1)
            note = f"Showing a random {limit:,} of {total:,} {noun}."
        colors = colors[kept]
    radius = (
        0.005
        if noun == "edges"
        else float(np.clip(0.62 / max(len(corners), 1) ** 0.5, 0.004, 0.042))
    )
    return Drawable(vertices, corners, colors, radius * layer.size, note)


def _check_indices(values: object, width: int, vertex_count: int, name: str) -> np.ndarray:
    indices = as_numpy(values)
    if indices.shape[1:] != (width,) or indices.dtype.kind not in "iu":
        raise ValueError(
            f"{name} must be integers of shape (count, {width}), "
            f"got {indices.dtype} of shape {indices.shape}."
        )
    if indices.size and not 0 <= indices.min() <= indices.max() < vertex_count:
        raise ValueError(
            f"{name} name points {indices.min()} to {indices.max()} of {vertex_count}."
        )
    return indices.astype(np.int64)


def fit_in_unit_ball(panel: list[Drawable], frame: list[Drawable]) -> list[Drawable]:
    """Apply to ``panel`` the translation and scaling that bring ``frame`` into the unit ball."""
    vertices = np.concatenate([drawable.vertices for drawable in frame])
    if len(vertices) == 0:
        raise ValueError("There is nothing to draw: a panel has no points.")
    centre = (vertices.min(axis=0) + vertices.max(axis=0)) / 2
    radius = np.linalg.norm(vertices - centre, axis=1).max() or 1
    return [replace(item, vertices=(item.vertices - centre) / radius) for item in panel]


def compute_camera_axes(azimuth: float, elevation: float) -> np.ndarray:
    """Rows: right, up, and towards the viewer. At (0, 0) the viewer looks along +y, z up."""
    yaw, pitch = np.radians([azimuth, elevation])
    right = np.array([np.cos(yaw), np.sin(yaw), 0])
    back = np.array([np.sin(yaw) * np.cos(pitch), -np.cos(yaw) * np.cos(pitch), np.sin(pitch)])
    return np.stack([right, np.cross(back, right), back])


def compute_magnification(depth: np.ndarray) -> np.ndarray:
    """How much larger perspective makes points that are ``depth`` nearer than the centre."""
    return LIGHTING["eye"] / (LIGHTING["eye"] - depth)


def compute_max_zoom(panels: list[list[Drawable]], axes: np.ndarray, aspect: float) -> float:
    """The zoom at which the first view of every panel just fits."""
    in_view = np.concatenate([item.vertices for panel in panels for item in panel]) @ axes.T
    extent = np.abs(in_view[:, :2] * compute_magnification(in_view[:, 2:]) / (aspect, 1)).max()
    # Capped, so that a flat or thin scene still mostly fits once it is rotated.
    return float(min(0.92 / max(extent, 1e-9), 1.15 * aspect))
