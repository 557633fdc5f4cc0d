"""Laying out a room: its floor, ceiling and walls, and a position for each group of furniture.

The room is centred on the origin. Whatever belongs to a wall is built against the far one,
at +y, and then rotated to its own wall by a multiple of 90 degrees.
"""

import numpy as np
from numpy.random import Generator

from . import groups
from .pieces import Box, Piece, compute_bounding_box, make_rectangle, remove_overlaps

# What each kind of room holds, the largest first, since a group that does not fit is left out.
_FURNISHINGS = {
    "bedroom": (groups.make_sleeping_area, groups.make_lounge, groups.make_desk),
    "shared bedroom": (
        groups.make_sleeping_area,
        groups.make_sleeping_area,
        groups.make_desk,
        groups.make_desk,
    ),
    "living room": (groups.make_lounge, groups.make_lounge, groups.make_desk, groups.make_shelves),
    "dining room": (groups.make_dining_area, groups.make_lounge, groups.make_shelves),
    "office": (groups.make_dining_area, groups.make_desk, groups.make_desk, groups.make_shelves),
    "studio": (groups.make_sleeping_area, groups.make_dining_area, groups.make_lounge),
}
_EXTRAS = (
    groups.make_shelves,
    groups.make_chair,
    groups.make_floor_lamp,
    groups.make_ornament,
    groups.make_ornament,
)
CLEARANCE = 0.15  # metres between groups, at least
MAX_ATTEMPTS = 40


def lay_out(rng: Generator) -> list[Piece]:
    """Every piece of one room. No two of them overlap."""
    width, depth, height = rng.uniform((4.5, 3.8, 2.3), (7, 5.5, 3.2))
    pieces = [make_rectangle("floor", (-width / 2, -depth / 2, 0), (width, 0, 0), (0, depth, 0))]
    pieces.append(
        make_rectangle("ceiling", (-width / 2, -depth / 2, height), (0, depth, 0), (width, 0, 0))
    )
    occupied: list[Box] = []
    door_side = rng.integers(4)
    for side in range(4):
        length, across = (depth, width) if side % 2 else (width, depth)
        wall, kept_clear = _make_wall(rng, length, height, has_door=side == door_side)
        pieces += [panel.translate(y=across / 2).rotate(90 * side) for panel in wall]
        occupied += [
            compute_bounding_box(space.translate(y=across / 2).rotate(90 * side))
            for space in kept_clear
        ]

    for make_group in _FURNISHINGS[str(rng.choice(list(_FURNISHINGS)))] + _EXTRAS:
        group = remove_overlaps(make_group(rng))
        if placed := _place_group(
            rng, group, width, depth, occupied, make_group is groups.make_dining_area
        ):
            pieces += placed
            occupied.append(compute_bounding_box(*placed))
    return pieces


def _make_wall(
    rng: Generator, length: float, height: float, has_door: bool
) -> tuple[list[Piece], list[Piece]]:
    """The panels of a wall along the x axis, and a proxy for the clearance before its opening."""

    def make_panel(left: float, right: float, bottom: float, top: float) -> Piece:
        return make_rectangle("wall", (left, 0, bottom), (right - left, 0, 0), (0, 0, top - bottom))

    end = length / 2
    if not has_door and rng.random() < 0.5:
        return [make_panel(-end, end, 0, height)], []
    span, sill, lintel = (0.9, 0, 2.05) if has_door else rng.uniform((0.9, 0.9, 1.9), (2, 1.1, 2.1))
    left = rng.uniform(0.3 - end, end - span - 0.3)
    panels = [make_panel(-end, left, 0, height), make_panel(left + span, end, 0, height)]
    panels.append(make_panel(left, left + span, lintel, height))
    if not has_door:
        panels.append(make_panel(left, left + span, 0, sill))
    reach = 0.8 if has_door else 0.1  # a door needs room to swing
    return panels, [make_rectangle("", (left, 0, sill), (span, 0, 0), (0, -reach, lintel - sill))]


def _place_group(
    rng: Generator,
    group: list[Piece],
    width: float,
    depth: float,
    occupied: list[Box],
    free_standing: bool,
) -> list[Piece]:
    """The group at a random free position, by default against a wall; nothing if none is found."""
    low, high = compute_bounding_box(*group)
    # Each attempt moves only this proxy, which has the same bounding box as the whole group.
    proxy = Piece("", np.stack([low, high]), np.empty((0, 3), int))
    margin = 0.3 if free_standing else 0.03
    for side in rng.integers(4, size=MAX_ATTEMPTS):
        limit = np.array((depth, width) if side % 2 else (width, depth)) / 2 - margin
        lower, upper = -limit - low[:2], limit - high[:2]
        if (lower > upper).any():
            continue
        x, y = rng.uniform(lower, upper)
        y = y if free_standing else upper[1]
        box = compute_bounding_box(proxy.translate(x, y).rotate(90 * side))
        if not any(box.intersects(other, CLEARANCE) for other in occupied):
            return [piece.translate(x, y).rotate(90 * side) for piece in group]
    return []
