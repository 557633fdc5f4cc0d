"""A class's scores: the automatic ones, overridden and completed by the manual ones."""

from dataclasses import dataclass
from pathlib import Path

from course_lib.data.io.delimited import escape_formula, write_rows

from .manual import ADJUSTMENT, ManualEntry
from .runner import Record


@dataclass(frozen=True)
class ScoreTable:
    """The scores of every submission.

    Attributes:
        max_points: The maximum score of each task and each question, by column.
        records: The stored records, by name.
        manual_entries: The rows of ``manual.csv``, by name.
    """

    max_points: dict[str, int]
    records: dict[str, Record]
    manual_entries: dict[str, ManualEntry]

    def get_scores(self, name: str) -> dict[str, float]:
        """Return the scores of the submission ``name`` by column, without unscored columns."""
        results = self.records[name]["tasks"]
        automatic = {task: results[task]["points"] for task in results if task in self.max_points}
        return automatic | self.manual_entries[name].scores

    def compute_totals(self) -> dict[str, float]:
        """Return each submission's total, which is at least 0."""
        return {
            name: round(max(0, sum(self.get_scores(name).values())), 6) for name in self.records
        }

    def count_unscored_answers(self) -> int:
        """Return the number of written answers that have no manual score."""
        return sum(
            bool(answer) and f"question {number}" not in self.manual_entries[name].scores
            for name, record in self.records.items()
            for number, answer in record["written"].items()
        )

    def write(self, path: Path) -> None:
        """Write the table to ``path`` as CSV."""
        columns = [*self.max_points, ADJUSTMENT]
        rows = [["name", *columns, "total", "notes"]]
        for name, total in self.compute_totals().items():
            scores, notes = self.get_scores(name), " ".join(self.records[name]["notes"])
            cells = [f"{scores[column]:g}" if column in scores else "" for column in columns]
            rows.append([escape_formula(name), *cells, f"{total:g}", escape_formula(notes)])
        write_rows(path, rows)
