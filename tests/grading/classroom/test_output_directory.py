"""Several runs of `course grade` into one directory, with answers that really run."""

import json
from pathlib import Path

import pytest
from bs4 import BeautifulSoup

from course_lib.grading.classroom.store import make_file_stem

pytestmark = pytest.mark.slow

SUBMISSIONS = Path(__file__).parents[2] / "files/submissions"
ONE_POINT = "def middle(p):\n    return p.mean(0)\ndef extent(p):\n    return p.amax(0)\n"
THREE_POINTS = ONE_POINT.replace("p.amax(0)", "p.amax(0) - p.amin(0)")


def get_totals(rows):
    return {name: float(row["total"]) for name, row in rows.items()}


def test_the_final_version_is_graded_and_not_the_draft(grade):
    rows = grade(source=SUBMISSIONS / "draft_and_final", which="07")
    assert get_totals(rows) == {"Student A (1001)": 9}


def test_late_submissions_keep_each_other_and_the_instructors_work(grade, tmp_path):
    question = "# %% [markdown]\n# **Question 1** No: $\\|Rx\\| = \\|x\\|$ <img src=x>"
    files = {
        "late/a/21_extents.py": THREE_POINTS + question,
        "late/a/old.py": ONE_POINT,  # the later file
        "late/b/21_extents.py": ONE_POINT,
    }
    assert get_totals(grade(files, source=grade.directory / "late")) == {"a": 3, "b": 1}
    written = BeautifulSoup((grade.out / "written.html").read_text("utf-8"), "html.parser")
    assert written.math.text == "‖Rx‖=‖x‖" and "<img src=x>" in written.text

    (grade.out / "manual.csv").write_text("name,question 1,comment\na,2,Good\n")
    (grade.out / f"feedback/{make_file_stem('a')}.html").write_text("my remarks")
    (roster := tmp_path / "roster.csv").write_text("Username\na\nb\nc\n")
    for name, text in (("c", ONE_POINT), ("b", THREE_POINTS)):
        path = f"resubmitted/{name}/21_extents.py"
        rows = grade({path: text}, "--roster", roster, source=grade.directory / path)
    assert get_totals(rows) == {"a": 5, "b": 3, "c": 1}
    gradebook = (grade.out / "gradebook.csv").read_text("utf-8-sig")
    assert gradebook == "Username,Problem set 21\na,5\nb,3\nc,1\n"
    assert [path.read_text() for path in (grade.out / "backup").iterdir()] == ["my remarks"]
    record = json.loads((grade.out / f"results/{make_file_stem('b')}.json").read_text())
    assert [previous["points"] for previous in record["replaces"]] == [1]

    assert "ERROR" not in grade.stdout + grade.stderr
    roster.write_text("Username\na\nb\n")
    grade({}, "--roster", roster, source=grade.directory / "resubmitted/c")
    assert "c matches no row" in grade.stdout.splitlines()[-2] and "ERROR" in grade.stderr
    assert "c matches no row" in (grade.out / "summary.html").read_text("utf-8")
