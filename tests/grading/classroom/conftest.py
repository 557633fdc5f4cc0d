import csv

import pytest

from course_lib.cli import main

PRIVATE_SET = '''# %% [markdown]
# # Problem set 21: Extents

# %% tags=["set-up"]

# %%
import torch

# %% tags=["grader"]
# isort: split
from course_lib.grading import Case, Mistake, Task


# %% tags=["answer"]
def extent(points):
    """(N, 3) points to the (3,) sides of their bounding box."""
    ### BEGIN SOLUTION
    return points.amax(dim=0) - points.amin(dim=0)
    ### END SOLUTION


# %% tags=["grader"]
class Extent(Task):
    name = "extent"
    points = 2
    hints = ("Take each axis alone.", "A side is a difference.", "Use `amax` and `amin`.")
    mistakes = (Mistake("You measure from the origin.", (" - points.amin(dim=0)", "")),)

    def cases(self, generator):
        yield Case("five points", points=torch.randn(5, 3, generator=generator))


# %% tags=["answer"]
def middle(points):
    """(N, 3) points to their (3,) centroid."""
    ### BEGIN SOLUTION
    return points.sum(dim=0) / len(points)
    ### END SOLUTION


# %% tags=["grader"]
class Middle(Task):
    name = "middle"
    hints = ("Add.", "Divide.", "Use `mean`.")
    mistakes = ()

    def cases(self, generator):
        yield Case("four points", points=torch.randn(4, 3, generator=generator))


# %% [markdown]
# **Question 1 (a trap, 2 points).** Does rotating a cloud change its extent?

# %% [markdown] tags=["model-answer"]
# Yes: the box keeps to the axes.
#
# *Rubric.* 2 points: the reason.
'''


@pytest.fixture
def private_set(tmp_path):
    (tmp_path / "private").mkdir()
    (path := tmp_path / "private/21_extents.py").write_text(PRIVATE_SET, "utf-8")
    return path


@pytest.fixture
def grade(needs_bubblewrap, private_set, tmp_path, capsys):
    """Writes files into a class's directory, grades it, and returns the rows of grades.csv."""
    (directory := tmp_path / "class").mkdir()

    def run(files=None, *arguments, status=0, source=directory, which=private_set):
        for name, text in (files or {}).items():
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            (directory / name).write_text(text, "utf-8")
        command = ["grade", source, "--set", which, "--out", run.out, *arguments]
        actual_status, (run.stdout, run.stderr) = main(list(map(str, command))), capsys.readouterr()
        assert actual_status == status, run.stderr
        if not status:
            with (run.out / "grades.csv").open(encoding="utf-8-sig", newline="") as file:
                return {row["name"]: row for row in csv.DictReader(file)}
        return None

    run.directory, run.out = directory, tmp_path / "out"
    return run
