"""All the panels of a 3D figure in one image, with their titles and legend."""

from collections.abc import Sequence
from pathlib import Path

import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from .colouring import Colouring, apply_colormap
from .style import INK

LINE_HEIGHT = 24


def load_font(size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(Path(matplotlib.get_data_path()) / "fonts/ttf/DejaVuSans.ttf", size)


def compose_panels(
    stills: Sequence[Image.Image],
    titles: Sequence[str],
    columns: int,
    colouring: Colouring,
    note: str,
) -> Image.Image:
    font = load_font(14)
    width, height = stills[0].size
    cell = height + (LINE_HEIGHT if any(titles) else 0)
    top = cell * -(-len(stills) // columns) + 4
    canvas = Image.new(
        "RGB", (width * columns, top + LINE_HEIGHT * (len(colouring.legend) + 3)), "white"
    )
    draw = ImageDraw.Draw(canvas)
    for index, (still, title) in enumerate(zip(stills, titles, strict=True)):
        left, upper = index % columns * width, index // columns * cell
        canvas.paste(still, (left, upper + cell - height), still)
        draw.text((left + width / 2, upper + 4), title, INK, font, anchor="ma")

    x = 8.0
    for name, color in colouring.legend:
        length = 34 + font.getlength(name)
        if x + length > canvas.width:
            x, top = 8, top + LINE_HEIGHT
        draw.ellipse((x, top + 2, x + 13, top + 15), color[:7])
        draw.text((x + 18, top), name, INK, font)
        x += length
    top += LINE_HEIGHT * bool(colouring.legend)
    if colouring.limits:
        low, high = colouring.format_limits()
        before = f"{colouring.value_name}  {low} "
        end = 8 + int(font.getlength(before))
        draw.text((8, top), before, INK, font)
        canvas.paste(
            Image.fromarray(apply_colormap(np.tile(np.linspace(0, 1, 120), (13, 1)))),
            (end, top + 2),
        )
        draw.text((end + 125, top), high, INK, font)
        top += LINE_HEIGHT
    draw.text((8, top), note, INK, font)
    return canvas.crop((0, 0, canvas.width, top + LINE_HEIGHT * bool(note)))
