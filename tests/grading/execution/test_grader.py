"""A graded file gives the answers that running it as a notebook would.

Every scenario defines its own task, with the answer ``x + 1``, so that one process serves many.
"""

import re

import nbclient
import nbformat
import pytest

from course_lib.grading.cells import Cell, read_cells
from course_lib.grading.execution.grader import FileGrader
from course_lib.grading.execution.job import Limits
from course_lib.grading.execution.sandbox import Sandbox

pytestmark = pytest.mark.slow

TASK_SOURCE = """
# %% tags=["answer"]
def TASK(x):
    return x + 1

# %% tags=["grader"]
class Task_TASK(Task):
    name = "TASK"
    mistakes = ()

    def cases(self, generator):
        yield Case("random", x=torch.randn(3, generator=generator))
"""
ANSWER = "def TASK(x):\n    return x + ONE"
RIGHT, WRONG = "def TASK(x):\n    return x + 1", "def TASK(x):\n    return x"
CHECK = "check(TASK)"

IPYTHON_SCENARIOS = {
    "loop": ["ONE = 0\nfor step in (0.25, 0.75):\n    ONE += step", ANSWER],
    "bare_call": ["def fill():\n    global ONE\n    ONE = 1\nfill()", ANSWER],
    "attribute": [
        "class Options: pass\nsetattr(Options, 'one', 1)",
        "TASK = lambda x: x + Options.one",
    ],
    "decorator": [
        "def add(f):\n    return lambda x: f(x) + 1",
        "@add\ndef TASK(x):\n    return x",
    ],
    "subclass": [
        "class Adder:\n    half = 0.5",
        "class Adder(Adder):\n    one = 2 * Adder.half",
        "def TASK(x):\n    return x + Adder.one",
    ],
    "redefinition": [WRONG, "previous = TASK", "def TASK(x):\n    return previous(x) + 1"],
    "display_call": ["def TASK(x):\n    display(x, get_ipython())\n    return x + 1"],
    "time_magic": [f"\n%%time\nONE = 1\n{ANSWER}"],
    "capture_magic": [f"%%capture output\n%time ONE = 1\n{ANSWER}"],
    "written_module": ["%%writefile written.py\nONE = 1", "from written import *", ANSWER],
    "discarded_draft": [RIGHT, f"%%writefile draft.py\n{WRONG}", f"%%script false\n{WRONG}"],
    "shell_line": ["!echo 1 > one.txt\nlines = !cat one.txt\nONE = int(lines[0])", ANSWER],
    "top_level_await": ["import asyncio\nONE = await asyncio.sleep(0, 1)", ANSWER],
    "indented_cell": ["ONE = 1", " def TASK(x):\n     return x + ONE"],
    "main_guard": ["if __name__ == '__main__':\n    ONE = 1", ANSWER],
    "pickled_class": [
        "import pickle\nclass Box: value = 1\nONE = pickle.loads(pickle.dumps(Box())).value",
        ANSWER,
    ],
    "helper_module": ["from tools.constants import read_one\nONE = read_one()", ANSWER],
    "failed_assignment": ["ONE = 1", ANSWER, "ONE = undefined"],
    "invalid_redefinition": [RIGHT, "def TASK(x):\n    return x +"],
    "abandoned_cell": [RIGHT, f"assert False\n{WRONG}", f"{WRONG}\nprint 1", CHECK],
    "edited_experiment": ["ONE = 1", ANSWER, "%%experiment\nONE = 2\nprint(ONE)"],
    "default_dtype": [
        "torch.set_default_dtype(torch.float64)",
        "def TASK(x):\n    return x @ torch.eye(3) + 1",
    ],
}
HELPER_FILES = {
    "tools/constants.py": b"def read_one():\n    return int(open('value.txt').read())",
    "value.txt": b"1",
}
GRADER_SCENARIOS = {
    "missing_package": ["import absent, math\nfrom absent import *\nONE = math.floor(1.5)", ANSWER],
    "colab": [f"from google.colab import drive\ndrive.mount('/drive')\n{RIGHT}"],
    "colab_after_draft": [WRONG, f"import google.colab\n{RIGHT}", CHECK],
    "superseded": [WRONG, f"1 / 0\n{WRONG}", RIGHT],
    "moved_cells": ["ONE = late_half * 2", ANSWER, "late_half = later / 2", "later = 1"],
    "syntax_error_beside": [f"print('unfinished\n{RIGHT}\nreturn 3"],
    "rebound_after_check": ["ONE = 1", ANSWER, f"assert {CHECK}.passed", "ONE = 2"],
    "answer_in_experiment": ["ONE = 2", WRONG, f"%%experiment\nONE = 1\n{ANSWER}"],
    "edit_beside_answer": [
        "ONE = 1\ndef add_one(x):\n    return x + ONE",
        "%%experiment\nONE = 2\ndef TASK(x):\n    return add_one(x)",
    ],
    "unreached_check": [RIGHT, CHECK, f"{WRONG}\n1 / 0\n{CHECK}"],
    "check_after_colab": [f"import google.colab\nONE = 1\n{ANSWER}\n{CHECK}", "ONE = 2"],
    "shadowed_after_check": [RIGHT, CHECK, "TASK = TASK(torch.zeros(3))"],
    "fixed_after_check": ["ONE = 2", ANSWER, f"{CHECK}\nhint(TASK)", "ONE = 1"],
    "selected": [RIGHT, "TASK = yours_or_ours(TASK)"],
    "exits": [f"exit()\nimport os, sys\nsys.exit(1)\nos._exit(0)\ninput()\n{RIGHT}"],
    "segmentation_fault": [f"import ctypes\nctypes.string_at(0)\n{RIGHT}"],
    "endless_cells": [f"import time\nsum(range(10**15))\ntime.sleep(999)\n{RIGHT}"],
    "slow_dependency": ["import time\nONE = time.sleep(1.5) or 1", ANSWER],
    "memory_leak": [
        "leak = []\nwhile True: leak.append(torch.empty(2**22))",
        "def TASK(x):\n    torch.empty(2**24)\n    return x + 1",
    ],
    "many_threads": ["torch.set_num_threads(64)", "ONE = torch.ones(10**6).mean()", ANSWER],
    "installers": [
        "%pip install absent\n!touch installed; pip install absent",
        "%%bash\ntouch installed\nconda install absent",
        "import os\nONE = 1 - os.path.exists('installed')",
        ANSWER,
    ],
    "run_once": [
        "import time\ncalls = []",
        "def TASK(x):\n    calls.append(start := time.process_time())\n"
        "    while time.process_time() < start + 0.6: pass\n    return x + 1",
        CHECK,
        "from course_lib.grading import total\ntotal('21', globals())",
    ],
    "call_count": ["def TASK(x):\n    return x + len(calls)"],
}
FAILING_SCENARIOS = {
    "failed_last_check": ([RIGHT, CHECK, WRONG, CHECK], "What differs"),
    "superseded_check": ([RIGHT, f"1 / 0\n{CHECK}", WRONG, CHECK], "What differs"),
    "python_loop": (["def TASK(x):\n    print('entered')\n    while True: pass", CHECK], "entered"),
    "c_loop": (["def TASK(x):\n    sum(range(10**15))", CHECK], "Timed out after 2 s"),
    "crash": (["import os\ndef TASK(x):\n    os.abort()"], "ended the Python process"),
    "failed_constant": (["ONE = 1 / 0", ANSWER], "ZeroDivisionError"),
    "syntax_error": (["\n\ndef TASK(x):\n    return x +"], r"line 4 of a.ipynb, code cell \d+"),
    "undefined": ([], "not answered"),
}


def expand_scenarios(scenarios):
    imports = "import torch\nfrom course_lib.grading import check, hint, yours_or_ours"
    return [imports] + [
        source.replace("TASK", name).replace("ONE", f"one_{name}")
        for name, sources in scenarios.items()
        for source in sources
    ]


@pytest.fixture
def grade_cells(tmp_path):
    def grade(cells, task_names, kind="trusted", file_name="a.ipynb"):
        header = "import torch\nfrom course_lib.grading import Case, Task\n"
        tasks = "".join(TASK_SOURCE.replace("TASK", name) for name in task_names)
        (source := tmp_path / "21_scenarios.py").write_text(header + tasks)
        grader = FileGrader(source, Sandbox(kind, Limits(2, 256)), None)
        cells = [Cell(True, cell) if isinstance(cell, str) else cell for cell in cells]
        results = grader.grade_file(file_name, cells, HELPER_FILES, task_names)
        return {name: result for name, (result, _) in results.items()}

    return grade


def list_failures(results):
    return [repr(result) for result in results.values() if not result.passed]


def test_cells_run_as_in_a_kernel(grade_cells, tmp_path):
    sources = expand_scenarios(IPYTHON_SCENARIOS)
    assert list_failures(grade_cells(sources, IPYTHON_SCENARIOS)) == []

    (tmp_path / "tools").mkdir()
    for name, contents in HELPER_FILES.items():
        (tmp_path / name).write_bytes(contents)
    calls = ", ".join(f"{name}(torch.zeros(3))[0].item()" for name in IPYTHON_SCENARIOS)
    cells = list(map(nbformat.v4.new_code_cell, [*sources, f"{{{calls}}}"]))
    notebook = nbformat.v4.new_notebook(cells=cells)
    nbclient.execute(notebook, cwd=tmp_path, allow_errors=True)
    assert notebook.cells[-1].outputs[-1].data["text/plain"] == "{1.0}"


@pytest.mark.parametrize("kind", ["trusted", "bubblewrap"])
def test_a_faulty_cell_costs_only_what_depends_on_it(grade_cells, kind, request):
    if kind == "bubblewrap":
        request.getfixturevalue("needs_bubblewrap")
    failing = {name: sources for name, (sources, _) in FAILING_SCENARIOS.items()}
    scenarios = failing | GRADER_SCENARIOS
    results = grade_cells(expand_scenarios(scenarios), scenarios, kind)
    for name, (_, message) in FAILING_SCENARIOS.items():
        result = results.pop(name)
        assert not result.passed and re.search(message, repr(result)), result
    assert list_failures(results) == []


@pytest.mark.parametrize("separator", ["\n", "\n# %%\n"], ids=["plain", "percent"])
def test_a_script_runs_like_a_notebook(grade_cells, separator):
    names = ["loop", "subclass", "main_guard", "shell_line", "helper_module"]
    scenarios = {name: IPYTHON_SCENARIOS[name] for name in names}
    scenarios |= {"beside": GRADER_SCENARIOS["syntax_error_beside"], "undefined": [ANSWER]}
    text = separator.join(expand_scenarios(scenarios))
    results = grade_cells(read_cells("a.py", text), scenarios, file_name="a.py")
    assert f"line {len(text.splitlines())} of a.py" in repr(results.pop("undefined"))
    assert list_failures(results) == []


def test_without_fork_or_timers_as_on_windows(grade_cells, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(
        "import multiprocessing, os, signal\n"
        "context = multiprocessing.get_context('spawn')\n"
        "multiprocessing.get_context = lambda *_: context\n"
        "del os.fork, signal.setitimer, signal.SIGPROF, signal.SIGVTALRM\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    scenarios = {"c_loop": FAILING_SCENARIOS["c_loop"][0], "right": [RIGHT]}
    results = grade_cells(expand_scenarios(scenarios), scenarios)
    assert results["right"].passed and "Timed out" in repr(results["c_loop"])
