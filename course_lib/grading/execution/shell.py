"""An IPython shell that parses a submitted file, and executes one top-level statement at a time."""

import ast
import asyncio
import inspect
import re
import sys
from collections.abc import Iterator
from typing import Any

from IPython.core.interactiveshell import InteractiveShell

from ..cells import Cell
from ..experiments import MAGIC_NAME
from ..statements import Statement, cache_source, make_statement

_DEFINED_NAME = re.compile(r"(?m)^ ?(?:def|class)[ \t]+(\w+)")
_STATEMENT_START = re.compile(r"(?m)^(?=[A-Za-z_@])(?!(?:else|elif|except|finally)\b)")
_INSTALLER = re.compile(r"\b(pip[\d.]*|uv|conda|(micro)?mamba|apt(-get)?)\s")
_TRANSPARENT_MAGICS = ("time", "capture", "prun", MAGIC_NAME)  # their bodies bind globals


class InvalidCode(ast.Pass):
    """A placeholder for source that does not parse. Executing it raises ``error``."""

    error: Exception


class SubmissionShell(InteractiveShell):
    """IPython with no front end. It installs no packages and runs no benchmarks."""

    def system(self, command: str) -> None:
        """Run the shell ``command`` of a ``!`` line or ``%pip``, unless it is an installer's."""
        if not _INSTALLER.search(command):
            self.system_raw(command)

    def ask_exit(self) -> None:
        """Make ``exit()`` end only the statement or task that calls it."""
        sys.exit()

    def init_magics(self) -> None:
        """Disable the magics that only cost time, and treat scripts like ``!`` lines."""
        super().init_magics()
        for name in ("timeit", "matplotlib"):
            self.register_magic_function(lambda line, cell=None: None, "line_cell", name)
        for name in ("bash", "sh", "shell"):
            self.register_magic_function(lambda line, cell: self.system(cell), "cell", name)

    def parse_file(self, file_name: str, cells: list[Cell]) -> list[list[Statement]]:
        """Parse a notebook or script, with IPython's syntax.

        Args:
            file_name: The name that tracebacks show.
            cells: The file's cells.

        Returns:
            The top-level statements of each code cell.
        """
        code_cells, parsed = [cell for cell in cells if cell.is_code], []
        cache_source("".join(cell.source for cell in code_cells), file_name)
        for number, cell in enumerate(code_cells, 1):
            if cell.first_line is None:
                cache_source(cell.source, name := f"{file_name}, code cell {number}")
                parsed.append(list(self._parse_cell(cell.source, name, 0)))
            else:  # a cell magic must come first, so blank out the marker
                source = re.sub(r"\A# ?%%.*", "", cell.source)
                parsed.append(list(self._parse_cell(source, file_name, cell.first_line)))
        return parsed

    def _parse_cell(self, source: str, file_name: str, first_line: int) -> Iterator[Statement]:
        first_line += source[: -len(source.lstrip()) or None].count("\n")  # IPython strips these
        source = re.sub(r"\A\s*\n", "", source)
        try:
            nodes = ast.parse("\n" * first_line + self.transform_cell(source), file_name).body
        except Exception as error:  # IPython's tokeniser raises more than SyntaxError
            yield from self._parse_invalid_cell(source, file_name, first_line, error)
            return
        for node in nodes:
            match node:
                case ast.Expr(
                    ast.Call(
                        ast.Attribute(attr="run_cell_magic"),
                        [ast.Constant(magic), _, ast.Constant(str(body))],
                    )
                ) if magic in _TRANSPARENT_MAGICS:
                    for each in self._parse_cell(body, file_name, node.lineno):
                        yield each._replace(is_scoped=True) if magic == MAGIC_NAME else each
                case ast.Import(aliases):  # a missing package must not cost the others
                    imports = (ast.copy_location(ast.Import([each]), node) for each in aliases)
                    yield from (make_statement(file_name, each) for each in imports)
                case _:
                    yield make_statement(file_name, node)

    def _parse_invalid_cell(
        self, source: str, file_name: str, first_line: int, error: Exception
    ) -> Iterator[Statement]:
        """Split at unindented lines, so that a syntax error costs only its own statement."""
        parts = [""]
        for part in filter(None, _STATEMENT_START.split(source)):
            parts[-1] += part
            if not part.startswith("@"):  # a decorator belongs to what follows it
                parts.append("")
        if source in parts:
            node = InvalidCode()
            node.error = error
            yield Statement(file_name, node, set(_DEFINED_NAME.findall(source)), set())
            return
        for part in parts:
            yield from self._parse_cell(part, file_name, first_line)
            first_line += part.count("\n")

    def execute_statement(self, statement: Statement) -> None:
        """Execute ``statement`` in the user's namespace, and propagate its exceptions."""
        if isinstance(statement.node, InvalidCode):
            raise statement.node.error
        module: Any = ast.Module([statement.node], [])
        with self.compile.extra_flags(ast.PyCF_ALLOW_TOP_LEVEL_AWAIT):
            result = eval(self.compile(module, statement.file_name, "exec"), self.user_ns)
        if inspect.iscoroutine(result):
            asyncio.run(result)
