"""Matches drawn across two photographs, and cameras drawn in 3D."""

from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from course_lib.geometry import Camera
from course_lib.geometry._arrays import as_numpy

from .layers import Array, Edges
from .sheet import load_font
from .style import INK, RED, SKY, YELLOW

_OVERSAMPLE, _GAP = 2, 12


def match_picture(
    images: tuple[Array, Array],
    starts: Array,
    ends: Array,
    correct: Array | None = None,
    *,
    title: str = "",
    width: int = 1000,
    most_lines: int = 120,
) -> Image.Image:
    """Draw two images side by side, with lines between their matched keypoints.

    Args:
        images: Two ``(H, W)`` or ``(H, W, 3)`` images of bytes.
        starts: ``(K, 2)`` pixels in the first.
        ends: The ``(K, 2)`` corresponding pixels in the second.
        correct: A ``(K,)`` mask. With it, inliers are blue and outliers red.
        title: Text above the images.
        width: The result's width, in pixels.
        most_lines: The maximum number of lines. Every match gets its two dots.

    Returns:
        An image, to pass to :func:`plot` or to ``save``.
    """
    greys = [Image.fromarray(as_numpy(image)).convert("L") for image in images]
    aspects = [min(max(grey.width / grey.height, 0.5), 3) for grey in greys]
    height = _OVERSAMPLE * (width - _GAP) / sum(aspects)
    top = _OVERSAMPLE * 32 * bool(title)
    canvas = Image.new("RGB", (_OVERSAMPLE * width, round(top + height)), "white")
    positions, left = [], 0.0
    for grey, aspect, pixels in zip(greys, aspects, (starts, ends), strict=True):
        scale = height * min(aspect / grey.width, 1 / grey.height)
        size = np.maximum(np.rint(scale * np.array(grey.size)), 1).astype(int).tolist()
        # Darkened, so that the lines stand out on every part of it.
        canvas.paste(grey.point(lambda level: 0.8 * level).resize(size), (round(left), top))
        positions.append((as_numpy(pixels).reshape(-1, 2) + 0.5) * scale + (left, top))
        left += aspect * height + _OVERSAMPLE * _GAP

    count = len(positions[0])
    colors = np.full(count, YELLOW) if correct is None else np.where(as_numpy(correct), SKY, RED)
    draw = ImageDraw.Draw(canvas)
    for k in np.unique(np.linspace(0, count - 1, min(count, most_lines)).astype(int)):
        draw.line([*positions[0][k], *positions[1][k]], str(colors[k]), _OVERSAMPLE)
    for side in positions:
        for position, color in zip(side.tolist(), colors.tolist(), strict=True):
            draw.circle(position, 2.2 * _OVERSAMPLE, color)
    draw.text((canvas.width / 2, 6), title, INK, load_font(19 * _OVERSAMPLE), anchor="ma")
    return canvas.reduce(_OVERSAMPLE)


def frustum(camera: Camera, length: float = 0.3, **style: Any) -> Edges:
    """Make a layer that shows a camera as a pyramid, with a peak that marks its top.

    Args:
        camera: The camera, whose centre is the pyramid's apex.
        length: The pyramid's depth.
        style: The keyword arguments of :class:`Layer`, such as ``color``.

    Returns:
        The pyramid's edges.
    """
    (focal, _, x), (_, _, y), _ = camera.intrinsics
    outline = np.array([[-x, -y], [x, -y], [x, y], [-x, y], [0, -1.4 * y]]) / focal
    corners = length * np.column_stack([outline, np.ones(5)]) @ camera.rotation + camera.centre
    sides = [(5, 0), (5, 1), (5, 2), (5, 3), (0, 1), (1, 2), (2, 3), (3, 0), (0, 4), (4, 1)]
    return Edges(np.vstack([corners, camera.centre]), np.array(sides), **style)
