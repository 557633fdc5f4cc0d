"""Reading a distance matrix from a spreadsheet."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from .distance_layouts import MISSING, Entries, parse_entries
from .number_formats import parse_numbers, resolve_decimal
from .point_file import wrap_read_errors
from .sheets import read_sheet
from .similarities import check_not_similarities

MAX_ITEMS = 20_000


class DistanceTable(NamedTuple):
    """A distance matrix with a label for each item.

    Attributes:
        values: ``(N, N)`` symmetric distances with a zero diagonal. NaN is a missing distance.
        labels: The ``N`` items' names.
    """

    values: np.ndarray
    labels: list[str]


class DistancePairs(NamedTuple):
    """The known distances of a table, in memory proportional to their number.

    Attributes:
        labels: The ``N`` items' names.
        pairs: ``(E, 2)`` item indices, with each unordered pair at most once.
        values: ``(E,)`` distances.
    """

    labels: list[str]
    pairs: np.ndarray
    values: np.ndarray

    def to_table(self) -> DistanceTable:
        """Allocate and return the ``(N, N)`` matrix."""
        matrix, (rows, columns) = np.full((len(self.labels),) * 2, np.nan), self.pairs.T
        matrix[rows, columns] = matrix[columns, rows] = self.values
        np.fill_diagonal(matrix, 0)
        return DistanceTable(matrix, self.labels)


def read_distances(
    path: str | Path,
    *,
    symmetrise: bool = False,
    similarities: bool | None = None,
    decimal: str | None = None,
) -> DistanceTable:
    """Read a distance matrix: square, either triangle, or a list of pairs.

    Labels stay text. An empty cell, ``NA`` or ``-`` is a missing distance.

    Args:
        path: A CSV, TSV, TXT or xlsx file with up to 20,000 items.
        symmetrise: Average the two directions of a pair where they differ.
        similarities: ``True`` subtracts the values from the largest one (from at least 1, if the
            diagonal is empty or zero). ``False`` takes them as distances. By default, values
            that look like similarities raise an error.
        decimal: The decimal separator, ``"."`` or ``","``, if the file leaves it ambiguous.

    Returns:
        The ``(N, N)`` distances and the ``N`` labels.

    Raises:
        ValueError: The table is damaged or ambiguous. The message names the cause and the cell.
    """
    return read_distance_pairs(path, symmetrise, similarities, decimal).to_table()


def read_distance_pairs(
    path: str | Path, symmetrise: bool, similarities: bool | None, decimal: str | None
) -> DistancePairs:
    """Read a table as :func:`read_distances` does, without allocating its matrix."""
    with wrap_read_errors(path, (".csv", ".tsv", ".txt", ".xlsx")) as file:
        rows, delimiter = read_sheet(file)
        entries = parse_entries(rows)
        if undecoded := [label for label in entries.labels if "\ufffd" in label]:
            raise ValueError(f"the label {undecoded[0]!r} is not UTF-8. Save it as 'CSV UTF-8'.")
        if len(entries.labels) > MAX_ITEMS:
            raise ValueError(f"it has {len(entries.labels):,} items; the limit is {MAX_ITEMS:,}.")
        values = _remove_zero_triangle(entries, _parse_values(entries, delimiter, decimal))
        values = _to_distances(entries, values, similarities)
        pairs, values = _merge_directions(entries, values, symmetrise)
        if similarities is None:
            heading = " ".join(cell for row in rows[:2] for cell in row.cells[:3])
            check_not_similarities(pairs, values, file.name, heading)
        return DistancePairs(entries.labels, pairs, values)


def _parse_values(entries: Entries, delimiter: str, decimal: str | None) -> np.ndarray:
    cells = ["nan" if cell.lower() in MISSING else cell for cell in entries.cells]
    decimal = resolve_decimal(decimal, cells, entries.row_numbers, delimiter)
    values = parse_numbers(cells, decimal)
    for index in np.flatnonzero(~np.isfinite(values)).tolist():
        if cells[index] != "nan":
            cell = cells[index][:40]
            raise ValueError(f"{entries.describe(index)} holds {cell!r}, not a distance.")
    return values


def _remove_zero_triangle(entries: Entries, values: np.ndarray) -> np.ndarray:
    """Mark as missing a triangle that is entirely zero while the other is not: it is padding."""
    size, side = len(entries.labels), np.sign(entries.pairs[:, 0] - entries.pairs[:, 1])
    for triangle, opposite in ((side > 0, side < 0), (side < 0, side > 0)):
        is_complete = size > 2 and triangle.sum() == size * (size - 1) // 2
        if is_complete and not values[triangle].any() and np.nan_to_num(values[opposite]).any():
            return np.where(triangle, np.nan, values)
    return values


def _to_distances(entries: Entries, values: np.ndarray, similarities: bool | None) -> np.ndarray:
    """Convert any similarities, check the values, and replace the diagonal with NaN."""
    on_diagonal = entries.pairs[:, 0] == entries.pairs[:, 1]
    if np.isnan(values[~on_diagonal]).all():
        raise ValueError("it holds no distance between two different items.")
    if similarities:
        has_diagonal = np.nan_to_num(values[on_diagonal]).any()
        values = np.nanmax(values, initial=-np.inf if has_diagonal else 1) - values
    elif (is_invalid := on_diagonal & (np.abs(values) > 1e-6 * np.nanmax(np.abs(values)))).any():
        raise ValueError(
            f"{entries.describe(is_invalid.argmax())} is {values[is_invalid][0]:g}, but an item is "
            "at distance 0 from itself. For similarities, pass similarities=True (--similarities)."
        )
    if (is_invalid := ~on_diagonal & (values < 0)).any():
        raise ValueError(
            f"{entries.describe(is_invalid.argmax())} is negative: {values[is_invalid][0]:g}. "
            "For correlations, pass similarities=True (--similarities)."
        )
    return np.where(on_diagonal, np.nan, values)


def _merge_directions(
    entries: Entries, values: np.ndarray, symmetrise: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return each unordered pair and the mean of its values, after checking that they agree."""
    size, known = len(entries.labels), np.flatnonzero(~np.isnan(values))
    keys, groups = np.unique(np.sort(entries.pairs[known]) @ [size, 1], return_inverse=True)
    means = np.bincount(groups, values[known]) / np.bincount(groups)
    differs = np.abs(values[known] - means[groups]) > 5e-7 * values[known].max()
    if differs.any() and not symmetrise:
        low, *_, high = sorted(known[groups == groups[differs.argmax()]], key=values.item)
        raise ValueError(
            f"it is not symmetric: {entries.describe(high)} is {values[high]:g}, but "
            f"{entries.describe(low)} is {values[low]:g}. To average such pairs, pass "
            "symmetrise=True (--symmetrise)."
        )
    return np.column_stack(np.divmod(keys, size)), means
