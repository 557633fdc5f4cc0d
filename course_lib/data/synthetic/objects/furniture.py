"""Furniture, in metres, standing on z = 0 and facing -y.

Each recipe draws its proportions and structure from ``rng`` and yields (part, solids) pairs.
"""

from collections.abc import Iterator

import numpy as np
from numpy.random import Generator

from .solids import (
    CIRCLE,
    SQUARE,
    Solid,
    make_ball,
    make_block,
    make_cushion,
    make_lathe,
    make_superellipse,
    make_tube,
    repeat_around_z,
    sample_bezier,
)

Parts = Iterator[tuple[str, list[Solid]]]


def make_four_legs(rng: Generator, width: float, depth: float, height: float) -> list[Solid]:
    """Round or square, straight or splayed, and sometimes joined by rails."""
    radius, sides = rng.uniform(0.018, 0.035), int(rng.choice([4, 8]))
    x, y = width / 2 - 1.5 * radius, depth / 2 - 1.5 * radius
    splay = rng.choice([0, rng.uniform(0.03, 0.15)]) * height
    radii = [radius * rng.uniform(0.6, 1), radius]
    legs = [
        make_tube([(x + splay, s * (y + splay), 0), (x, s * y, height)], radii, sides)
        for s in (-1, 1)
    ]
    if height > 0.3 and rng.random() < 0.4:
        x, y, z = x + 0.65 * splay, y + 0.65 * splay, 0.35 * height
        legs += [
            make_tube([(x, -y, z), (x, y, z)], 0.6 * radius),
            make_tube([(0, 0, z), (x, 0, z)], 0.6 * radius),
        ]
    return [solid for leg in legs for solid in leg.with_reflection()]


def make_pedestal(rng: Generator, reach: float, height: float) -> list[Solid]:
    """One column, on a disc or on a star of feet."""
    column = make_lathe([rng.uniform(0.025, 0.05)] * 2, [0.05, height])
    if rng.random() < 0.5:
        return [column, make_lathe([reach, reach, 0.05], [0, 0.015, 0.06])]
    foot, count = make_tube([(0, 0, 0.14), (reach, 0, 0.05)], 0.02), int(rng.integers(3, 6))
    return [
        column,
        *repeat_around_z(foot, count),
        *repeat_around_z(make_ball(0.03).translate(reach, 0, 0.03), count),
    ]


def make_sled(width: float, depth: float, height: float) -> list[Solid]:
    """A loop of steel tube under each side."""
    x, y = width / 2 - 0.02, depth / 2 - 0.02
    corners = [(x, -y, height), (x, -y, 0.015), (x, y, 0.015), (x, y, height)]
    bars = [make_tube(corners[i : i + 2], 0.015) for i in range(3)]
    return [solid for bar in bars for solid in bar.with_reflection()]


def make_backrest(rng: Generator, width: float, height: float) -> list[Solid]:
    """A panel, a pad, slats or spindles, standing on the x axis and leaning back."""
    style = rng.choice(["panel", "pad", "slats", "spindles"])
    solids = make_block(0.035, 0.035, 0, height).translate(width / 2 - 0.02).with_reflection()
    if style == "panel":
        solids = [make_block(width, 0.03, 0, height)]
    elif style == "pad":
        solids.append(
            make_cushion(1.05 * width, 0.07, rng.uniform(0.15, 0.5) * height, 1.03 * height)
        )
    elif style == "slats":
        tops = np.linspace(height, 0.35 * height, rng.integers(2, 5))
        solids += [make_block(width, 0.02, top - 0.14 * height, top) for top in tops]
    else:
        candidates = np.linspace(-width / 2, width / 2, int(width / rng.uniform(0.07, 0.11)) + 2)[
            1:-1
        ]
        solids += [make_tube([(x, 0, 0), (x, 0, 0.9 * height)], 0.011, 6) for x in candidates]
        solids.append(make_block(width, 0.03, 0.85 * height, height))
    lean = rng.uniform(2, 16)
    return [solid.rotate(-lean, axis=0) for solid in solids]


def make_armrests(rng: Generator, width: float, depth: float, seat: float) -> list[Solid]:
    top, x = seat + rng.uniform(0.17, 0.25), width / 2
    rest = make_block(0.05, 0.95 * depth, top - 0.025, top).translate(x, 0.05 * depth)
    post = make_tube([(x, -0.35 * depth, seat - 0.02), (x, -0.35 * depth, top - 0.01)], 0.016)
    return [*rest.with_reflection(), *post.with_reflection()]


def make_chair(rng: Generator) -> Parts:
    width, depth, seat = rng.uniform((0.4, 0.4, 0.36), (0.65, 0.55, 0.55))
    under = seat - rng.uniform(0.03, 0.1)
    yield "seat", [(make_cushion if seat - under > 0.06 else make_block)(width, depth, under, seat)]
    back = make_backrest(rng, width, rng.uniform(0.25, 0.65))
    yield "back", [solid.translate(0, depth / 2 - 0.025, seat - 0.01) for solid in back]
    base = rng.random()
    if base < 0.6:
        yield "leg", make_four_legs(rng, width, depth, under)
    else:
        yield (
            "leg",
            make_pedestal(rng, 0.55 * width, under)
            if base < 0.85
            else make_sled(width, depth, under),
        )
    if rng.random() < 0.4:
        yield "arm", make_armrests(rng, width, depth, seat)


def make_stool(rng: Generator) -> Parts:
    width, seat = rng.uniform((0.3, 0.35), (0.48, 0.8))
    under, style = seat - rng.uniform(0.03, 0.09), rng.random()
    yield "seat", [make_block(width, width, under, seat, SQUARE if style < 0.35 else CIRCLE)]
    if style < 0.35:
        yield "leg", make_four_legs(rng, width, width, under)
        return
    spread = rng.uniform(0.45, 0.65) * width
    if style < 0.75:
        leg = make_tube([(spread, 0, 0), (0.33 * width, 0, under)], rng.uniform(0.014, 0.024))
        yield "leg", repeat_around_z(leg, int(rng.integers(3, 5)))
    else:
        yield "leg", make_pedestal(rng, spread, under)
    if seat > 0.55 and style < 0.75:
        ring = (0.65 * spread + 0.115 * width) * CIRCLE[np.arange(25) % 24]
        yield "leg", [make_tube(np.column_stack([ring, np.full(25, 0.35 * under)]), 0.01, 6)]


def make_bench(rng: Generator) -> Parts:
    width, depth, seat = rng.uniform((0.9, 0.32, 0.38), (2.0, 0.55, 0.5))
    planks = int(rng.choice([1, 3, 4]))
    plank = make_block(width, depth / planks * (0.8 if planks > 1 else 1), seat - 0.04, seat)
    yield "seat", [plank.translate(y=depth * ((i + 0.5) / planks - 0.5)) for i in range(planks)]
    if rng.random() < 0.7:
        yield "leg", make_four_legs(rng, 0.92 * width, depth, seat - 0.04)
    else:
        yield (
            "leg",
            make_block(0.06, 0.9 * depth, 0, seat - 0.04).translate(0.38 * width).with_reflection(),
        )
    if rng.random() < 0.7:
        back = make_backrest(rng, width, rng.uniform(0.3, 0.5))
        yield "back", [solid.translate(0, depth / 2 - 0.025, seat - 0.01) for solid in back]
        if rng.random() < 0.5:
            yield "arm", make_armrests(rng, width, depth, seat)


def make_sofa(rng: Generator) -> Parts:
    seats = int(rng.integers(2, 4))
    candidate, depth, feet, seat = rng.uniform((0.5, 0.6, 0.05, 0.38), (0.7, 0.9, 0.2, 0.48))
    top, arm, width = seat + rng.uniform(0.28, 0.5), rng.uniform(0.08, 0.24), seats * candidate
    middles = candidate * (np.arange(seats) - (seats - 1) / 2)
    yield "seat", [make_block(width, depth, feet, seat - 0.13)]
    yield (
        "seat",
        [make_cushion(candidate, depth, seat - 0.13, seat).translate(x, -0.02) for x in middles],
    )
    yield "back", [make_block(width, 0.08, feet, top - 0.08).translate(y=depth / 2 + 0.04)]
    pad = make_cushion(candidate, 0.16, 0, top - seat).rotate(-rng.uniform(3, 12), axis=0)
    yield "back", [pad.translate(x, depth / 2 - 0.09, seat) for x in middles]
    if rng.random() < 0.8:
        side = make_cushion(arm, depth + 0.1, feet, rng.uniform(seat + 0.1, top - 0.08))
        yield "arm", side.translate((width + arm) / 2, 0.03).with_reflection()
    yield "leg", make_four_legs(rng, width, depth, feet)


def make_table(rng: Generator) -> Parts:
    height, style = rng.uniform(0.4, 0.8), rng.random()
    under = height - rng.uniform(0.025, 0.06)
    if style < 0.3:
        width = rng.uniform(0.5, 1.3)
        yield "top", [make_block(width, width, under, height, CIRCLE)]
        stands_on_one = rng.random() < 0.6
        side = 0.68 * width
        yield (
            "leg",
            make_pedestal(rng, side / 2, under)
            if stands_on_one
            else make_four_legs(rng, side, side, under),
        )
        return
    width, depth = rng.uniform((0.7, 0.45), (1.9, 1.0))
    yield (
        "top",
        [
            make_block(
                width, depth, under, height, SQUARE if style < 0.85 else make_superellipse(24, 5)
            )
        ],
    )
    width, depth, base = 0.88 * width, 0.85 * depth, rng.random()
    if base < 0.65:
        yield "leg", make_four_legs(rng, width, depth, under)
        if rng.random() < 0.5:
            yield "top", [make_block(width - 0.06, depth - 0.06, under - 0.08, under)]
    elif base < 0.85:
        yield "leg", make_block(0.04, depth, 0, under).translate(width / 2).with_reflection()
    else:
        yield "leg", make_sled(width, depth, under)


def make_bed(rng: Generator) -> Parts:
    width, length, feet = rng.uniform((0.85, 1.85, 0.06), (1.8, 2.15, 0.3))
    frame = feet + rng.uniform(0.06, 0.2)
    top = frame + rng.uniform(0.12, 0.25)
    yield (
        "frame",
        [make_block(width, length, feet, frame), *make_four_legs(rng, width, length, feet)],
    )
    yield "mattress", [make_cushion(width, length, frame, top)]
    head = make_backrest(rng, width, top - feet + rng.uniform(0.25, 0.65))
    yield "frame", [solid.translate(0, length / 2, feet) for solid in head]
    if rng.random() < 0.4:
        yield (
            "frame",
            [make_block(width, 0.04, feet, top + rng.uniform(0, 0.2)).translate(y=-length / 2)],
        )
    pillow = make_cushion(0.58, 0.36, top - 0.01, top + 0.12).translate(y=length / 2 - 0.26)
    yield "pillow", pillow.translate(width / 4).with_reflection() if width > 1.25 else [pillow]


def make_bookshelf(rng: Generator) -> Parts:
    width, depth, height = rng.uniform((0.55, 0.24, 0.8), (1.4, 0.42, 2.0))
    levels = np.linspace(0.05, height - 0.025, int(height / rng.uniform(0.28, 0.4)) + 1)
    yield "shelf", [make_block(width, depth, level, level + 0.025) for level in levels]
    if rng.random() < 0.7:
        yield "frame", make_block(0.025, depth, 0, height).translate(width / 2).with_reflection()
        if rng.random() < 0.5:
            yield "frame", [make_block(width, 0.01, 0, height).translate(y=depth / 2)]
    else:
        for y in (-depth / 2, depth / 2):
            yield (
                "frame",
                make_block(0.035, 0.035, 0, height).translate(width / 2, y).with_reflection(),
            )
    for level in levels[:-1] + 0.025:
        sizes = rng.uniform((0.05, 0.16), (0.09, 0.23), size=(rng.integers(0, 5), 2))
        edge = rng.uniform(-width / 2 + 0.02, width / 2 - 0.4)
        for (thick, tall), end in zip(sizes, edge + sizes[:, 0].cumsum(), strict=True):
            yield (
                "book",
                [
                    make_block(0.9 * thick, 0.7 * depth, level, level + tall).translate(
                        end - thick / 2
                    )
                ],
            )


def make_lamp(rng: Generator) -> Parts:
    height, foot, shade = rng.uniform((0.35, 0.07, 0.09), (0.9, 0.13, 0.2))
    yield "base", [make_lathe([foot, foot, 0.015], [0, 0.015, rng.uniform(0.02, 0.05)])]
    narrow, tall, style = rng.uniform(0.3, 0.95) * shade, rng.uniform(1, 1.6) * shade, rng.random()
    # The profile runs down the inside and up the outside, which leaves the shade open below.
    radii, levels = [narrow - 0.003, shade - 0.003, shade, narrow], [-0.003, -tall, -tall, 0]
    cover = make_lathe(radii, levels)
    if style < 0.35:  # a desk lamp, bent over its work
        reach = rng.uniform(0.35, 0.6) * height
        path = sample_bezier(
            (0, 0, 0), (0, 0.1, 0.7 * height), (0, 0, 1.2 * height), (0, -reach, height)
        )
        yield "stem", [make_tube(path, 0.009)]
        head = cover.scale(0.65, 0.65, 0.65).rotate(-rng.uniform(15, 45), axis=0)
        yield "shade", [head.translate(*path[-1])]
        return
    height = max(height, tall + 0.15) * (rng.uniform(1, 1.8) if style > 0.7 else 1)
    yield "stem", [make_lathe([0.01, 0.01], [0.01, height - 0.004])]
    if style < 0.7:
        belly = sample_bezier(
            (0.03, 0.02), (rng.uniform(0.08, 0.2), 0.3 * (height - tall)), (0.012, height - tall)
        )
        yield "stem", [make_lathe(*belly.T)]
    yield "shade", [cover.translate(z=height)]
