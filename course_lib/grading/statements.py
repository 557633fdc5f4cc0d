"""Top-level statements: the global names that each binds and reads, and their dependencies."""

import ast
import dis
import linecache
from collections.abc import Iterable, Sequence
from types import CodeType
from typing import Any, NamedTuple

DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
IMPORTS = (ast.Import, ast.ImportFrom)


class Statement(NamedTuple):
    """A top-level statement.

    Attributes:
        file_name: The file or notebook cell that tracebacks name.
        node: The syntax tree.
        writes: The global names that it binds or mutates.
        reads: The global names that it uses.
        is_scoped: Whether it is in an ``%%experiment`` cell.
    """

    file_name: str
    node: ast.stmt
    writes: set[str]
    reads: set[str]
    is_scoped: bool = False


def make_statement(file_name: str, node: ast.stmt) -> Statement:
    """Return ``node``, from the file ``file_name``, with the names that it writes and reads."""
    return Statement(file_name, node, find_bound_names(node), find_global_names(node))


def parse_source(source: str, file_name: str) -> list[Statement]:
    """Return the top-level statements of ``source``, which tracebacks will call ``file_name``."""
    cache_source(source, file_name)
    return [make_statement(file_name, node) for node in ast.parse(source, file_name).body]


def cache_source(source: str, file_name: str) -> None:
    """Let tracebacks and ``inspect`` quote ``source``, although ``file_name`` is not on disk."""
    linecache.cache[file_name] = (len(source), None, source.splitlines(keepends=True), file_name)


def find_bound_names(node: ast.AST) -> set[str]:
    """Return the names that ``node`` binds, or visibly mutates as ``sizes["k"] = 3`` does."""
    match node:
        case _ if isinstance(node, DEFINITIONS):
            return {node.name}
        case ast.alias(name, alias):
            return {(alias or name).partition(".")[0]}
        case ast.Lambda() | ast.comprehension():
            return set()
        case ast.Name() | ast.Attribute() | ast.Subscript() if not isinstance(node.ctx, ast.Load):
            return _find_root_name(node)
        case ast.Call(ast.Attribute(target, "append" | "extend" | "update")):
            return _find_root_name(target)
        case ast.Call(ast.Name("setattr"), [target, *_]):
            return _find_root_name(target)
    return set().union(*map(find_bound_names, ast.iter_child_nodes(node)))


def _find_root_name(target: ast.expr) -> set[str]:
    while isinstance(target, ast.Attribute | ast.Subscript):
        target = target.value
    return {target.id} if isinstance(target, ast.Name) else set()


def find_global_names(node: ast.stmt) -> set[str]:
    """Return the globals that ``node`` uses, also inside its functions. Locals are excluded."""
    names: set[str] = set()
    try:
        pending = [compile(ast.Module([node], []), "", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)]
    except SyntaxError:  # parses but does not compile, as `return` outside a function
        return names
    while pending:
        code = pending.pop()
        pending += [constant for constant in code.co_consts if isinstance(constant, CodeType)]
        names |= {
            instruction.argval
            for instruction in dis.get_instructions(code)
            if instruction.opname in ("LOAD_GLOBAL", "STORE_GLOBAL", "LOAD_NAME")
        }
    return names


def find_dependencies(names: Iterable[str], statements: Sequence[Statement]) -> list[int]:
    """Find the statements that ``names`` transitively depend on.

    Args:
        names: Global names.
        statements: The statements to search.

    Returns:
        The statements' indices, in ascending order.
    """
    required, selected = {*names, "*"}, set[int]()  # `import *` may bind any name
    while added := {i for i, each in enumerate(statements) if each.writes & required} - selected:
        selected |= added
        required.update(*(statements[index].reads for index in added))
    return sorted(selected)


def select_statements(statements: list[Statement], name: str) -> list[Statement]:
    """Return those of ``statements`` that the global ``name`` depends on, in order."""
    return [statements[index] for index in find_dependencies([name], statements)]


def load_definition(statements: list[Statement], name: str, module_name: str = "answers") -> Any:
    """Execute the statements that ``name`` depends on.

    Args:
        statements: Trusted code.
        name: The global to load.
        module_name: The value of ``__name__`` in the new namespace.

    Returns:
        The value of ``name``.
    """
    namespace: dict[str, Any] = {"__name__": module_name}
    for statement in select_statements(statements, name):
        exec(compile(ast.Module([statement.node], []), statement.file_name, "exec"), namespace)
    return namespace[name]
