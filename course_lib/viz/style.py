"""The course's style: one colour-blind-safe palette and one lighting model."""

from typing import Any

# Okabe and Ito's colours, the blue lightened to show on dark pages too.
BLUE, ORANGE, GREEN, PINK = "#2a85c7", "#e69f00", "#009e73", "#cc79a7"
RED, SKY, YELLOW, GREY = "#d55e00", "#7cc7f2", "#f0e442", "#b4b9c0"
INK = "#30343b"

# The first seven are safe for every kind of colour blindness; no longer list can be.
PALETTE = (
    BLUE, ORANGE, GREEN, PINK, RED, SKY, YELLOW, "#8a8f98",
    "#6a51b5", "#999933", "#a0345f", "#7fd6b8", "#8c5a2b", "#ffb3a1", "#2d6a6a", "#c3b1f0",
)  # fmt: skip

# Shared by the static image and the WebGL viewer. Directions are in the camera's frame.
LIGHTING: dict[str, Any] = {
    "key": (-0.42, 0.66, 0.62),
    "ambient": 0.42,
    "diffuse": 0.48,
    "headlight": 0.24,
    "depthCue": 0.13,
    "eye": 5.0,  # the camera's distance, in radii of the scene
}

PLOT_STYLE: dict[Any, Any] = {
    "font.size": 10,
    "axes.titlesize": 10.5,
    "axes.titleweight": "bold",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#8a8f98",
    "axes.axisbelow": True,
    "axes.labelcolor": INK,
    "axes.prop_cycle": f"cycler(color={list(PALETTE)})".replace("#", ""),
    "grid.color": "#e6e8eb",
    "text.color": INK,
    "xtick.color": INK,
    "ytick.color": INK,
    "lines.linewidth": 2,
    "legend.frameon": False,
    "legend.fontsize": 9,
    "figure.constrained_layout.use": True,
}
