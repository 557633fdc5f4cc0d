"""The cells of a notebook, or of a script in the percent format, as plain text."""

import json
import re
from itertools import pairwise
from typing import NamedTuple


class Cell(NamedTuple):
    is_code: bool
    source: str
    first_line: int | None = None
    """In a script, how many lines come before it."""
    metadata: str = ""
    """Its tags and the like, as text."""


def read_cells(file_name: str, text: str) -> list[Cell]:
    """A file that is not named ``.py`` must be a notebook. Only its cells' sources are needed."""
    if file_name.lower().endswith(".py"):
        return _script_cells(text)
    try:
        return [
            Cell(kind == "code", "".join(cell["source"]), None, json.dumps(cell.get("metadata")))
            for cell in json.loads(text)["cells"]
            if (kind := cell["cell_type"])
        ]
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise ValueError(f"{file_name} is neither a notebook (.ipynb) nor a .py file.") from error


def _script_cells(text: str) -> list[Cell]:
    starts = [0, *(found.start() for found in re.finditer(r"(?m)^# ?%%", text)), len(text)]
    cells, line = [], 0
    for start, end in pairwise(starts):
        source = text[start:end]
        marker, _, body = source.partition("\n")
        if re.match(r"# ?%%.*\[(markdown|md)\]", marker):
            cells.append(Cell(False, re.sub(r"(?m)^# ?", "", body).strip(), line, marker))
        # Code may follow the comments of a Markdown cell with no marker of its own.
        cells.append(Cell(True, source, line, marker))
        line += source.count("\n")
    return cells
