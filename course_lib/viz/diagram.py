"""Architecture diagrams: tensors as rectangles, operations as labelled arrows."""

from dataclasses import dataclass

from matplotlib.colors import to_rgba
from matplotlib.patches import Rectangle

from .plots import axes
from .style import BLUE, INK


@dataclass(frozen=True)
class Block:
    """Where a tensor was drawn: its centre and size, in inches."""

    x: float
    y: float
    width: float
    height: float

    def get_anchor(self, x: float, y: float) -> tuple[float, float]:
        """The middle of the side that faces a point."""
        if abs(x - self.x) > abs(y - self.y):
            return self.x + (self.width if x > self.x else -self.width) / 2, self.y
        return self.x, self.y + (self.height if y > self.y else -self.height) / 2


class Diagram:
    """An architecture diagram. Coordinates are in inches. Pass its ``axes`` to :func:`plot`.

    Args:
        width: In inches.
        height: In inches.
    """

    def __init__(self, width: float = 7.9, height: float = 2.4) -> None:
        self.axes = axes(width, height, xlim=(0, width), ylim=(0, height))
        self.axes.set_axis_off()

    def tensor(
        self,
        x: float,
        y: float,
        width: float,
        rows: int = 6,
        *,
        above: str = "",
        below: str = "",
        color: str = BLUE,
    ) -> Block:
        """Draw a tensor as a stack of rows.

        Args:
            x: The horizontal coordinate of its centre.
            y: The vertical coordinate of its centre.
            width: Its width, which suggests the number of channels.
            rows: Several for a feature per point, one for a global feature.
            above: A label above it.
            below: A label below it.
            color: Its colour.

        Returns:
            Its rectangle, for :meth:`arrow`.
        """
        block = Block(x, y, width, 0.17 * rows)
        for row in range(rows):
            corner = (x - width / 2, y - block.height / 2 + 0.17 * row)
            fill = to_rgba(color, 0.3)
            self.axes.add_patch(Rectangle(corner, width, 0.17, facecolor=fill, edgecolor=color))
        self.text(x, y + block.height / 2 + 0.06, above, va="bottom")
        self.text(x, y - block.height / 2 - 0.08, below, va="top")
        return block

    def operation(
        self, x: float, y: float, label: str, width: float = 0.7, color: str = INK
    ) -> Block:
        """Draw a labelled box, for an operation with several inputs or a subnetwork.

        Args:
            x: The horizontal coordinate of its centre.
            y: The vertical coordinate of its centre.
            label: Its text, of one or more lines.
            width: Its width.
            color: Its colour.

        Returns:
            Its rectangle, for :meth:`arrow`.
        """
        height = 0.14 + 0.17 * len(label.splitlines())
        corner, fill = (x - width / 2, y - height / 2), to_rgba(color, 0.1)
        self.axes.add_patch(Rectangle(corner, width, height, facecolor=fill, edgecolor=color))
        self.text(x, y, label, va="center")
        return Block(x, y, width, height)

    def arrow(
        self, start: Block, end: Block, label: str = "", via: tuple[tuple[float, float], ...] = ()
    ) -> None:
        """Draw an arrow between two blocks.

        Args:
            start: The block that it leaves.
            end: The block that it points at.
            label: Text above its middle.
            via: The ``(x, y)`` points at which it bends.
        """
        first, last = via[0] if via else (end.x, end.y), via[-1] if via else (start.x, start.y)
        path = [start.get_anchor(*first), *via, end.get_anchor(*last)]
        self.axes.plot(*zip(*path[:-1], strict=True), color=INK, linewidth=1.1)
        head = {"arrowstyle": "-|>", "color": INK, "linewidth": 1.1, "shrinkA": 0, "shrinkB": 1}
        self.axes.annotate("", path[-1], path[-2], arrowprops=head)
        (x0, y0), (x1, y1) = path[len(path) // 2 - 1 : len(path) // 2 + 1]
        self.text((x0 + x1) / 2, (y0 + y1) / 2 + 0.06, label, va="bottom")

    def text(self, x: float, y: float, words: str, va: str = "center") -> None:
        """Write horizontally centred text.

        Args:
            x: Its horizontal coordinate.
            y: Its vertical coordinate.
            words: The text.
            va: Matplotlib's vertical alignment.
        """
        self.axes.text(x, y, words, ha="center", va=va, size=9.5, color=INK)
