"""Simple solids to build objects from. Each is a surface lofted through a stack of rings."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

Point = Sequence[float] | np.ndarray


class Solid(NamedTuple):
    """A closed surface through ``(R, S, 3)`` rings of ``S`` corners each."""

    rings: np.ndarray
    capped: bool = True
    """Whether a fan of triangles closes each end."""

    def translate(self, x: float = 0, y: float = 0, z: float = 0) -> "Solid":
        return Solid(np.add(self.rings, (x, y, z)), self.capped)

    def scale(self, x: float = 1, y: float = 1, z: float = 1) -> "Solid":
        return Solid(self.rings * (x, y, z), self.capped)

    def rotate(self, degrees: float, axis: int) -> "Solid":
        """Rotate anticlockwise about coordinate axis 0, 1 or 2."""
        i, j = (axis + 1) % 3, (axis + 2) % 3
        cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
        rotation = np.eye(3)
        rotation[i, i], rotation[i, j], rotation[j, i], rotation[j, j] = cos, -sin, sin, cos
        return Solid(self.rings @ rotation.T, self.capped)

    def with_reflection(self) -> list["Solid"]:
        """This solid and its reflection in the plane x = 0."""
        return [self, self.scale(x=-1)]

    def mesh(self) -> tuple[np.ndarray, np.ndarray]:
        """Vertices, and triangles that face outwards."""
        corners = self.rings.reshape(-1, 3)
        ends = self.rings[[0, -1]].sum(axis=1) / self.rings.shape[1]
        vertices, faces = np.concatenate([corners, ends]), _triangulate_rings(*self.rings.shape[:2])
        if not self.capped:
            vertices, faces = corners, faces[: -2 * self.rings.shape[1]]
        a, b, c = vertices[faces.T]
        volume = np.vdot(a, b[:, [1, 2, 0]] * c[:, [2, 0, 1]] - b[:, [2, 0, 1]] * c[:, [1, 2, 0]])
        return vertices, faces if volume > 0 else faces[:, ::-1]


@functools.cache
def _triangulate_rings(rings: int, sides: int) -> np.ndarray:
    """Two triangles between neighbouring corners of neighbouring rings, and a fan at each end."""
    here = np.arange(rings * sides).reshape(rings, sides)
    beside = np.roll(here, -1, axis=1)
    bottom, top = np.full(sides, rings * sides), np.full(sides, rings * sides + 1)
    triangles = [
        (here[:-1], beside[:-1], beside[1:]),
        (here[:-1], beside[1:], here[1:]),
        (bottom, beside[0], here[0]),
        (top, here[-1], beside[-1]),
    ]
    return np.concatenate([np.stack(corners, axis=-1).reshape(-1, 3) for corners in triangles])


@functools.cache
def make_superellipse(sides: int, squareness: float = 2) -> np.ndarray:
    """``(sides, 2)`` points on |x|^s + |y|^s = 1: a circle at s = 2, squarer as s grows."""
    angles = 2 * np.pi * (np.arange(sides) + 0.5) / sides
    circle = np.stack([np.cos(angles), np.sin(angles)], axis=1)
    return np.sign(circle) * np.abs(circle) ** (2 / squareness)


SQUARE = np.sign(make_superellipse(4))
CIRCLE = make_superellipse(24)


def loft_section(section: np.ndarray, sizes: ArrayLike, heights: ArrayLike) -> Solid:
    """A flat ``section`` at each of ``heights``, scaled by ``(R,)`` or ``(R, 2)`` sizes."""
    levels = np.asarray(heights)
    rings = np.empty((len(levels), len(section), 3))
    rings[..., :2] = section * np.reshape(sizes, (len(levels), 1, -1))
    rings[..., 2] = levels[:, None]
    return Solid(rings)


def make_lathe(radii: ArrayLike, heights: ArrayLike) -> Solid:
    """A profile spun about the z axis."""
    return loft_section(CIRCLE, radii, heights)


def make_block(
    width: float, depth: float, bottom: float, top: float, section: np.ndarray = SQUARE
) -> Solid:
    """An upright prism, centred on the z axis: a box, unless given another ``section``."""
    return loft_section(section, [(width / 2, depth / 2)] * 2, [bottom, top])


def make_cushion(width: float, depth: float, bottom: float, top: float) -> Solid:
    """A box with soft edges."""
    edge = 0.3 * min(width, depth, top - bottom)
    insets = edge * np.array([1, 0.3, 0, 0, 0.3, 1])[:, None]
    heights = [bottom, bottom + 0.3 * edge, bottom + edge, top - edge, top - 0.3 * edge, top]
    return loft_section(make_superellipse(20, 10), np.array([width, depth]) / 2 - insets, heights)


def make_ball(radius: float) -> Solid:
    angles = np.linspace(0.2, np.pi - 0.2, 7)
    return loft_section(make_superellipse(12), radius * np.sin(angles), -radius * np.cos(angles))


def make_tube(path: ArrayLike, radius: ArrayLike, sides: int = 8) -> Solid:
    """A pipe along a flat ``(R, 3)`` path, with one radius or one for each point."""
    centres = np.asarray(path, dtype=float)
    steps = np.diff(centres, axis=0)
    along = np.concatenate([steps[:1], steps[1:] + steps[:-1], steps[-1:]])
    along /= np.linalg.norm(along, axis=1, keepdims=True)
    reference = np.eye(3)[np.abs(along).max(axis=0).argmin()]  # the axis it never runs along
    across = reference - along * (along @ reference)[:, None]
    across /= np.linalg.norm(across, axis=1, keepdims=True)
    frames = np.stack([across, np.cross(along, across)], axis=1)  # (R, 2, 3)
    return Solid(
        centres[:, None] + np.reshape(radius, (-1, 1, 1)) * (make_superellipse(sides) @ frames)
    )


def sample_bezier(*controls: Point, count: int = 10) -> np.ndarray:
    """``count`` points along the Bézier curve with these control points."""
    t = np.linspace(0, 1, count)[:, None]
    points = np.array(controls, dtype=float)[:, None]
    while len(points) > 1:
        points = (1 - t) * points[:-1] + t * points[1:]
    return points[0]


def repeat_around_z(solid: Solid, count: int) -> list[Solid]:
    """``count`` copies spaced evenly about the z axis."""
    return [solid.rotate(360 * i / count, axis=2) for i in range(count)]
