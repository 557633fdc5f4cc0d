from bs4 import BeautifulSoup

from course_lib.grading.classroom.manual import ManualEntry
from course_lib.grading.classroom.pages import render_pages
from course_lib.grading.classroom.score_table import ScoreTable
from course_lib.grading.classroom.written import Question

HTML = "</pre></title><script>alert(1)</script>"


def test_formulas_are_typeset_and_all_that_a_student_controls_stays_text():
    result = {"points": 0, "outcome": HTML, "hint": "", "feedback": f"{HTML}\nPrinted: $p$ {HTML}"}
    record = {"file": HTML, "sha256": "0", "notes": [HTML], "written": {"1": f"$a$ {HTML}"}}
    table = ScoreTable(
        {"task": 1, "question 1": 2},
        {HTML: record | {"tasks": {"task": result}}},
        {HTML: ManualEntry({"question 1": 1.5}, HTML)},
    )
    questions = {"1": Question("**Question 1 (2 points).** Why $q$?", 2, "$m$\n\n*Rubric.* $r$")}
    pages = dict(render_pages(table, questions, "07", [f"ERROR {HTML}"]))
    feedback, written, summary = (BeautifulSoup(html, "html.parser") for html in pages.values())

    assert all(HTML in page.text and not page.script for page in (feedback, written, summary))
    assert summary.p.text == f"ERROR {HTML}"
    assert [formula.text for formula in written("math")] == ["q", "m", "r", "a"]
    assert [formula.text for formula in feedback("math")] == ["a"]
    assert feedback.pre.text == f"Printed: $p$ {HTML}" and "Total: 1.5 of 3." in feedback.text
    assert "Rubric" not in feedback.text and written.a["href"] in pages
