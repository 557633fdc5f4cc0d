"""Numbers as spreadsheets write them: with decimal commas and thousands separators."""

import re
from collections.abc import Sequence

import numpy as np

_SPACERS = "'’ \u00a0\u202f"  # thousands separators other than the comma and the point
_GROUPED = rf"[1-9]\d{{0,2}}([{_SPACERS}.,]\d{{3}})+([.,]\d+)?"
NUMBER = re.compile(rf"(?i)[-+−]?((\d+(\.\d*|,\d+)?|[.,]\d+)(e[-+]?\d+)?|{_GROUPED}|nan|inf)")
_AMBIGUOUS = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}")


def resolve_decimal(
    decimal: str | None, cells: Sequence[str], rows: Sequence[int], delimiter: str
) -> str:
    """Return ``decimal``, or else the decimal separator of ``cells``, numbered by ``rows``.

    Raises:
        ValueError: No other cell shows whether a value such as ``1,234`` is 1.234 or 1234.
    """
    if decimal not in (None, ".", ","):
        raise ValueError(f"decimal must be '.' or ',', got {decimal!r}.")
    if decimal or (delimiter != ";" and "," not in "".join(cells)):
        return decimal or "."
    ambiguous = list(filter(_AMBIGUOUS.fullmatch, cells))
    evidence = "\n".join(filter(NUMBER.fullmatch, {*cells} - {*ambiguous}))
    if grouped := re.search(r"([.,])\d{3}[.,]", evidence):
        return "," if grouped[1] == "." else "."
    marks = {mark for mark in ".," if mark in evidence}
    if not marks and delimiter == ";":  # where 817 beside 1.234 suggests 1234
        is_point = "." in "".join(ambiguous) and not re.search(r"(?m)^\d{3}$", evidence)
        marks = {"." if is_point else ","}
    decimal = "," if marks == {","} else "."
    for cell in ambiguous:
        if len(marks) > 1 or decimal not in cell:
            raise ValueError(
                f"in row {rows[cells.index(cell)]}, the separator in {cell!r} may mark "
                "decimals or thousands. Pass decimal= (--decimal) with '.' or ','."
            )
    return decimal


def parse_numbers(cells: Sequence[str], decimal: str) -> np.ndarray:
    """Convert stripped ``cells`` to floats. Cells that are not numbers become NaN."""
    separator = f"[{_SPACERS}{'.' if decimal == ',' else ','}]"
    grouped = re.compile(rf"[-+−]?[1-9]\d{{0,2}}({separator}\d{{3}})+([{decimal}]\d+)?")

    def parse_cell(cell: str) -> float:
        digits = re.sub(separator, "", cell) if grouped.fullmatch(cell) else cell
        try:  # float() would accept underscores between digits
            return float(digits.replace(",", ".").replace("−", "-").replace("_", "?"))
        except ValueError:
            return np.nan

    return np.fromiter(map(parse_cell, cells), np.float64, len(cells))
