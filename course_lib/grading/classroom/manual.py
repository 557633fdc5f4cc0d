"""``manual.csv``: the scores that an instructor enters. Grading adds rows, and changes none."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from course_lib.data.io.delimited import escape_formula, write_rows

from .names import fold_case
from .spreadsheets import Sheet, normalize_heading, parse_number

ADJUSTMENT, COMMENT = "adjustment", "comment"


@dataclass
class ManualEntry:
    """One row of ``manual.csv``.

    Attributes:
        scores: By column: a question's score, a task's override, or the adjustment to the total.
        comment: Shown on the student's page.
    """

    scores: dict[str, float] = field(default_factory=dict)
    comment: str = ""


class ManualScores:
    """The file ``manual.csv``, which is created if it is missing.

    Args:
        path: The file.
        max_points: The maximum score of each question's and task's column.
    """

    def __init__(self, path: Path, max_points: dict[str, int]) -> None:
        if not path.exists():
            write_rows(path, [["name"]])
        self.path, self.max_points, self.sheet = path, max_points, Sheet(path, ["name"])
        self.columns = ["name", *max_points, ADJUSTMENT, COMMENT]
        by_key = {normalize_heading(column): column for column in self.columns}
        by_key["comments"] = COMMENT
        # A private set may have tasks such as `PointNet` and `point_net`, whose keys are equal.
        self.header = [
            heading if heading in self.columns else by_key.get(key, "")
            for heading, key in zip(self.sheet.header, self.sheet.keys, strict=True)
        ]
        if repeated := [column for column in self.columns if self.header.count(column) > 1]:
            raise ValueError(f"{path} has two columns for {repeated[0]}.")

    def read_entries(self, names: Collection[str]) -> dict[str, ManualEntry]:
        """Return the entry of each of ``names``, or raise an error that names an invalid row."""
        names_by_key, entries = {_get_key(name): name for name in names}, dict[str, ManualEntry]()
        for index, row in self.sheet.get_body_rows().items():
            pairs = zip(self.header, row, strict=True)
            cells = {column: cell.strip() for column, cell in pairs if column and cell.strip()}
            location, row_name = f"Row {index + 1} of {self.path}", cells.pop("name", "")
            if not cells:
                continue
            name = names_by_key.get(_get_key(row_name))
            if name is None or name in entries:
                problem = "twice" if name else "but no submission has that name"
                raise ValueError(f"{location} scores {row_name!r} {problem}.")
            entries[name] = ManualEntry(comment=cells.pop(COMMENT, ""))
            for column, cell in cells.items():
                value, maximum = parse_number(cell), self.max_points.get(column)
                if value is None or (maximum is not None and not 0 <= value <= maximum):
                    expected = "a number" + ("" if maximum is None else f" from 0 to {maximum}")
                    raise ValueError(
                        f"{location} has {cell!r} under {column}; expected {expected}."
                    )
                entries[name].scores[column] = value
        return defaultdict(ManualEntry, entries)

    def get_ignored_headings(self) -> list[str]:
        """Return the headings of the instructor's own columns that are not empty."""
        rows = self.sheet.get_body_rows().values()
        return [
            heading
            for index, heading in enumerate(self.sheet.header)
            if not self.header[index] and any(row[index].strip() for row in rows)
        ]

    def extend(self, names: Collection[str]) -> None:
        """Add the missing columns, and the missing rows of ``names``. A complete file is kept."""
        rows = self.sheet.get_body_rows().values()
        keys = {_get_key(row[self.header.index("name")]) for row in rows}
        new_names = [escape_formula(name) for name in names if _get_key(name) not in keys]
        new_columns = [column for column in self.columns if column not in self.header]
        for column in new_columns:
            self.sheet.add_column(column)
            self.header.append(column)
        for name in new_names:
            self.sheet.rows.append([name if column == "name" else "" for column in self.header])
        if new_names or new_columns:
            self.sheet.write(self.path.resolve())  # it may link to a shared drive


def _get_key(name: str) -> str:
    """A spreadsheet may drop the apostrophe that escapes a formula."""
    return fold_case(name).removeprefix("'")
