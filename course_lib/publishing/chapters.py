"""Executing chapters from their sources, and noticing when a committed one is out of date."""

import re
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import nbformat
from nbformat import NotebookNode

from course_lib.storage import require_clone

from .cells import (
    create_notebook,
    get_stored_hash,
    get_tags,
    hash_cells,
    read_notebook,
    read_source_cells,
    write_notebook,
)


def list_chapter_sources() -> list[Path]:
    return sorted((require_clone("Building the book") / "notebooks/src").glob("[0-9]*.py"))


def list_executed_sources() -> dict[str, Path]:
    """Everything that is committed executed: the chapters by number, and the welcome page."""
    welcome = require_clone("Building the book") / "book/src/welcome.py"
    return {source.name[:2]: source for source in list_chapter_sources()} | {"welcome": welcome}


def get_notebook_path(source: Path) -> Path:
    return source.parent.parent / f"{source.stem}.ipynb"


def execute_chapters(numbers: Sequence[str] = ()) -> None:
    """Run the numbered chapters, or all of them, and write the notebooks that nobody has edited."""
    sources = list_executed_sources()
    selected = [number.zfill(2) for number in numbers] or list(sources)
    if unknown := [number for number in selected if number not in sources]:
        raise ValueError(f"No chapter {unknown[0]}. The chapters are {', '.join(sources)}.")
    for source in map(sources.__getitem__, selected):
        path = get_notebook_path(source)
        notebook = None if _has_edits(path) else execute_source(source)
        if notebook is None or _has_edits(path):  # it may have been saved during the run
            print(f"{path.name}: kept, because it holds your edits. Rename it to get a new one.")
        else:
            write_notebook(notebook, path)


def _has_edits(path: Path) -> bool:
    """Whether the cells of a notebook differ from those that it was generated with."""
    try:
        notebook = read_notebook(path)
    except FileNotFoundError:
        return False
    except (ValueError, AttributeError):  # a damaged file may still hold someone's work
        return True
    return hash_cells(notebook.cells) != get_stored_hash(notebook)


def execute_source(source: Path) -> NotebookNode:
    started = time.perf_counter()
    notebook = execute(create_notebook(read_source_cells(source)), source.name)
    size = len(nbformat.writes(notebook).encode()) / 1e6
    print(f"{source.stem}: {time.perf_counter() - started:.0f} s, {size:.1f} MB", flush=True)
    return notebook


def execute(notebook: NotebookNode, name: str) -> NotebookNode:
    """Run a notebook in an empty directory. A warning is an error: readers would see it too."""
    from nbclient import NotebookClient
    from nbclient.exceptions import CellExecutionError

    client = NotebookClient(notebook, timeout=600, record_timing=False, coalesce_streams=True)
    client.extra_arguments = ["--log-level=ERROR"]
    try:
        with tempfile.TemporaryDirectory() as directory:
            client.execute(cwd=directory)
    except CellExecutionError as error:
        raise ValueError(f"{name} failed.\n" + re.sub(r"\x1b\[[\d;]*m", "", str(error))) from error
    for cell in notebook.cells:
        if "claims" in get_tags(cell) and cell.outputs:  # the book hides this cell's note
            print(f"{name}: {cell.outputs[0].get('text', '').strip()}", file=sys.stderr)
        for output in [each for each in cell.get("outputs", []) if each.get("name") == "stderr"]:
            if "progress" not in get_tags(cell):
                raise ValueError(f"{name} wrote a warning:\n{output.text}")
            cell.outputs.remove(output)
    return notebook


def describe_staleness(source: Path) -> str | None:
    """Return why the committed notebook does not match its source, or None if it does."""
    if not get_notebook_path(source).exists():
        return "has no notebook"
    notebook, expected = (
        read_notebook(get_notebook_path(source)),
        hash_cells(read_source_cells(source)),
    )
    if get_stored_hash(notebook) != expected:
        return "was executed from another version of its source"
    if hash_cells(notebook.cells) != expected:
        return "was edited as a notebook, not in its source"
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    if [cell.execution_count for cell in code] != list(range(1, len(code) + 1)):
        return "was not executed from top to bottom"
    if any(output.output_type == "error" for cell in code for output in cell.outputs):
        return "holds an error"
    return None
