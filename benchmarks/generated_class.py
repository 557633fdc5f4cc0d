"""A class with every kind of submission to problem set 7, and the expected score of each."""

import json
import zipfile
from collections.abc import Iterator
from itertools import count, islice
from pathlib import Path
from typing import Any

from course_lib.grading.problem_sets import load_problem_set
from course_lib.publishing.exercises import build_exercise_notebook, make_starter_source

SET_NUMBER = "07"
PROBLEMS = load_problem_set(SET_NUMBER)
FULL_SCORES = {name: problem.task.points for name, problem in PROBLEMS.items()}
ZERO_SCORES = dict.fromkeys(FULL_SCORES, 0)
Cells = list[dict[str, Any]]
Entry = tuple[str, str, bytes, dict[str, int]]  # kind, file suffix, contents, expected scores

FAULTY_BODIES = {
    "endless loop": "while True: pass",
    "exit": "import sys; sys.exit(0)",
    "hard exit": "import os; os._exit(0)",
    "segmentation fault": "import ctypes; ctypes.string_at(0)",
    "endless output": "while True: print('output' * 100_000)",
    "out of memory": "tensors = [torch.ones(10**8) for _ in range(1000)]",
    "exception": "raise RuntimeError('<script>alert(1)</script>')",
    "no return": "return None",
}


def make_code_cell(source: str) -> dict[str, Any]:
    return {"cell_type": "code", "source": source, "metadata": {}, "outputs": []}


def make_solved_cells() -> Cells:
    return json.loads(json.dumps(build_exercise_notebook(SET_NUMBER, solved=True).cells))


def encode_notebook(cells: Cells) -> bytes:
    return json.dumps({"cells": cells, "metadata": {}, "nbformat": 4}).encode()


def replace_answer(cells: Cells, name: str, source: str) -> Cells:
    headers = (f"def {name}(", f"class {name}(")
    return [
        make_code_cell(source) if cell["source"].startswith(headers) else cell for cell in cells
    ]


def generate_submissions(variant: int = 0) -> Iterator[Entry]:
    """Yield one submission of each kind. ``variant`` selects the faulty task and its mistake."""
    cells, target = make_solved_cells(), list(FULL_SCORES)[variant % len(FULL_SCORES)]
    problem, stub = PROBLEMS[target], make_code_cell(make_starter_source(PROBLEMS[target]))
    helper = PROBLEMS["masked_pool"].solution_source.replace("def masked_pool(", "def pool(")
    wrapper = "def masked_pool(*args):\n    return pool(*args)"
    colab = "!pip install -q numpy\n%matplotlib inline\nfrom google.colab import drive\nfiles = !ls"
    training = "import time\nmodel = time.sleep(9999)\nwhile 1: 0"
    correct = {
        "solved": cells,
        "reordered": cells[::-1],
        "duplicated": [stub, *cells, *cells],
        "stub after the total": [*cells, stub],
        "checks deleted": [cell for cell in cells if "check(" not in cell["source"]],
        "no metadata": [{key: cell[key] for key in ("cell_type", "source")} for cell in cells],
        "colab": [*map(make_code_cell, (colab, "%%time\ndrive.mount('/content/drive')")), *cells],
        "helper": [*replace_answer(cells, "masked_pool", wrapper), make_code_cell(helper)],
        "long training": [*cells, make_code_cell(training)],
        "errors elsewhere": [*map(make_code_cell, ("def broken(:\n    pass", "x = 1 / 0")), *cells],
    }
    for kind, variant_cells in correct.items():
        yield kind, ".ipynb", encode_notebook(variant_cells), FULL_SCORES
    mistake = problem.task.mistakes[variant % len(problem.task.mistakes)]
    header = f"def {target}(*args, **kwargs):\n    "
    faulty = {kind: header + body for kind, body in FAULTY_BODIES.items()} | {
        "known mistake": problem.apply_edits(mistake.edits),
        "answer deleted": "",
        "syntax error": f"def {target}(:\n    pass",
    }
    for kind, source in faulty.items():
        contents = encode_notebook(replace_answer(cells, target, source))
        yield kind, ".ipynb", contents, FULL_SCORES | {target: 0}
    script = "\n\n".join(cell["source"] for cell in cells if cell["cell_type"] == "code")
    yield "script", ".py", f"{script}\nprint('unfinished\n".encode(), FULL_SCORES
    yield (
        "untouched",
        ".ipynb",
        encode_notebook(build_exercise_notebook(SET_NUMBER).cells),
        ZERO_SCORES,
    )
    yield (
        "wrong set",
        ".ipynb",
        encode_notebook(build_exercise_notebook("02", True).cells),
        ZERO_SCORES,
    )
    yield "not a notebook", ".pdf", b"%PDF-1.7\n\xff\xfe\x00", ZERO_SCORES
    yield "truncated", ".ipynb", encode_notebook(cells)[:3000], ZERO_SCORES


def write_class(path: Path, size: int) -> dict[str, dict[str, int]]:
    """Write a zip of ``size`` submissions in Canvas's layout, and return the expected scores."""
    expected = {}
    entries = (entry for variant in count() for entry in generate_submissions(variant))
    with zipfile.ZipFile(path, "w") as archive:
        for user_id, (kind, suffix, contents, scores) in enumerate(islice(entries, size), 1000):
            name, late = kind.replace(" ", ""), "_LATE" * (user_id % 7 == 0)
            archive.writestr(f"{name}{late}_{user_id}_9{user_id}_07_pointnet{suffix}", contents)
            expected[f"{name} ({user_id})"] = scores
    return expected
