"""`make test-colab`: the whole course in an environment with Colab's versions.

The course is installed from a local git address by a notebook's own set-up cell. No package that
was there may change, and every chapter and solved problem set must run outside the checkout.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import nbformat

from course_lib.grading.problem_sets import list_solution_files
from course_lib.publishing import cells, chapters, exercises
from course_lib.storage import REPOSITORY

HERE = Path(__file__).parent
ENVIRONMENT = REPOSITORY / "_build/colab"
PYTHON = str(ENVIRONMENT / "bin/python")
EXECUTE = """
import sys, nbclient, nbformat
notebook = nbformat.read(sys.argv[1], 4)
nbclient.execute(notebook, timeout=900, extra_arguments=["--log-level=ERROR"])
nbformat.write(notebook, sys.argv[1])
"""


def run(*arguments, **options):
    return subprocess.run(
        arguments, check=True, stdout=subprocess.PIPE, text=True, **options
    ).stdout


def list_packages():
    return set(run(PYTHON, "-m", "pip", "freeze", "--all", cwd=ENVIRONMENT).splitlines())


def prepare_environment(python):
    """Return what Colab has, after removing whatever an earlier run installed beside it."""
    frozen_path, expected = ENVIRONMENT / "frozen.txt", HERE / "preinstalled.txt"
    if not frozen_path.exists() or frozen_path.stat().st_mtime < expected.stat().st_mtime:
        if not shutil.which(python):
            sys.exit(f"There is no {python}. Try: make test-colab COLAB_PYTHON=/path/to/python3.13")
        run(python, "-m", "venv", "--clear", ENVIRONMENT)
        run(PYTHON, "-m", "pip", "install", "--quiet", "--requirement", expected)
        frozen_path.write_text("\n".join(sorted(list_packages())))
    frozen = set(frozen_path.read_text().splitlines())
    if added := [line.split("==")[0].split(" @")[0] for line in list_packages() - frozen]:
        run(PYTHON, "-m", "pip", "uninstall", "--quiet", "--yes", *added)
    for kernels in ENVIRONMENT.glob("lib/*/site-packages/course_lib"):
        shutil.rmtree(kernels)  # pip leaves numba's cache, which would pass for the package
    run(PYTHON, "-m", "pip", "install", "--quiet", "--requirement", frozen_path)
    return frozen


def generate_notebooks():
    for source in chapters.list_chapter_sources():
        yield f"chapter {source.stem}", cells.create_notebook(cells.read_source_cells(source))
    for number, source in list_solution_files().items():
        yield f"set {source.stem}", exercises.build_exercise_notebook(number, solved=True)


def run_notebook(name, notebook, pip_source, directory):
    cells.set_pip_source(pip_source, notebook)
    nbformat.write(notebook, path := Path(directory) / "notebook.ipynb")
    started = time.perf_counter()
    variables = {
        key: value for key, value in os.environ.items() if not key.startswith(("PYTHON", "COURSE"))
    }
    environment = variables | {"PATH": f"{ENVIRONMENT / 'bin'}{os.pathsep}{os.environ['PATH']}"}
    environment["PYDEVD_DISABLE_FILE_VALIDATION"] = "1"  # this ipykernel warns at every start
    environment["COURSE_STRICT_CLAIMS"] = "1"
    failed = subprocess.run(
        [PYTHON, "-c", EXECUTE, path], cwd=directory, env=environment
    ).returncode
    if name.startswith("set") and not failed:
        earned, out_of = path.read_text("utf-8").rpartition("Total: ")[2].split()[0].split("/")
        failed = earned != out_of
    print(
        f"{name}: {'FAILED' if failed else 'passed'} in {time.perf_counter() - started:.0f} s",
        flush=True,
    )
    return not failed


def main(python, *only):
    before = prepare_environment(python)
    commit = run("git", "rev-parse", "HEAD", cwd=REPOSITORY).strip()
    print(f"{run(PYTHON, '--version').strip()}, installing commit {commit[:12]}", flush=True)
    with tempfile.TemporaryDirectory() as directory:
        results = [
            run_notebook(name, notebook, f"git+{REPOSITORY.as_uri()}@{commit}", directory)
            for name, notebook in generate_notebooks()
            if not only or any(word in name for word in only)
        ]
    if changed := before - list_packages():
        sys.exit(f"Installing the course changed what Colab has: {', '.join(sorted(changed))}")
    print(f"All {len(before)} preinstalled packages are unchanged.")
    print(f"{sum(results)} of {len(results)} notebooks pass.")
    sys.exit(not (results and all(results)))


if __name__ == "__main__":
    main(*sys.argv[1:])
