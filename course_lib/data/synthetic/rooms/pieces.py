"""The pieces that rooms are made of, and the boxes that keep them apart."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike


class Piece(NamedTuple):
    """A mesh that belongs to one class of a room."""

    label: str
    vertices: np.ndarray
    faces: np.ndarray

    @property
    def size(self) -> np.ndarray:
        """Width, depth and height."""
        return np.ptp(self.vertices, axis=0)

    def translate(self, x: float = 0, y: float = 0, z: float = 0) -> "Piece":
        return self._replace(vertices=np.add(self.vertices, (x, y, z)))

    def scale(self, factors: ArrayLike) -> "Piece":
        """Scale by one factor, or by one for each axis."""
        return self._replace(vertices=np.multiply(self.vertices, factors))

    def rotate(self, degrees: float) -> "Piece":
        """Rotate anticlockwise about the z axis."""
        cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
        return self._replace(vertices=self.vertices @ [[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]])


class Box(NamedTuple):
    """A box along the axes, by its two ``(3,)`` extreme corners."""

    low: np.ndarray
    high: np.ndarray

    def intersects(self, other: "Box", clearance: float = 0) -> bool:
        """Whether the two overlap, or stand less than ``clearance`` apart on the floor plan."""
        separations = np.maximum(self.low - other.high, other.low - self.high)
        return bool(
            (separations < (clearance, clearance, -1e-9)).all()
        )  # one may rest on the other


def compute_bounding_box(*pieces: Piece) -> Box:
    vertices = np.concatenate([piece.vertices for piece in pieces])
    return Box(vertices.min(axis=0), vertices.max(axis=0))


def remove_overlaps(pieces: Iterable[Piece]) -> list[Piece]:
    """Leave out each piece that intersects one kept before it."""
    kept: list[tuple[Piece, Box]] = []
    for piece in pieces:
        box = compute_bounding_box(piece)
        if not any(box.intersects(other) for _, other in kept):
            kept.append((piece, box))
    return [piece for piece, _ in kept]


def make_rectangle(label: str, corner: ArrayLike, first: ArrayLike, second: ArrayLike) -> Piece:
    """The rectangle with these two sides. It faces along ``first × second``."""
    steps = np.array([[0, 0], [1, 0], [1, 1], [0, 1]])
    vertices = np.add(corner, steps @ np.array([first, second], float))
    return Piece(label, vertices, np.array([[0, 1, 2], [0, 2, 3]]))
