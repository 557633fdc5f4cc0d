"""A CSV, TSV or xlsx file as rows of text, without comments, empty rows and margins."""

import unicodedata
from pathlib import Path
from typing import NamedTuple

from .delimited import detect_delimiter, read_text, split_rows, strip_cells


class Row(NamedTuple):
    """A one-based row number, and that row's stripped cells up to the last non-empty one."""

    number: int
    cells: list[str]


def read_sheet(path: Path) -> tuple[list[Row], str]:
    """Return the rows, and the delimiter (empty for a workbook)."""
    if path.suffix.lower() == ".xlsx":
        lines, delimiter = _read_workbook(path), ""
    else:
        text = read_text(path)
        lines = split_rows(text, delimiter := detect_delimiter(text))
    rows = [Row(i, [*map(_normalise_cell, line)]) for i, line in enumerate(lines, 1) if line]
    if delimiter != " " and len(rows) > 2 and len(rows[0].cells) == len(rows[1].cells) > 2:
        rows[0].cells[0] = rows[0].cells[0].removeprefix("# ")  # NumPy comments its header out
    first_cells = slice(2 if delimiter == " " else 1)  # spaces split a comment after its "#"
    rows = [row for row in rows if not " ".join(row.cells[first_cells]).startswith(("# ", "sep="))]
    margin = min((next(i for i, cell in enumerate(row.cells) if cell) for row in rows), default=0)
    return [Row(number, cells[margin:]) for number, cells in rows], delimiter


def _normalise_cell(cell: str) -> str:
    """Compose accents and collapse whitespace, so that labels that look alike are equal."""
    return " ".join(unicodedata.normalize("NFC", cell).split())


def _read_workbook(path: Path) -> list[list[str]]:
    """Return the rows of the only worksheet that holds a table."""
    import openpyxl

    tables = {}
    with path.open("rb") as file:
        for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
            rows = [strip_cells("" if v is None else str(v) for v in row) for row in sheet.values]
            if sum(sum(map(bool, row)) > 1 for row in rows) > 1:
                tables[sheet.title] = rows
    if len(tables) > 1:
        raise ValueError(f"it has tables on several sheets ({', '.join(tables)}). Keep only one.")
    return next(iter(tables.values()), [])
