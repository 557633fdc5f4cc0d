"""The layouts of a distance table: square, triangular, or a list of pairs."""

import re
from itertools import combinations
from typing import NamedTuple

import numpy as np

from .number_formats import NUMBER, parse_numbers
from .sheets import Row

MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "-", "–", "—", "?"}


class Entries(NamedTuple):
    """The items' labels, and the item pair, text and row number of each cell with a distance."""

    labels: list[str]
    pairs: np.ndarray
    cells: list[str]
    row_numbers: list[int]

    def describe(self, index: int) -> str:
        """Return the location of cell ``index``, for an error message."""
        first, second = (self.labels[item] for item in self.pairs[index])
        return f"row {self.row_numbers[index]} ({first} to {second})"


def parse_entries(rows: list[Row]) -> Entries:
    """Identify the layout of ``rows``, and return the cells that hold distances."""
    rows = _remove_titles(rows)
    if len(rows) < 2:
        raise ValueError("it has no table: that needs at least two rows of distances.")
    rows = _select_pair_columns(_select_matrix_columns(rows))
    return _parse_pairs(rows) if _is_pair_list(rows) else _parse_square(_add_diagonal(rows))


def _is_text(cell: str) -> bool:
    return cell.lower() not in MISSING and not NUMBER.fullmatch(cell)


def _is_title(row: Row) -> bool:
    return len(row.cells) == 1 and _is_text(row.cells[0])


def _is_default_index(cells: list[str]) -> bool:
    """Return whether ``cells`` count up from 0 or 1, as pandas and R number rows and columns."""
    return any(cells == [str(i + start) for i in range(len(cells))] for start in (0, 1))


def _ends_in_zero(row: Row) -> bool:
    return bool(re.fullmatch(r"0([.,]0*)?", row.cells[-1]))


def _remove_titles(rows: list[Row]) -> list[Row]:
    """Remove the text above and below the table, but not a triangle's row with only a label."""
    for start, (_, cells) in enumerate(rows[:10]):  # anything above the column labels is a title
        below = [row.cells[0] for row in rows[start + 1 :][: len(cells)]]
        if len(cells) > 2 and cells[1:] in (below[: len(cells) - 1], below[1:]):
            rows = rows[start:] if _is_text(cells[-1]) else rows
            break
    if len(rows) > 1 and rows[0].cells == [str(len(rows) - 1)] and _is_text(rows[1].cells[0]):
        rows = rows[1:]  # PHYLIP starts with the item count
    while len(rows) > 1 and _is_title(rows[0]):
        widths = [len(row.cells) for row in (*rows[:3], rows[-1])]
        if widths == [1, 2, 3, len(rows)] and not _ends_in_zero(rows[1]):
            break  # the first label of a lower triangle
        rows = rows[1:]
    while len(rows) > 1 and _is_title(rows[-1]) and rows[-1].cells[0] not in rows[0].cells:
        if len(rows[-2].cells) == len(rows[0].cells) and rows[-2].cells[-2:-1] == [""]:
            break  # the last label of an upper triangle
        rows = rows[:-1]
    return rows


def _add_diagonal(rows: list[Row]) -> list[Row]:
    """Append the zero diagonal to an unlabelled lower triangle that lacks one."""
    if any(len(row.cells) != i for i, row in enumerate(rows, 1)) or any(map(_ends_in_zero, rows)):
        return rows
    if _is_default_index([row.cells[0] for row in rows]):
        raise ValueError("its first column may hold labels or distances. Put 0 on the diagonal.")
    values = [parse_numbers(row.cells, ",") for row in rows]
    # A diagonal of similarities holds the maximum of each row.
    if _is_text(rows[-1].cells[0]) or all(row[-1] == np.fmax.reduce(row) for row in values):
        return rows
    return [Row(0, ["0"]), *(Row(row.number, [*row.cells, "0"]) for row in rows)]


def _select_matrix_columns(rows: list[Row]) -> list[Row]:
    """Move a labelled matrix's row labels to the left, and drop its columns of notes."""
    header, body = rows[0].cells, rows[1:]
    if len(body) < 3 or len(header) < len(body):
        return rows

    def get_column(index: int) -> list[str]:
        return ["".join(row.cells[index : index + 1]) for row in body]

    for index in (i for i, cell in enumerate(body[0].cells) if _is_text(cell) and cell in header):
        labels = set(get_column(index))
        items = [i for i, name in enumerate(header) if name in labels]
        others = (cell for i in {*range(len(header))} - {index, *items} for cell in get_column(i))
        is_complete = len(labels) == len(items) == len(body) and index not in items
        indices = [index, *items]
        is_reordered = indices != [*range(len(header))]
        if is_complete and is_reordered and not any(map(NUMBER.match, others)):
            return [Row(n, ["".join(cells[i : i + 1]) for i in indices]) for n, cells in rows]
    return rows


def _select_pair_columns(rows: list[Row]) -> list[Row]:
    """Reduce a list of pairs with reordered or extra columns to: name, name, distance."""
    width = len(rows[0].cells)
    if not 3 <= width <= 12 or len(rows) < 3:
        return rows
    columns = [[c for row in rows[1:] for c in row.cells[i : i + 1] if c] for i in range(width)]
    textual = [i for i, cells in enumerate(columns) if 2 * sum(map(_is_text, cells)) > len(cells)]
    numeric = [i for i, cells in enumerate(columns) if cells and i not in textual]
    if len(numeric) == 2 and numeric[0] == 0 and _is_default_index(columns[0]):
        numeric = numeric[1:]
    if len(textual) < 2 or len(numeric) != 1:
        return rows
    names = max(combinations(textual, 2), key=lambda p: len({*columns[p[0]]} & {*columns[p[1]]}))
    indices = [*names, *numeric]
    return [Row(row.number, ["".join(row.cells[i : i + 1]) for i in indices]) for row in rows]


def _is_pair_list(rows: list[Row]) -> bool:
    """Return whether three columns are a list of pairs, and not a matrix of two or three items."""
    widths = {len(row.cells) for row in rows}
    if max(widths) != 3 or rows[0].cells[0] == "":
        return False
    has_names = any(_is_text(cell) for row in rows[1:] for cell in row.cells[1:2])
    has_no_diagonal = len(rows) > 2 and widths == {3} and not any(map(_ends_in_zero, rows))
    return has_names or len(rows) > 4 or has_no_diagonal


def _parse_pairs(rows: list[Row]) -> Entries:
    top, distance = rows[0].cells[:2], "".join(rows[0].cells[2:])
    # pandas names an unnamed column 0. The other two names then occur in no other row.
    is_unnamed = distance == "0" and not any({*top} & {*row.cells[:2]} for row in rows[1:])
    rows = rows[1:] if _is_text(distance) or is_unnamed else rows
    for number, cells in rows:
        if len(cells) < 2 or not all(cells[:2]):
            raise ValueError(f"row {number} must name two items and their distance.")
    names = [name for row in rows for name in row.cells[:2]]
    keys: dict[str, int] = {}
    items = np.array([keys.setdefault(name.casefold(), len(keys)) for name in names])
    labels = [names[index] for index in np.unique(items, return_index=True)[1]]  # first spellings
    cells = ["".join(row.cells[2:]) for row in rows]
    return Entries(labels, items.reshape(-1, 2), cells, [row.number for row in rows])


def _detect_labels(rows: list[Row]) -> tuple[bool, bool]:
    """Return whether a square table has column labels, and whether it has row labels."""
    top, side = rows[0].cells, [row.cells[0] for row in rows[1:]]
    if len(top) > 2 and sorted(top[1:]) == sorted(side) and not NUMBER.fullmatch(top[0]):
        # The first row of an unlabelled symmetric matrix also equals its first column.
        diagonal = ("".join(row.cells[i : i + 1]) for i, row in enumerate(rows))
        if any(map(_is_text, top)) or any(cell.lower() not in MISSING for cell in diagonal):
            return True, True
        if all(cell.isdecimal() for cell in side) and len({*side}) == len(side):
            raise ValueError("its first row may hold labels or distances. Put 0 on the diagonal.")
        return False, False
    if len(top) == len(side) > 1 and _is_default_index(top):
        return True, top == side and len(rows[1].cells) > len(top)
    has_header = len(top) > 1 and 2 * sum(map(_is_text, top[1:])) >= len(top[1:])
    if top[0] == "" and (has_header or (len(top) > 2 and top[2:] == side[:-1])):
        return True, True
    body = rows[has_header:]
    return has_header, 2 * sum(_is_text(row.cells[0]) for row in body) >= len(body)


def _parse_square(rows: list[Row]) -> Entries:
    has_header, has_labels = _detect_labels(rows)
    top, body = rows[0].cells, rows[has_header:]
    columns = names = [row.cells[0] if has_labels else str(i) for i, row in enumerate(body, 1)]
    counts = [len(row.cells) - has_labels for row in body]
    if has_header:
        is_longer = len(top) > max(*counts, len(body))
        has_corner = top[0] == "" or is_longer or (top[0] not in names and top[1:] != names[:-1])
        columns = top[1:] if has_labels and has_corner else top
        names = names if has_labels else columns
    size, width = len(columns), max(counts)
    if width > size or len(body) != size or (not has_header and width < size - 1):
        raise ValueError(
            f"it is not square: it has {len(body)} rows, {size} column labels, and {width} values "
            f"in row {body[counts.index(width)].number}. Keep one header row, labels on the left, "
            "and no totals or notes."
        )
    labels, column_items = _align_labels(names, columns)
    if size > 2 and counts[0] >= size - 1 and (np.diff(counts) < 0).all():
        raise ValueError(
            "its rows get shorter but all start at the left. Pad each on the left with NA."
        )
    row_items = np.repeat(np.arange(size) + labels.index(names[0]), counts)
    pairs = np.column_stack([row_items, np.concatenate([column_items[:n] for n in counts])])
    cells = [cell for row in body for cell in row.cells[has_labels:]]
    return Entries(labels, pairs, cells, np.repeat([row.number for row in body], counts).tolist())


def _align_labels(names: list[str], columns: list[str]) -> tuple[list[str], np.ndarray]:
    """Return all the labels, and the index of each column among them."""
    if [name.casefold() for name in names] == [name.casefold() for name in columns]:
        return names, np.arange(len(names))
    if names[:-1] == columns[1:] and columns[0] not in names:  # a lower triangle, as R prints it
        return [columns[0], *names], np.arange(len(names))
    if names[1:] == columns[:-1] and columns[-1] not in names:  # its transpose
        return [*names, columns[-1]], np.arange(len(names)) + 1
    for name in columns:
        if names.count(name) != 1 or columns.count(name) != 1:
            raise ValueError(f"the column {name!r} needs exactly one row of that name.")
    return names, np.array([names.index(name) for name in columns])
