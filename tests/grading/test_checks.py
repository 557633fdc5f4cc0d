"""The functions that students call, and `course check`."""

import json
import sys
from pathlib import Path

import pytest
import torch

from course_lib import geometry, models
from course_lib.cli import main
from course_lib.grading import check, check_file, hint, total, yours_or_ours

SUBMISSIONS = Path(__file__).parents[1] / "files/submissions/notebooks"
RIGHT = "def critical_points(features):\n    return torch.unique(find_argmax(features))\n"
HELPER = "def find_argmax(features):\n    return features.argmax(dim=AXIS)\n"


def set_name(name, function):
    function.__name__ = name
    return function


def test_feedback_shows_the_smallest_input_expected_and_received(capsys):
    result = check(
        set_name("critical_points", lambda features: features.argmin(dim=0).unique() + 1)
    )
    text = capsys.readouterr().out
    assert not result.passed and not result.hint
    assert "four points, three channels" in text and "[3., 0., 4.]" in text
    assert "expected" in text and "received" in text


def test_a_figure_appears_where_it_helps():
    result = check(set_name("farthest_point_sample", lambda points, count: torch.arange(count)))
    assert result._repr_html_().count('class="course-panel"') == 2
    out_of_range = check(
        set_name("farthest_point_sample", lambda points, count: 99 + torch.arange(count))
    )
    assert "course-panel" not in out_of_range._repr_html_()


def test_an_exception_is_reported_at_the_students_own_line():
    def normalise(points):
        return torch.nn.functional.normalize(points, dim=7)

    text = repr(check(normalise))
    assert "IndexError" in text and f"line {normalise.__code__.co_firstlineno + 1} of" in text
    assert "normalize(points, dim=7)" in text and "site-packages" not in text


@pytest.mark.parametrize(
    "answer",
    [
        geometry.farthest_point_sample,
        set_name("normalise", lambda points, mine=geometry.normalise: mine(points)),
        set_name("knn", lambda points, k, queries: tuple(geometry.knn(points, k, queries))),
        models.PointNet,
        type("TNet", (models.TNet,), {}),
    ],
)
def test_the_librarys_implementation_is_not_an_answer(answer):
    result = check(answer)
    assert result.points == 0 and "Write it yourself" in repr(result)


def test_the_courses_solution_is_not_an_answer(capsys):
    solution = yours_or_ours(set_name("critical_points", lambda features: None))
    assert "using the course's" in capsys.readouterr().out
    assert solution(torch.eye(2)).tolist() == [0, 1]
    assert "Write it yourself" in repr(
        check(set_name("critical_points", lambda features: solution(features)))
    )


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda points: None, "returns None"),
        (lambda points: "<b>done</b>", "tensor of numbers"),
        (lambda points: (points, points), "returns 2 value"),
        (lambda points: points[0], "the shape of points"),
        (lambda points: points.sub_(1), "changes its input `points`"),
        (lambda points: points * torch.nan, "nan"),
        (lambda points: sys.exit("<b>bye</b>"), "SystemExit"),
        (lambda: 0, "while calling your answer"),
    ],
)
def test_answers_of_the_wrong_form(function, message):
    result = check(set_name("normalise", function))
    assert result.points == 0 and message in repr(result)
    assert "<b>bye" not in result._repr_html_()


def test_hints_come_one_at_a_time_and_unknown_names_are_explained():
    assert [repr(hint("knn"))[:11] for _ in range(3)] == [f"Hint {i} of 3" for i in (1, 2, 3)]
    with pytest.raises(ValueError, match="No task is called 'normalize'"):
        check(set_name("normalize", lambda points: points))


def test_the_total_counts_missing_answers_as_zero():
    scores = total("07", {"critical_points": lambda features: features.argmax(0).unique()})
    assert (scores.points, scores.out_of) == (1, 9)


def test_the_total_counts_the_last_check_of_the_same_notebook(capsys):
    namespace = {"torch": torch, "check": check}
    exec(f"AXIS = 0\n{HELPER}{RIGHT}check(critical_points)\nfind_argmax = None", namespace)
    assert total("07", namespace).points == 1
    assert "passed its last check" in capsys.readouterr().out
    assert total("07", dict(namespace)).points == 0
    exec("check(critical_points)", namespace)
    assert total("07", namespace).points == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "points", "out_of"),
    [
        ("01_helper_overwritten", 3, 10),
        ("01_endless_loop", 3, 10),
        ("07_subclass_same_name", 9, 9),
        ("07_constants_from_loop", 9, 9),
        ("07_display_call", 9, 9),
        ("13_helper_named_knn", 11, 11),
    ],
)
def test_released_notebooks_get_their_points(name, points, out_of, capsys):
    status = main(["check", str(SUBMISSIONS / f"{name}.ipynb"), "--json", "--seconds", "5"])
    scores = json.loads(capsys.readouterr().out)
    assert (scores["points"], scores["out_of"], status) == (points, out_of, int(points < out_of))
    assert ("Timed out" in str(scores["tasks"])) == (name == "01_endless_loop")


@pytest.mark.slow
def test_a_checked_file_reads_its_helpers_and_cannot_overwrite_them(tmp_path):
    (tmp_path / "tools.py").write_text(f"AXIS = 0\n{HELPER}")
    source = f"import torch\nfrom tools import find_argmax\n{RIGHT}open('tools.py', 'w')\n"
    (tmp_path / "mine.py").write_text(f"{source}# %%\ndef masked_pool(*_):\n    return missing")
    scores = check_file(tmp_path / "mine.py")
    assert scores.points == 1 and "in masked_pool, at line 8 of mine.py" in repr(scores)
    assert HELPER in (tmp_path / "tools.py").read_text()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["mine.py", "tools.py"]


def test_a_file_without_tasks_is_a_user_error(tmp_path, capsys):
    (tmp_path / "mine.py").write_text("x = 1")
    assert main(["check", str(tmp_path / "mine.py")]) == 2
    assert "defines none of the tasks" in capsys.readouterr().err
