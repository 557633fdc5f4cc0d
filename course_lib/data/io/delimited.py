"""Delimited text as spreadsheets save it: decoding, delimiter detection, splitting and writing."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from course_lib.storage import atomic_write

# In order of precedence, since commas and spaces also occur inside the cells of other dialects.
# " " stands for any run of whitespace.
DELIMITERS = "\t;|, "
SAMPLE_SIZE = 120_000  # characters

_TOKEN = r"[-+−]?(\d+,\d+|\d{1,3}(,\d{3})+\.\d+|\d+(\.\d*)?|\.\d+|nan?)(e[-+]?\d+)?"
# Numbers between spaces, whose commas and tabs are no delimiters: "1,5 2,5 3,5" or "gate 1,5 2,5".
_SPACED_ROW = re.compile(rf"(?i)(?=.* ){_TOKEN}([ \t]+{_TOKEN})+|[^\s,;|]+( +{_TOKEN}){{2,}}")
_DECIMAL_CELL = re.compile(r"(?<![^\t;|])-?\d+,\d+(?![^\t;|])")


def read_text(path: Path, size: int = -1) -> str:
    """Decode up to ``size`` characters. Invalid UTF-8 becomes U+FFFD, for the caller to report."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        text = file.read(size)
    if "\0" in text:
        raise ValueError("it is not UTF-8 text. If it is UTF-16 ('Unicode text'), save as UTF-8.")
    return text


def get_sample_lines(text: str) -> list[str]:
    """Return the first lines of ``text``, from which its dialect and layout are detected."""
    return text[:SAMPLE_SIZE].split("\n", 200)[:200]


def detect_delimiter(text: str, candidates: str = DELIMITERS) -> str:
    """Return the first of ``candidates`` that occurs, outside quotes, in most lines of ``text``.

    A candidate that occurs equally often in every line takes precedence. The last is the default.
    """
    sample = re.sub(r'"[^"]*"', "0", "\n".join(get_sample_lines(text)))
    lines = [line for line in sample.split("\n") if not re.match(r"\s*(# |//|$)", line)]
    # Titles and lines of a single cell are no evidence.
    data_lines = [line for line in lines if re.search(r"\d", line) and {*line} & {*candidates}]
    if " " in candidates:
        data_lines = [" " if _SPACED_ROW.fullmatch(line.strip()) else line for line in data_lines]
    frequent = [
        candidate
        for candidate in candidates.replace(" ", "")
        if 2 * sum(candidate in line for line in data_lines or lines) > len(data_lines or lines)
    ]
    lines = [_DECIMAL_CELL.sub("0", line) for line in lines]
    regular = [c for c in frequent if c in lines[0] and len({line.count(c) for line in lines}) == 1]
    return (regular or frequent or candidates[-1])[0]


def split_rows(text: str, delimiter: str) -> list[list[str]]:
    """Split ``text`` into rows of unquoted cells, passed through :func:`strip_cells`."""
    lines = io.StringIO(re.sub(r"[^\S\n]", " ", text) if delimiter == " " else text)
    return list(map(strip_cells, csv.reader(lines, delimiter=delimiter, skipinitialspace=True)))


def strip_cells(row: Iterable[str]) -> list[str]:
    """Strip the whitespace from each cell, and the empty cells from the end of ``row``."""
    cells = [cell.strip() for cell in row]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def read_rows(path: Path) -> tuple[list[list[str]], str]:
    """Read a CSV file cell for cell, so that it can be edited and written back.

    Args:
        path: UTF-8 text delimited by tabs, semicolons or commas.

    Returns:
        Every row, including empty ones, and the delimiter.
    """
    try:
        text = path.read_text(encoding="utf-8-sig")
        delimiter = detect_delimiter(text, "\t;,")
        return list(csv.reader(io.StringIO(text), delimiter=delimiter, strict=True)), delimiter
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not CSV in UTF-8. Save it as 'CSV UTF-8'.") from error
    except csv.Error as error:
        raise ValueError(f"{path} has an unbalanced quotation mark ({error}).") from error


def write_rows(path: Path, rows: Iterable[Sequence[object]], delimiter: str = ",") -> None:
    """Write ``rows`` atomically, with the byte-order mark that Excel needs to decode UTF-8."""
    with (
        atomic_write(path) as temporary_path,
        temporary_path.open("w", encoding="utf-8-sig", errors="replace", newline="") as file,
    ):
        csv.writer(file, delimiter=delimiter).writerows(rows)


def escape_formula(text: str) -> str:
    """Prefix an apostrophe to ``text`` if a spreadsheet would evaluate it as a formula."""
    return "'" * text.startswith(("=", "+", "-", "@", "\t", "\r")) + text
