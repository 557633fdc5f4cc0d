"""Vehicles, in metres, with the nose towards -y."""

import numpy as np
from numpy.random import Generator

from .furniture import Parts
from .solids import SQUARE, Solid, loft_section, make_block, make_lathe, make_superellipse


def make_hull(
    section: np.ndarray,
    along: np.ndarray,
    half_width: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
) -> Solid:
    """Cross-sections at each y of ``along``, each reaching from height ``low`` to ``high``."""
    rings = loft_section(section, np.column_stack([half_width, (high - low) / 2]), along).rings
    rings[..., 1] += ((low + high) / 2)[:, None]
    return Solid(rings[..., [0, 2, 1]])


def make_wing(span: float, chord: float, taper: float, sweep: float, rise: float = 0) -> Solid:
    """A lens-shaped blade from the origin out along +x."""
    rings = loft_section(
        make_superellipse(8), np.outer([1, taper], [chord / 2, 0.05 * chord]), [0, span]
    ).rings
    rings[1] += (sweep * span, rise * span, 0)
    return Solid(rings[..., [2, 0, 1]])


def make_airplane(rng: Generator) -> Parts:
    style = str(rng.choice(["airliner", "propeller", "fighter"], p=[0.45, 0.3, 0.25]))
    length = rng.uniform(10, 14)
    radius = length * rng.uniform(0.045, 0.07)
    t = np.array([0, 0.02, 0.06, 0.12, 0.2, 0.6, 0.75, 0.9, 1])
    nose = [0.04, 0.15, 0.4, 0.7] if style == "fighter" else [0.15, 0.45, 0.75, 0.93]
    girth = radius * np.array([*nose, 1, 1, 0.8, 0.48, 0.22])
    lift = np.where(t > 0.6, 0.7 * (radius - girth), 0)
    yield (
        "body",
        [make_hull(make_superellipse(14), length * (t - 0.5), girth, lift - girth, lift + girth)],
    )

    low, high = {  # half span and chord as fractions of the length, taper, sweep, position
        "airliner": ((0.42, 0.17, 0.22, 0.3, -0.06), (0.56, 0.24, 0.4, 0.6, 0.02)),
        "propeller": ((0.55, 0.14, 0.6, 0.0, -0.2), (0.75, 0.2, 1.0, 0.06, -0.12)),
        "fighter": ((0.28, 0.38, 0.08, 0.5, 0.06), (0.38, 0.5, 0.25, 0.75, 0.14)),
    }[style]
    span, chord, taper, sweep, candidate = rng.uniform(low, high) * (length, length, 1, 1, length)
    level, rise = radius * (0.9 if style == "propeller" else -0.35), rng.uniform(0, 0.09)
    yield (
        "wing",
        make_wing(span, chord, taper, sweep, rise).translate(0, candidate, level).with_reflection(),
    )

    fin = length * rng.uniform(0.14, 0.21)
    yield (
        "tail",
        [
            make_wing(fin, 0.15 * length, 0.45, 0.5)
            .rotate(-90, 1)
            .translate(0, 0.4 * length, 0.5 * radius)
        ],
    )
    on_top = style == "airliner" and rng.random() < 0.3
    root = (0, 0.4 * length + 0.5 * fin * on_top, 0.5 * radius + fin * on_top)
    yield (
        "tail",
        make_wing(0.18 * length, 0.1 * length, 0.5, sweep).translate(*root).with_reflection(),
    )

    if style == "airliner":
        pod = make_lathe(
            radius * np.array([0.42, 0.5, 0.3]), [0, 0.04 * length, 0.13 * length]
        ).rotate(-90, 0)
        for x in span * np.array([0.33, 0.62][: rng.integers(1, 3)]):
            where = (x, candidate + sweep * x - 0.14 * length, level + rise * x - 0.5 * radius)
            yield "engine", pod.translate(*where).with_reflection()
    elif style == "propeller":
        blade = make_block(0.018 * length, 0.006 * length, -0.13 * length, 0.13 * length)
        angle = rng.uniform(0, 90)
        yield "engine", [blade.rotate(angle + turn, 1).translate(y=-length / 2) for turn in (0, 90)]


def make_car(rng: Generator) -> Parts:
    length, width, wheel = rng.uniform((3.6, 1.6, 0.3), (5.0, 1.95, 0.42))
    floor, belt = 0.7 * wheel, 2 * wheel + rng.uniform(0.12, 0.3)
    t = np.array([0, 0.02, 0.1, 0.3, 0.85, 0.98, 1])
    half_width = width / 2 * np.array([0.8, 0.92, 1, 1, 1, 0.95, 0.85])
    tops = belt * np.array([0.68, 0.8, 0.9, 1, 1, 0.96, 0.8])
    lows = floor + np.array([0.12, 0.03, 0, 0, 0, 0.04, 0.14])
    yield "body", [make_hull(make_superellipse(16, 7), length * (t - 0.5), half_width, lows, tops)]

    # Where the cabin meets the body and the roof, front and back, as fractions of the length.
    saloon, estate = (0.28, 0.43, 0.7, 0.85), (0.27, 0.4, 0.9, 0.97)
    van, pickup = (0.14, 0.27, 0.95, 0.98), (0.25, 0.36, 0.57, 0.6)
    front, roof_front, roof_back, back = length * (
        rng.choice([saloon, saloon, estate, van, pickup]) - 0.5
    )
    sizes = [(0.46 * width, (back - front) / 2), (0.37 * width, (roof_back - roof_front) / 2)]
    cabin = loft_section(SQUARE, sizes, [0.9 * belt, belt + rng.uniform(0.4, 0.7)]).rings
    cabin[..., 1] += [[(front + back) / 2], [(roof_front + roof_back) / 2]]
    yield "cabin", [Solid(cabin)]

    tyre = make_lathe(
        wheel * np.array([0.55, 0.6, 0.9, 1, 1]), [0.08, 0.13, 0.13, 0.08, -0.12]
    ).rotate(90, 1)
    axle = length * rng.uniform(0.28, 0.33)
    for y in (-axle, axle):
        yield "wheel", tyre.translate(width / 2 - 0.06, y, wheel).with_reflection()
