"""Reading an image."""

from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import Image, ImageOps


def read_image(
    source: str | Path | BinaryIO, grey: bool = False, alpha: bool = False
) -> np.ndarray:
    """Read an image in any format that Pillow supports, applying its EXIF orientation.

    Images of more than 8 bits are scaled so that their brightest pixel is 255.

    Args:
        source: A path, or a binary file object.
        grey: Return one greyscale channel.
        alpha: Keep the opacity as a fourth channel. Otherwise transparent pixels become white.

    Returns:
        ``(H, W, 3)`` uint8 RGB values; ``(H, W)`` with ``grey``, or ``(H, W, 4)`` with ``alpha``.
    """
    try:
        with Image.open(source) as file:
            image = ImageOps.exif_transpose(file)
    except FileNotFoundError:
        raise ValueError(f"There is no file {source}.") from None
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise ValueError(f"{source} cannot be read as an image ({error}).") from error
    if image.mode.startswith(("I", "F")):  # Image.convert would clip these modes at 255
        levels = np.nan_to_num(np.asarray(image, dtype=np.float32), posinf=0).clip(min=0)
        image = Image.fromarray(np.rint(255 * levels / (levels.max() or 1)).astype(np.uint8))
    if alpha:
        return np.array(image.convert("RGBA"))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.array(image.convert("L" if grey else "RGB"))
