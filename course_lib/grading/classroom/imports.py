"""Which helper modules a submitted file imports. Outside the sandbox, its code is only searched."""

import re
from collections.abc import Collection
from pathlib import Path

from .sources import File, describe_file

_IMPORT = r"(?:from +(?=[\w.]+ +import)|import +|%run +)([\w.]+(?:(?: +as +\w+)? *, *[\w.]+)*)"
_SEARCH_PATH = r"\bpath\.(?:append|insert|extend)\(([^)]{0,200})"


def find_imports(file: File, modules: list[File]) -> list[File]:
    """Return those of ``modules`` that ``file`` imports from its directory, directly or not."""
    importers, directory = [file], file.path.parent
    candidates = [module for module in modules if directory in module.path.parents]
    for importer in importers:
        statements = importer.find_all(_IMPORT) + importer.find_all(_SEARCH_PATH)
        names = re.findall(r"(?<![\w.])\w+", " ".join(statements))
        importers += [
            module
            for module in candidates
            if module.path.relative_to(directory).parts[0].removesuffix(".py") in names
            and module not in importers
        ]
    return importers[1:]


def list_adjacent_modules(file: File, root: Path) -> list[File]:
    """Return the modules beside ``file``, in the directory ``root``, if it imports all of them.

    Otherwise the directory may hold the instructor's own code, and none is returned.
    """
    paths = {*root.glob("*.py"), *root.glob("*/*.py")} - {root / file.path}
    modules = [describe_file(path, root) for path in sorted(paths)]
    return modules if len(find_imports(file, modules)) == len(modules) else []


def defines_task(file: File, task_names: Collection[str]) -> bool:
    """Return whether ``file`` defines a function or class with one of ``task_names``."""
    return any(name in task_names for name in file.find_all(r"(?:def|class) +(\w+)"))
