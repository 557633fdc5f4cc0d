"""Multidimensional scaling (MDS) of a labelled distance matrix, and its output files."""

import itertools
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL.PngImagePlugin import PngInfo
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from course_lib import data, embedding, viz
from course_lib.data.io.delimited import escape_formula, write_rows
from course_lib.storage import atomic_write

ITEM_LIMITS = {"classical": 20_000, "stress": 10_000, "sammon": 10_000, "nonmetric": 3000}
# How the files that Map.save wrote start: a CSV header, and a PNG text chunk. Figures from earlier
# versions have no text, and are 8-bit RGB images of 2278 or 1615 by 782 pixels.
_CSV_SIGNATURE = rb'\A(\xef\xbb\xbf)?"?label"?(,"?axis_\d+"?)+\r?\n'
_PNG_SIGNATURE = rb"tEXtSoftware\0course mds|IHDR\0\0(\x08\xe6|\x06\x4f)\0\0\x03\x0e\x08\x02"


class Map(NamedTuple):
    """An MDS embedding of a distance matrix.

    Attributes:
        table: The ``(N, N)`` distances and their labels.
        method: The MDS method's name.
        points: ``(N, dim)`` coordinates.
        stress: The method's own stress; for classical MDS, that of :func:`~embedding.stress_mds`.
        eigenvalues: The spectrum of classical MDS, or ``None`` if distances are missing.
    """

    table: data.DistanceTable
    method: str
    points: np.ndarray
    stress: float
    eigenvalues: np.ndarray | None

    def figure(self, caption: str = "") -> viz.Figure:
        """Plot the embedding, its Shepard diagram and its spectrum.

        Args:
            caption: The text below the figure.

        Returns:
            A figure with one panel for each.
        """
        title = f"{self.method.capitalize()} MDS, stress {self.stress:.3g}"
        panels = [
            viz.map_axes(self.points, self.table.labels, title=title, width=5.6, height=4.6),
            viz.shepard_axes(self.table.values, self.points, title="Shepard diagram"),
        ]
        if self.eigenvalues is not None:
            panels.append(viz.spectrum_axes(self.eigenvalues, title="Spectrum"))
        return viz.plot(*panels, caption=caption, alt="A map, its Shepard diagram and its spectrum")

    def save(self, path: str | Path) -> tuple[Path, Path]:
        """Write the coordinates and the figure, replacing only files that this method wrote.

        Args:
            path: The CSV file. The figure goes to ``STEM.png``, or if another file has that
                name, to ``STEM-2.png`` and so on.

        Returns:
            The paths of the CSV file and the figure.
        """
        path = Path(path)
        if not is_replaceable(path, _CSV_SIGNATURE):
            raise ValueError(f"This would overwrite {path}, which is no MDS output. Change --out.")
        paths = (path.with_name(f"{path.stem}{f'-{n}' * (n > 1)}.png") for n in itertools.count(1))
        figure_path = next(each for each in paths if is_replaceable(each, _PNG_SIGNATURE))
        header = ["label", *(f"axis_{axis + 1}" for axis in range(self.points.shape[1]))]
        rows = zip(map(escape_formula, self.table.labels), *self.points.T.tolist(), strict=True)
        write_rows(path, [header, *rows])
        metadata = PngInfo()
        metadata.add_text("Software", "course mds")
        with atomic_write(figure_path) as temporary_path:
            self.figure().picture().save(temporary_path, pnginfo=metadata)
        return path, figure_path


def is_replaceable(path: Path, signature: bytes) -> bool:
    if not path.is_file():
        return not path.exists()
    with path.open("rb") as file:
        start = file.read(1 << 18)
    return not start or bool(re.search(signature, start))


def select_method(method: str | None, item_count: int, is_complete: bool) -> str:
    """Return ``method`` or its default, after checking ``item_count`` against its limit."""
    method = method or ("classical" if is_complete else "stress")
    if method not in ITEM_LIMITS:
        raise ValueError(f"method must be one of {', '.join(ITEM_LIMITS)}, got {method!r}.")
    # Only the iterative methods accept missing distances, so their limit applies.
    limit = ITEM_LIMITS["stress" if method == "classical" and not is_complete else method]
    if item_count > limit:
        raise ValueError(f"The table has {item_count:,} items, and the limit is {limit:,}.")
    return method


def make_map(table: data.DistanceTable, method: str | None = None, dim: int = 2) -> Map:
    """Embed a distance matrix by multidimensional scaling.

    Args:
        table: ``(N, N)`` distances and their labels. NaN is a missing distance.
        method: ``"classical"``, ``"stress"``, ``"sammon"`` or ``"nonmetric"``. The default is
            classical, or stress if distances are missing.
        dim: The number of coordinates.

    Returns:
        The ``(N, dim)`` points and their stress.
    """
    distances, labels = table
    is_complete = not np.isnan(distances.max())
    method = select_method(method, len(labels), is_complete)
    if method == "classical" and not is_complete:
        first, second = divmod(distances.argmax(), len(labels))  # argmax returns the first NaN
        raise ValueError(
            f"Classical MDS needs every distance, and {labels[first]} to {labels[second]} is "
            "missing. Use the stress method."
        )
    if not is_complete and (components := connected_components(csr_array(distances >= 0))[1]).any():
        raise ValueError(
            f"No path of known distances connects {labels[0]} to {labels[components.argmax()]}. "
            "Add a distance between them."
        )
    if method == "classical":
        points = embedding.classical_mds(distances, dim).points
        errors = embedding.distance_table(points) - distances
        stress = float(np.linalg.norm(errors) / (np.linalg.norm(distances) or 1))
    else:
        solvers = {"sammon": embedding.sammon, "nonmetric": embedding.nonmetric_mds}
        points, stress, _ = solvers.get(method, embedding.stress_mds)(distances, dim)
    eigenvalues = embedding.classical_mds(distances, 1).eigenvalues if is_complete else None
    return Map(table, method, points, stress, eigenvalues)
