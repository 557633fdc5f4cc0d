"""Vessels and a guitar, in metres, standing on z = 0."""

import numpy as np
from numpy.random import Generator

from .furniture import Parts
from .solids import (
    SQUARE,
    Solid,
    loft_section,
    make_ball,
    make_block,
    make_lathe,
    make_tube,
    sample_bezier,
)


def make_vessel(profile: np.ndarray, wall: float) -> Solid:
    """An open vessel from its ``(radius, height)`` profile: up the outside, down the inside."""
    inside = np.maximum(profile[::-1] - (wall, 0), (0.001, wall))
    return make_lathe(*np.concatenate([profile, inside]).T)


def make_handle(profile: np.ndarray, low: int, high: int, reach: float, radius: float) -> Solid:
    """A loop on the +x side, between two points of a profile."""
    (x0, z0), (x1, z1) = profile[low], profile[high]
    out, lift = max(x0, x1) + reach, 0.2 * (z1 - z0)
    return make_tube(
        sample_bezier((x0, 0, z0), (out, 0, z0), (out, 0, z1 + lift), (x1, 0, z1), count=12), radius
    )


def make_mug(rng: Generator) -> Parts:
    radius, height = rng.uniform((0.034, 0.07), (0.052, 0.14))
    foot, belly = radius * rng.uniform((0.6, 0.9), (1.05, 1.3))
    profile = sample_bezier((foot, 0), (belly, 0.35 * height), (radius, height))
    yield "body", [make_vessel(profile, 0.004)]
    reach, thickness = rng.uniform((0.028, 0.004), (0.05, 0.007))
    yield "handle", [make_handle(profile, int(rng.integers(2, 5)), 8, reach, thickness)]


def make_vase(rng: Generator) -> Parts:
    height, foot, belly, neck = rng.uniform((0.16, 0.03, 0.06, 0.018), (0.36, 0.06, 0.15, 0.055))
    shoulder, widest = height * rng.uniform((0.6, 0.15), (0.85, 0.6))
    body = sample_bezier((foot, 0), (belly, 0.5 * widest), (belly, widest), (neck, shoulder))
    throat = sample_bezier(
        (neck, shoulder),
        (0.8 * neck, (shoulder + height) / 2),
        (neck * rng.uniform(1, 1.9), height),
        count=6,
    )
    yield "body", [make_vessel(body, 0.004)]
    # An open-ended wall: out along the profile and back just inside it, with no floor between.
    wall = np.concatenate([throat, throat[::-1] - (0.004, 0), throat[:1]])
    yield "neck", [make_lathe(*wall.T)._replace(capped=False)]
    if rng.random() < 0.25:
        ear = make_handle(np.stack([body[6], throat[3]]), 0, 1, 0.025, 0.005)
        yield "handle", ear.with_reflection()


def make_bottle(rng: Generator) -> Parts:
    height, radius, neck = rng.uniform((0.16, 0.028, 0.011), (0.33, 0.055, 0.02))
    shoulder = height * rng.uniform(0.45, 0.72)
    collar = min(shoulder + height * rng.uniform(0.08, 0.3), 0.88 * height)
    side = sample_bezier(
        (radius, 0), (radius * rng.uniform(0.75, 1.25), shoulder / 2), (radius, shoulder), count=6
    )
    middle = (shoulder + collar) / 2
    slope = sample_bezier(
        (radius, shoulder), (radius, middle), (neck, middle), (neck, collar), count=7
    )
    flatten = float(rng.choice([1, 1, rng.uniform(0.55, 0.8)]))
    yield "body", [make_lathe(*np.concatenate([side, slope[1:]]).T).scale(y=flatten)]
    yield "neck", [make_lathe([neck, neck], [collar, 0.94 * height]).scale(y=flatten)]
    yield "cap", [make_lathe([1.2 * neck] * 2, [0.94 * height, height])]


def make_teapot(rng: Generator) -> Parts:
    height, belly, foot, rim = rng.uniform((0.09, 0.075, 0.04, 0.03), (0.2, 0.115, 0.07, 0.048))
    profile = sample_bezier(
        (foot, 0),
        (belly, 0.15 * height),
        (belly * rng.uniform(0.7, 1), 0.8 * height),
        (rim, height),
    )
    yield "body", [make_lathe(*profile.T)]
    dome = rng.uniform(0.006, 0.022)
    lid = make_lathe([rim, 0.7 * rim, 0.15 * rim], [height, height + 0.7 * dome, height + dome])
    yield "lid", [lid, make_ball(0.01).translate(z=height + dome + 0.007)]
    (root, low), tip = profile[3], profile[:, 0].max() + rng.uniform(0.03, 0.07)
    path = sample_bezier(
        (0.01 - root, 0, low), (-tip, 0, low), (0.025 - tip, 0, 0.85 * height), (-tip, 0, height)
    )
    yield "spout", [make_tube(path, np.linspace(0.018, 0.007, len(path)), sides=10)]
    if rng.random() < 0.7:
        yield "handle", [make_handle(profile, 3, 7, rng.uniform(0.045, 0.075), 0.007)]
    else:
        (x, z), top = profile[8], height + rng.uniform(0.08, 0.13)
        arch = sample_bezier((x, 0, z), (1.3 * x, 0, top), (-1.3 * x, 0, top), (-x, 0, z), count=14)
        yield "handle", [make_tube(arch, 0.005)]


def make_guitar(rng: Generator) -> Parts:
    length, hips, thick, neck = rng.uniform((0.38, 0.15, 0.04, 0.33), (0.52, 0.21, 0.12, 0.55))
    chest, waist = hips * rng.uniform((0.7, 0.15), (0.9, 0.35))
    t = (1 - np.cos(np.linspace(0.12, np.pi - 0.12, 18))) / 2
    half_width = (1 - np.abs(2 * t - 1) ** 2.6) ** 0.45 * (hips + (chest - hips) * t)
    half_width -= waist * np.exp(-(((t - 0.6) / 0.13) ** 2))
    sizes = np.column_stack([half_width, np.full(len(t), thick / 2)])
    face, top = -thick / 2, length + neck
    yield (
        "body",
        [
            loft_section(SQUARE, sizes, length * t),
            make_block(0.13, 0.016, 0.22 * length, 0.27 * length).translate(y=face),
        ],
    )
    yield (
        "neck",
        [
            loft_section(SQUARE, [(0.03, 0.012), (0.022, 0.01)], [0.7 * length, top]).translate(
                y=face
            )
        ],
    )
    head = rng.uniform(0.11, 0.17)
    yield (
        "head",
        [
            loft_section(SQUARE, [(0.028, 0.008), (0.04, 0.008)], [top, top + head]).translate(
                y=face
            )
        ],
    )
    pegs = top + head * np.array([0.25, 0.5, 0.75])
    yield "head", [make_tube([(-0.055, face, z), (0.055, face, z)], 0.006, 6) for z in pegs]
