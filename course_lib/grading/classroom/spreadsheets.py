"""CSV files that an instructor edits or exports, read and written cell for cell."""

import re
import unicodedata
from collections.abc import Collection
from pathlib import Path

from course_lib.data.io.delimited import read_rows, write_rows

from .names import fold_case


class Sheet:
    """A CSV file with a header, which may be below title rows.

    Args:
        path: The file to read.
        key_headings: The header is the first row with one of these.

    Attributes:
        rows: Every row of the file. Those from the header on are padded to its width.
        header: The header's cells, as the file has them.
        header_index: The header's index in ``rows``.
        keys: The header's cells, after :func:`normalize_heading`.
    """

    def __init__(self, path: Path, key_headings: Collection[str]) -> None:
        self.rows, self.delimiter = read_rows(path)
        is_header = [any(normalize_heading(c) in key_headings for c in row) for row in self.rows]
        if not any(is_header):
            raise ValueError(f"{path} has no column headed 'name', or an equivalent in English.")
        self.header_index = is_header.index(True)
        self.header = header = self.rows[self.header_index]
        self.keys = list(map(normalize_heading, header))
        for index, row in self.get_body_rows().items():
            if "".join(row[len(header) :]).strip():
                raise ValueError(
                    f"Row {index + 1} of {path} is longer than the header. "
                    f"Put quotation marks around any cell that contains {self.delimiter!r}."
                )
            row[:] = (row + [""] * len(header))[: len(header)]

    def get_body_rows(self) -> dict[int, list[str]]:
        """Return the rows below the header that are not blank, by their index in ``rows``."""
        rows = enumerate(self.rows)
        return {i: row for i, row in rows if i > self.header_index and "".join(row).strip()}

    def add_column(self, heading: str) -> None:
        """Append an empty column."""
        self.header.append(heading)
        self.keys.append(normalize_heading(heading))
        for row in self.get_body_rows().values():
            row.append("")

    def write(self, path: Path) -> None:
        """Write the rows to ``path`` with the delimiter that was read."""
        write_rows(path, self.rows, self.delimiter)


def normalize_heading(heading: str) -> str:
    """Return one key for ``Last name`` and ``last_name``, or for ``Question 1`` and ``Q1``."""
    key = re.sub(r"[ _-]", "", fold_case(heading))
    return re.sub(r"^q(?=\d+$)", "question", key)


def parse_number(cell: str) -> float | None:
    """Return the value of a cell with a decimal point or comma, or None if it is not finite."""
    try:
        value = float(unicodedata.normalize("NFKC", cell).replace(",", ".").replace("−", "-"))
    except ValueError:
        return None
    return value if abs(value) < 1e9 else None
