"""Describing an exception in terms of the student's own code."""

import ast
import inspect
import re
import textwrap
import traceback
from types import CodeType, FrameType
from typing import Any

from .library_calls import INSTALLED_PATHS
from .outcomes import BLANK, Failure
from .problem_sets import list_solution_files

# The statements of a stub as it is handed out: a docstring, set-up in __init__, and the raise.
_STUB_STATEMENT = re.compile(
    r"""['"].*|pass|\.\.\.|super\(.*|self\.(\w+) = \1|raise NotImplementedError.*""", re.DOTALL
)


def describe_exception(error: BaseException) -> Failure:
    """Describe an exception at the last line of the student's code in its traceback.

    Args:
        error: An exception from defining or calling an answer.

    Returns:
        The failure. Its kind is the exception's name, unless the cause is recognised.
    """
    kind = type(error).__name__
    if isinstance(error, SyntaxError):
        location = f"at line {error.lineno} of {error.filename}"
        return Failure(kind, f"{kind}: {error.msg}\n{location}:\n    {(error.text or '').strip()}")
    hidden_paths = (*INSTALLED_PATHS, *map(str, list_solution_files().values()))
    frames = [
        frame
        for frame, _ in traceback.walk_tb(error.__traceback__)
        if not frame.f_code.co_filename.startswith(hidden_paths)
    ]
    is_stub = isinstance(error, NotImplementedError) and not error.args  # torch's have a message
    if not frames:
        message = f"{kind} while calling your answer or using its result: {error}"
        return BLANK if is_stub else Failure(kind, message)

    summaries = traceback.extract_tb(error.__traceback__)
    last = [entry for entry in summaries if not entry.filename.startswith(hidden_paths)][-1]
    is_cell = "ipykernel" in last.filename or "<ipython" in last.filename
    source_name = "its cell" if is_cell else last.filename
    location = f"in {last.name}, at line {last.lineno} of {source_name}:\n    {last.line}"
    if is_stub and last is summaries[-1]:
        return _describe_stub(frames, location)
    if "numpy() on Tensor that requires grad" in str(error):
        return Failure("detached", f"{kind}: {error}\n{location}")
    return Failure(kind, f"{kind}: {error}\n{location}")


def _describe_stub(frames: list[FrameType], location: str) -> Failure:
    """Distinguish a leftover ``raise``, an unfinished helper or method, and a blank answer."""
    code, instance = frames[-1].f_code, frames[-1].f_locals.get("self")
    if _has_implementation(code):
        return Failure("leftover", f"NotImplementedError\n{location}")
    methods = (x.__code__ for x in vars(type(instance)).values() if inspect.isfunction(x))
    if len(frames) > 1 or any(map(_has_implementation, methods)):
        message = f"Your answer needs `{code.co_qualname}`, which is not written yet."
        return Failure("unfinished", f"{message}\n{location}")
    return BLANK


def _has_implementation(code: CodeType) -> bool:
    try:
        definition: Any = ast.parse(textwrap.dedent(inspect.getsource(code))).body[0]
        return not all(_STUB_STATEMENT.fullmatch(ast.unparse(node)) for node in definition.body)
    except (OSError, SyntaxError, AttributeError):  # no source, as under %%time
        parameters = code.co_varnames[: code.co_argcount]
        return bool({*code.co_names} - {"NotImplementedError", "super", "__init__", *parameters})
