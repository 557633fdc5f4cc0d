"""The course's experiment cells: their own scope in a notebook, and their recognition in a file."""

import ast
import builtins
import hashlib
import sys
from collections.abc import Collection
from typing import Any

from .cells import read_cells
from .problem_sets import map_tasks_to_sets
from .released_experiments import RELEASED_FINGERPRINTS

MAGIC_NAME = "experiment"


class ExperimentScope:
    """The globals that all ``%%experiment`` cells of a notebook share.

    An experiment reads the student's names but never rebinds them. Its own names are copied to the
    notebook where they are unused there, so that the student can inspect the results.

    Args:
        shell: The notebook's IPython shell.
    """

    def __init__(self, shell: Any) -> None:
        self.shell = shell
        # Python looks up a missing global in __builtins__, which gives a scope its parent.
        self.parent: dict[str, Any] = {}
        self.namespace: dict[str, Any] = {"__name__": "__main__", "__builtins__": self.parent}
        self.exported: dict[str, Any] = {}

    def run_cell(self, _arguments: str, source: str) -> Any:
        """Run a cell of the course's experiment, without rebinding any of your names."""
        self.parent.update(vars(builtins) | self.shell.user_ns)
        source = self.shell.transform_cell(source)
        file_name = self.shell.compile.cache(source)
        module: Any = ast.parse(source, file_name)
        # As in any cell, the value of a final expression is displayed.
        has_value = module.body and isinstance(module.body[-1], ast.Expr)
        value: Any = ast.Expression(module.body.pop().value) if has_value else "None"
        try:
            exec(compile(module, file_name, "exec"), self.namespace)
            return eval(compile(value, file_name, "eval"), self.namespace)
        finally:
            self._export_names(self.shell.user_ns)

    def _export_names(self, user_namespace: dict[str, Any]) -> None:
        task_names = map_tasks_to_sets()
        for name, value in list(self.namespace.items()):
            if name in task_names and getattr(value, "__name__", None) == name:
                # The student wrote an answer in this cell.
                user_namespace[name] = self.parent[name] = self.namespace.pop(name)
            elif name not in user_namespace or user_namespace[name] is self.exported.get(
                name, self
            ):
                user_namespace[name] = self.exported[name] = value


def register_magic() -> None:
    """Define ``%%experiment`` in the running IPython shell, if there is one."""
    if shell := "IPython" in sys.modules and sys.modules["IPython"].get_ipython():
        scope = ExperimentScope(shell)
        # IPython sets attributes on a magic, which a bound method does not allow.
        shell.register_magic_function(lambda *cell: scope.run_cell(*cell), "cell", MAGIC_NAME)


def compute_fingerprint(node: ast.stmt) -> str:
    """Return a hash of the statement ``node`` that ignores its comments and layout."""
    return hashlib.sha256(ast.unparse(node).encode(errors="replace")).hexdigest()[:8]


def list_fingerprints(source: str) -> list[str]:
    """Return the fingerprints of the experiment in ``source``, a problem set's source.

    The experiment is the code after the last answer, except the tasks and the total.
    """
    fingerprints: list[str] = []
    for cell in read_cells(".py", source):
        if '"answer"' in cell.metadata:
            fingerprints = []
        elif cell.is_code and '"grader"' not in cell.metadata and "\ntotal(" not in cell.source:
            fingerprints += map(compute_fingerprint, ast.parse(cell.source).body)
    return fingerprints


def identify_experiment(nodes: list[ast.stmt], fingerprints: Collection[str]) -> list[bool]:
    """Tell which statements of one cell belong to the course's experiment.

    A student may write a line such as ``torch.manual_seed(0)`` too, so a match counts only if it
    is alone in its cell, is next to another, or calls ``yours_or_ours``.

    Args:
        nodes: The cell's top-level statements.
        fingerprints: Those of the current experiment. The released ones always count.

    Returns:
        One flag for each statement.
    """
    known = {*fingerprints, *RELEASED_FINGERPRINTS.split()}
    matches = [len(nodes) == 1, *(compute_fingerprint(node) in known for node in nodes), False]
    return [
        matches[i] and (matches[i - 1] or matches[i + 1] or "yours_or_ours" in ast.unparse(node))
        for i, node in enumerate(nodes, 1)
    ]
