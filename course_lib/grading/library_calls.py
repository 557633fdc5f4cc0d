"""Detecting an answer's calls to the code that its task's ``library`` entries exclude."""

import contextlib
import functools
import importlib.util
import inspect
import pkgutil
import sys
import sysconfig
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from types import FrameType
from typing import Any

from course_lib.kernels.dispatch import select_implementation

_LIBRARY_DIRECTORY = Path(__file__).parents[1]
_KERNEL_DIRECTORIES = (_LIBRARY_DIRECTORY / "kernels/cpu", _LIBRARY_DIRECTORY / "kernels/cuda")
INSTALLED_PATHS = (
    str(_LIBRARY_DIRECTORY),
    "<frozen",
    "<task>",
    *(sysconfig.get_path(kind) for kind in ("stdlib", "purelib")),
)
"""The prefixes of the file names of all code that is not the student's."""


@dataclass
class ExcludedCode:
    """The code that a task's ``library`` entries resolve to.

    Attributes:
        functions: The entry of each excluded function or method, by the id of its code.
        paths: The file of each excluded module, and the directory of each excluded package.
        public_names: For the file of each excluded function or class, its package's ``__all__``.
            The file's other names are implementation details, and may not be called directly.
    """

    functions: dict[int, str] = field(default_factory=dict)
    paths: tuple[Path, ...] = ()
    public_names: dict[str, list[str]] = field(default_factory=dict)


@functools.cache
def resolve_library(entries: tuple[str, ...]) -> ExcludedCode:
    """Resolve a task's ``library`` entries.

    Args:
        entries: Dotted names of modules, functions or classes.

    Returns:
        The code that they name.

    Raises:
        ValueError: If an entry names no module, and no function or class written in Python.
    """
    excluded = ExcludedCode()
    for entry in entries:
        try:
            _add_entry(excluded, entry)
        except (ImportError, AttributeError, TypeError, ValueError) as error:
            raise ValueError(
                f"The library entry {entry!r} is no module, function or class ({error})."
            ) from error
    return excluded


def _add_entry(excluded: ExcludedCode, entry: str) -> None:
    parent_name, _, name = entry.rpartition(".")
    parent = pkgutil.resolve_name(parent_name) if parent_name else None
    target: Any = getattr(parent, name, None)
    target = inspect.unwrap(target)
    if target is None or inspect.ismodule(target):  # located without the cost of importing it
        spec = importlib.util.find_spec(target.__name__ if target else entry)
        if spec is None or spec.origin is None or not spec.has_location:
            raise ImportError("it has no source file")
        excluded.paths += tuple(map(Path, spec.submodule_search_locations or [spec.origin]))
        return
    members = vars(target).values() if inspect.isclass(target) else [target]
    functions = list(filter(inspect.isfunction, map(inspect.unwrap, members)))
    if not functions:
        raise TypeError("it has no Python code")
    excluded.functions |= {id(function.__code__): entry for function in functions}
    if hasattr(parent, "__all__"):
        excluded.public_names[inspect.getfile(target)] = vars(parent)["__all__"]


@contextlib.contextmanager
def record_library_calls(entries: tuple[str, ...], module: str) -> Iterator[list[str]]:
    """Record the calls to excluded code and to the solutions, however they were imported.

    Args:
        entries: A task's ``library`` entries.
        module: The ``__name__`` under which the solutions are loaded.

    Yields:
        A list that receives the name of the first such call.
    """
    excluded, calls = resolve_library(entries), list[str]()

    def on_event(frame: FrameType, event: str, _: Any) -> None:
        name = event == "call" and not calls and _get_excluded_name(frame, excluded, module)
        if name and not _is_importing(frame, start):
            calls.append(name)

    start, previous_profiler = sys._getframe(2), sys.getprofile()
    sys.setprofile(on_event)
    try:
        yield calls
    finally:
        sys.setprofile(previous_profiler if callable(previous_profiler) else None)


def _get_excluded_name(frame: FrameType, excluded: ExcludedCode, module: str) -> str | None:
    code, module_name = frame.f_code, frame.f_globals.get("__name__")
    if code is select_implementation.__code__:  # a kernel may run in place of the reference
        reference = inspect.unwrap(frame.f_locals["reference"])
        code, module_name = reference.__code__, reference.__module__
    name = code.co_qualname.partition(".")[0]
    is_excluded = module_name == module or _is_under(code.co_filename, excluded.paths)
    is_private = name not in excluded.public_names.get(code.co_filename, [name])
    if frame.f_back and (is_private or _is_under(code.co_filename, _KERNEL_DIRECTORIES)):
        is_excluded |= not frame.f_back.f_code.co_filename.startswith(INSTALLED_PATHS)
    return excluded.functions.get(id(code), f"{module_name}.{name}" if is_excluded else None)


@functools.cache
def _is_under(file_name: str, paths: tuple[Path, ...]) -> bool:
    return any(map(Path(file_name).is_relative_to, paths))


def _is_importing(frame: FrameType | None, start: FrameType) -> bool:
    """Return whether the call is part of an import, which executes a module's body."""
    while frame and frame is not start and "<frozen importlib" not in frame.f_code.co_filename:
        frame = frame.f_back
    return frame is not start
