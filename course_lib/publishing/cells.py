"""From a source file to notebook cells: what chapters and problem sets have in common."""

import hashlib
import json
import textwrap
from pathlib import Path
from typing import Any

import jupytext
import nbformat
import yaml
from nbformat import NotebookNode

from course_lib.storage import atomic_write, require_clone

KERNEL = {"display_name": "Python 3", "language": "python", "name": "python3"}

_SET_UP = """\
# Set-up: installs the course on Colab, and does nothing where it is installed already.
COURSE_SOURCE = {source}  # for pip: "git+" and the repository's address, or an uploaded wheel
DRIVE_FOLDER = ""  # on Colab, a directory of your Drive in which to keep data sets and checkpoints

import importlib.util
import subprocess
import sys

# A leftover directory named course_lib has no origin, and is not the library.
if getattr(importlib.util.find_spec("course_lib"), "origin", None) is None:
    if not COURSE_SOURCE:
        raise RuntimeError("The course is not installed. Set COURSE_SOURCE in this cell.")
    subprocess.run([sys.executable, "-m", "pip", "install", "--quiet", COURSE_SOURCE], check=True)
    importlib.invalidate_caches()

from course_lib.notebook import set_up

set_up(DRIVE_FOLDER)"""
_CLAIMS = """\
# What the text says about these results. If your run differs, this prints a note and continues.
from course_lib.notebook import check_claims

with check_claims():
"""

# The tags that an author writes, and those that Jupyter Book and nbval need for them.
_IMPLIED_TAGS = {"set-up": "remove-cell", "claims": "remove-cell", "checked": "nbval-check-output"}


def read_repository_settings() -> dict[str, str]:
    """The ``url`` and ``branch`` from ``_config.yml``. The address is empty until published."""
    config = require_clone("Publishing") / "_config.yml"
    return yaml.safe_load(config.read_text(encoding="utf-8"))["repository"]


def read_source_cells(path: Path) -> list[NotebookNode]:
    """The cells of a jupytext source, with the set-up cell filled in and implied tags added."""
    cells = jupytext.read(path, fmt="py:percent").cells
    address = read_repository_settings()
    pip_source = f"git+{address['url']}@{address['branch']}" if address["url"] else ""
    for cell in cells:
        tags = get_tags(cell)
        cell.metadata.pop("lines_to_next_cell", None)
        if "set-up" in tags:
            cell.source = format_set_up_cell(pip_source)
        if "claims" in tags:
            cell.source = _CLAIMS + textwrap.indent(cell.source, "    ")
            cell.metadata["jupyter"] = {"source_hidden": True}
        tags.extend([_IMPLIED_TAGS[tag] for tag in tags if tag in _IMPLIED_TAGS])
    return cells


def format_set_up_cell(pip_source: str) -> str:
    return _SET_UP.format(source=json.dumps(pip_source))


def set_pip_source(pip_source: str, notebook: NotebookNode) -> None:
    """Point a notebook's set-up cell at ``pip_source``."""
    for cell in notebook.cells:
        if "set-up" in get_tags(cell):
            cell.source = format_set_up_cell(pip_source)
    notebook.metadata["course"]["source_sha256"] = hash_cells(notebook.cells)


def get_tags(cell: NotebookNode) -> list[str]:
    return cell.metadata.get("tags", [])


def hash_cells(cells: list[NotebookNode]) -> str:
    """A hash of everything that an author wrote in these cells, and of no output."""
    contents = [
        [
            cell.cell_type,
            cell.source,
            get_tags(cell),
            *map(cell.metadata.get, ("headline", "gloss")),
        ]
        for cell in cells
    ]
    return hashlib.sha256(json.dumps(contents).encode()).hexdigest()


def get_stored_hash(notebook: NotebookNode) -> str | None:
    return notebook.metadata.get("course", {}).get("source_sha256")


def create_notebook(cells: list[NotebookNode]) -> NotebookNode:
    """A notebook stamped with the hash of its cells, whose ids depend on position alone."""
    for position, cell in enumerate(cells):
        cell["id"] = f"cell-{position}"
    metadata: dict[str, Any] = {
        "kernelspec": KERNEL,
        "language_info": {"name": "python", "pygments_lexer": "ipython3"},
        "course": {"source_sha256": hash_cells(cells)},
    }
    return nbformat.v4.new_notebook(cells=cells, metadata=metadata)


def read_notebook(path: Path) -> NotebookNode:
    return nbformat.read(path, as_version=4)


def write_notebook(notebook: NotebookNode, path: Path) -> None:
    with atomic_write(path) as temporary_path:
        nbformat.write(notebook, temporary_path)
