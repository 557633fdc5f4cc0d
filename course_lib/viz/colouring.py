"""From labels and values to colours, with one legend for all the panels of a figure."""

from collections.abc import Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import to_hex, to_rgb

from course_lib.geometry._arrays import as_numpy

from .layers import Array, Layer
from .style import GREY, PALETTE

MAX_LEGEND = 40


def to_rgb_bytes(color: str) -> np.ndarray:
    return np.round(255 * np.array(to_rgb(color))).astype(np.uint8)


def apply_colormap(fractions: np.ndarray) -> np.ndarray:
    """Viridis without its darkest end, which would vanish on a dark page."""
    return colormaps["viridis"](0.1 + 0.9 * fractions, bytes=True)[..., :3]


class Colouring:
    """The colour of every label and value that occurs in ``layers``."""

    def __init__(
        self, layers: Sequence[Layer], names: Sequence[str] | None, value_name: str
    ) -> None:
        self.value_name = value_name
        per_layer = [
            np.unique(as_numpy(layer.labels)) for layer in layers if layer.labels is not None
        ]
        labels = list(dict.fromkeys(label for unique in per_layer for label in unique.tolist()))
        if not any(isinstance(label, str) for label in labels):
            labels.sort()
        # With a short list of names, a label keeps its colour even in figures that lack others.
        fixed = names is not None and len(names) <= len(PALETTE)
        self.colors: dict[object, np.ndarray] = {}
        self.legend: list[tuple[str, str]] = []
        for index, label in enumerate(labels):
            name = str(label)
            if names is not None and not isinstance(label, str):
                if not 0 <= label < len(names):
                    raise ValueError(f"Label {label} has no name: there are {len(names)} names.")
                name, index = names[int(label)], int(label) if fixed else index
            many = len(labels) > len(PALETTE)
            color = to_hex(colormaps["turbo"](index * 0.618 % 1)) if many else PALETTE[index]
            self.colors[label] = to_rgb_bytes(color)
            self.legend.append((name, color))
        if len(labels) > MAX_LEGEND:
            self.legend[MAX_LEGEND:] = [(f"and {len(labels) - MAX_LEGEND:,} more", "#00000000")]

        values = [as_numpy(layer.values).ravel() for layer in layers if layer.values is not None]
        finite = np.concatenate([np.empty(0), *(v[np.isfinite(v)] for v in values)])
        self.limits = (finite.min(), finite.max()) if len(finite) else None

    def format_limits(self) -> tuple[str, str]:
        """The two ends of the colour bar, with enough digits to tell them apart."""
        assert self.limits is not None
        low, high = self.limits
        decimals = max(0, 1 - int(np.floor(np.log10(high - low)))) if high > low else 2
        return f"{low:z,.{decimals}f}", f"{high:z,.{decimals}f}"

    def get_colors(self, layer: Layer, default: str) -> np.ndarray:
        """``(3,)`` bytes for a layer of one colour, and otherwise ``(count, 3)``."""
        if sum(option is not None for option in (layer.color, layer.labels, layer.values)) > 1:
            raise ValueError("Give one of color, labels and values, not several.")
        if layer.labels is not None:
            labels = as_numpy(layer.labels)
            unique, inverse = np.unique(labels, return_inverse=True)
            if unique.dtype.kind == "f" and np.isnan(unique).any():
                raise ValueError("labels holds NaN. For measurements, use values= instead.")
            palette = np.array([self.colors[label] for label in unique.tolist()]).reshape(-1, 3)
            return palette[inverse.reshape(labels.shape)]
        if layer.values is not None:
            values = as_numpy(layer.values).astype(float)
            low, high = self.limits or (0, 0)
            colors = apply_colormap((values - low) / ((high - low) or 1))
            colors[~np.isfinite(values)] = to_rgb_bytes(GREY)
            return colors
        if layer.color is None or isinstance(layer.color, str):
            return to_rgb_bytes(layer.color or default)
        return _as_bytes(layer.color)


def _as_bytes(colors: Array) -> np.ndarray:
    array = as_numpy(colors)
    max_value = 1 if array.dtype.kind == "f" else 255
    if array.shape[-1:] != (3,) or not ((array >= 0) & (array <= max_value)).all():
        raise ValueError(
            "color must be a name, or (N, 3) RGB values: floats from 0 to 1 or integers from "
            "0 to 255. To colour by a number or a class, use values= or labels=."
        )
    return np.round(array * (255 / max_value)).astype(np.uint8)
