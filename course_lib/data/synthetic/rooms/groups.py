"""Furniture that belongs together. Each group faces -y, so that its back can go against a wall."""

from collections.abc import Iterator

import numpy as np
from numpy.random import Generator

from ..objects import make_object
from .pieces import Piece, compute_bounding_box

Group = Iterator[Piece]
CLUTTER_KINDS = ("bottle", "mug", "teapot", "vase")


def draw_object(rng: Generator, kind: str, label: str | None = None) -> Piece:
    """A new object of one of the built-in kinds, standing on z = 0."""
    mesh = make_object(kind, int(rng.integers(2**32)))
    piece = Piece(label or kind, mesh.vertices, mesh.faces)
    return piece.translate(z=-mesh.vertices[:, 2].min())


def scale_to_height(piece: Piece, height: float) -> Piece:
    return piece.scale(height / piece.size[2])


def draw_table(rng: Generator, smallest: tuple[float, ...], largest: tuple[float, ...]) -> Piece:
    """A table, scaled just enough to bring its width, depth and height within the limits."""
    table = draw_object(rng, "table")
    return table.scale(np.clip(table.size, smallest, largest) / table.size)


def place_in_front(piece: Piece, other: Piece, gap: float) -> Piece:
    """``piece``, moved along y until it stands ``gap`` in front of ``other``."""
    return piece.translate(
        y=compute_bounding_box(other).low[1] - compute_bounding_box(piece).high[1] - gap
    )


def place_beside(piece: Piece, other: Piece, side: int, gap: float) -> Piece:
    """``piece``, to the left (-1) or right (1) of ``other``, with their backs in line."""
    own, others = compute_bounding_box(piece), compute_bounding_box(other)
    x = others.high[0] - own.low[0] + gap if side > 0 else others.low[0] - own.high[0] - gap
    return piece.translate(x, others.high[1] - own.high[1])


def draw_clutter(rng: Generator, table: Piece, count: int) -> Group:
    """Small objects near the middle of a table, which keeps them on a round one too."""
    low, high = compute_bounding_box(table)
    for _ in range(count):
        item = draw_object(rng, rng.choice(CLUTTER_KINDS), "clutter").rotate(rng.uniform(0, 360))
        x, y, _ = low + (high - low) * rng.uniform(0.28, 0.72, 3)
        yield item.translate(x, y, high[2])


def place_at_table(rng: Generator, chair: Piece, table: Piece) -> Piece:
    """A chair that faces the front of a table, a little askew."""
    return place_in_front(chair.rotate(180 + rng.normal(0, 10)), table, rng.uniform(0.01, 0.15))


def make_dining_area(rng: Generator) -> Group:
    table, chair = draw_table(rng, (1.25, 0.8, 0.72), (1.9, 1.3, 0.78)), draw_object(rng, "chair")
    yield table
    yield from draw_clutter(rng, table, int(rng.integers(3, 8)))
    sides = (0, 90, 180, 270) if rng.random() < 0.5 else (0, 180)
    for degrees in sides:
        rotated_table = table.rotate(-degrees)
        length = rotated_table.size[0]
        chair_count = max(1, int(length / (chair.size[0] + 0.12)))
        for x in length * ((np.arange(chair_count) + 0.5) / chair_count - 0.5):
            yield place_at_table(rng, chair, rotated_table).translate(x).rotate(degrees)


def make_desk(rng: Generator) -> Group:
    table = draw_table(rng, (1.1, 0.6, 0.72), (1.7, 0.8, 0.78))
    yield table
    yield place_at_table(rng, draw_object(rng, "chair"), table).translate(rng.uniform(-0.2, 0.2))
    if rng.random() < 0.7:
        lamp = scale_to_height(draw_object(rng, "lamp"), rng.uniform(0.4, 0.6))
        yield lamp.translate(*table.size * (rng.choice([-0.3, 0.3]), 0.1, 1))
    yield from draw_clutter(rng, table, int(rng.integers(1, 4)))


def make_lounge(rng: Generator) -> Group:
    sofa = draw_object(rng, "sofa")
    yield sofa
    if rng.random() < 0.8:
        table = draw_table(rng, (0.6, 0.5, 0.35), (1.2, 0.7, 0.48))
        table = place_in_front(table, sofa, rng.uniform(0.25, 0.45))
        yield table
        yield from draw_clutter(rng, table, int(rng.integers(1, 5)))
    if rng.random() < 0.6:
        yield place_beside(next(make_floor_lamp(rng)), sofa, int(rng.choice([-1, 1])), gap=0.05)


def make_sleeping_area(rng: Generator) -> Group:
    bed = draw_object(rng, "bed")
    yield bed
    for side in rng.permutation([-1, 1])[: rng.integers(1, 3)]:
        table = place_beside(
            draw_table(rng, (0.4, 0.4, 0.45), (0.5, 0.45, 0.6)), bed, side, gap=0.08
        )
        yield table
        if rng.random() < 0.7:
            low, high = compute_bounding_box(table)
            lamp = scale_to_height(draw_object(rng, "lamp"), rng.uniform(0.35, 0.5))
            x, y, _ = (low + high) / 2
            yield lamp.translate(x, y, high[2])
        else:
            yield from draw_clutter(rng, table, 2)


def make_shelves(rng: Generator) -> Group:
    shelf = draw_object(rng, "bookshelf")
    yield shelf
    if rng.random() < 0.3:
        yield place_beside(shelf, shelf, 1, gap=0.01)


def make_floor_lamp(rng: Generator) -> Group:
    lamp = draw_object(rng, "lamp")
    # A lamp on the floor is much taller than one on a table, but only a little wider.
    yield lamp.scale((1.4, 1.4, rng.uniform(1.3, 1.8) / lamp.size[2]))


def make_chair(rng: Generator) -> Group:
    yield draw_object(rng, "chair").rotate(rng.normal(0, 20))


def make_ornament(rng: Generator) -> Group:
    kind = str(rng.choice(["guitar", "vase"]))
    yield scale_to_height(draw_object(rng, kind, "clutter"), rng.uniform(0.5, 0.9))
