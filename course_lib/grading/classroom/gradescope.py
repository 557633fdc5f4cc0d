"""Gradescope's autograder: building its zip, and what runs there for each submission.

Its containers have no bubblewrap. Answers run as an unprivileged user, under the same limits, and
only root may read the directory with the solutions.
"""

import importlib.metadata
import json
import zipfile
from pathlib import Path

from course_lib.storage import atomic_write

from ..execution.job import Limits
from ..execution.sandbox import LIBRARY, Sandbox
from ..problem_sets import load_problem_set, resolve_source_path
from .runner import ClassGrader
from .store import generate_seed
from .submissions import Submission, find_submissions, select_best_record

MEGABYTES = 256  # for a submission; the grader and the worker take the rest of Gradescope's 768
_SET_UP_SCRIPT = """\
#!/usr/bin/env bash
set -euo pipefail
if [[ ! -x /opt/course/bin/python ]]; then
  apt-get update
  apt-get install -y python3-pip
  # The image's own Python may be too old. torch's CPU build is a tenth of the usual size.
  python3 -m pip install --target /opt/uv uv
  export UV_PYTHON_INSTALL_DIR=/opt/python UV_NO_CACHE=1 UV_COMPILE_BYTECODE=1
  /opt/uv/bin/uv venv --python 3.14 /opt/course
  /opt/uv/bin/uv pip install --python /opt/course --torch-backend cpu \\
    --requirement /autograder/source/requirements.txt
fi
mkdir -p /opt/library
cp -r /autograder/source/course_lib /opt/library
/opt/course/bin/python -m compileall -q /opt/library
chmod -R a+rX /opt/library
"""
_RUN_SCRIPT = f"""\
#!/usr/bin/env bash
set -euo pipefail
chmod 700 /autograder/source /autograder/submission /autograder/results
export PYTHONPATH=/opt/library OMP_NUM_THREADS=1
/opt/course/bin/python -P -m {__package__}.gradescope
"""


def build_autograder(
    which: str | Path, path: Path, seed: int | None = None, seconds: int = Limits.seconds
) -> Path:
    """Write the autograder's zip archive.

    Args:
        which: A problem set's number, or the source file of a private one.
        path: The archive to write.
        seed: For the private cases. By default each submission gets a new one.
        seconds: The CPU time limit for each task and each top-level statement.

    Returns:
        ``path``.
    """
    source = resolve_source_path(which)
    settings = {"set": source.name, "seed": seed, "seconds": Limits(seconds).seconds}
    load_problem_set(source)  # an invalid private set raises here, and not on Gradescope
    requirements = importlib.metadata.requires("point-cloud-course") or []
    texts = {
        "setup.sh": _SET_UP_SCRIPT,
        "run_autograder": _RUN_SCRIPT,
        "settings.json": json.dumps(settings),
        "requirements.txt": "\n".join(each for each in requirements if "extra ==" not in each),
    }
    with (
        atomic_write(path) as temporary_path,
        zipfile.ZipFile(temporary_path, "w", zipfile.ZIP_DEFLATED) as archive,
    ):
        for name, text in texts.items():
            member = zipfile.ZipInfo(name)
            member.external_attr = (0o100755 if text.startswith("#!") else 0o100644) << 16
            archive.writestr(member, text)
        archive.write(source, f"set/{source.name}")
        for file in sorted(LIBRARY.rglob("*")):
            if file.is_file() and "__pycache__" not in file.parts:
                archive.write(file, file.relative_to(LIBRARY.parent))
    return path


def run_autograder(root: Path = Path("/autograder")) -> None:
    """Grade ``root/submission``, and write ``root/results/results.json``."""
    settings = json.loads((root / "source/settings.json").read_text("utf-8"))
    seed = generate_seed() if settings["seed"] is None else settings["seed"]
    sandbox = Sandbox("user", Limits(settings["seconds"], MEGABYTES))
    grader = ClassGrader(root / "source/set" / settings["set"], seed, sandbox)
    results = {"score": 0, "output": "No file was submitted."}
    with find_submissions(root / "submission") as submissions, grader.verify_solutions():
        files = [file for submission in submissions for file in submission.files]
        candidates = Submission("", files).split_candidates(grader.problems)
        records = list(map(grader.grade_submission, candidates))
    if records:
        record = select_best_record(records)
        tests = [
            {
                "name": name,
                "score": task["points"],
                "max_score": task["out_of"],
                "output": task["feedback"],
                "output_format": "text",
            }
            for name, task in record["tasks"].items()
        ]
        versions = {name: task["version"] for name, task in record["tasks"].items()}
        results = {
            "score": sum(test["score"] for test in tests),
            "output": "\n".join([f"Graded {record['file']}.", *record["notes"]]),
            "output_format": "text",
            "tests": tests,
            "extra_data": {"sha256": record["sha256"], "seed": seed, "versions": versions},
        }
    (root / "results/results.json").write_text(json.dumps(results), "utf-8")


if __name__ == "__main__":
    run_autograder()
