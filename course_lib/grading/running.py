"""Calling an answer on one case, and reducing the result to plain data."""

import contextlib
import copy
import dataclasses
import io
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import numpy as np
import torch

from .library_calls import record_library_calls
from .outcomes import MAX_TEXT_LENGTH, Failure, Outcome, Output, sanitise_text
from .problem_sets import SOLUTIONS
from .task import Case, Task
from .tracebacks import describe_exception

is_case_running = ContextVar("is_case_running", default=False)
_OMISSION = "\n[… output omitted …]\n"


class _BoundedStream(io.TextIOBase):
    """A text stream that keeps only the start and the end of a long output."""

    text = ""

    def write(self, text: str) -> int:
        self.text += text
        if len(self.text) > MAX_TEXT_LENGTH:
            length = (MAX_TEXT_LENGTH - len(_OMISSION)) // 2
            self.text = self.text[:length] + _OMISSION + self.text[-length:]
        return len(text)


def run_case(
    task: Task, answer: Callable[..., Any], case: Case, forbid_library: bool = False
) -> Outcome:
    """Call an answer on a copy of a case's inputs, with a fixed random state.

    Args:
        task: The task, whose ``call`` method calls the answer.
        answer: The function or class.
        case: The inputs.
        forbid_library: Whether a call to ``task.library`` or to a solution is a failure.

    Returns:
        The named outputs or a failure, with what the answer printed. A ``BaseException`` such as
        a timeout propagates, with the printed text as its ``stdout`` attribute.
    """
    stream, token = _BoundedStream(), is_case_running.set(True)
    try:
        with contextlib.redirect_stdout(stream), contextlib.redirect_stderr(stream):
            outcome = _call_answer(task, answer, case, forbid_library)
    except BaseException as error:
        vars(error)["stdout"] = sanitise_text(stream.text)
        raise
    finally:
        is_case_running.reset(token)
    if isinstance(outcome, Failure):
        return dataclasses.replace(outcome, stdout=sanitise_text(stream.text))
    outcome.stdout = sanitise_text(stream.text)
    return outcome


def _call_answer(
    task: Task, answer: Callable[..., Any], case: Case, forbid_library: bool
) -> Outcome:
    inputs = copy.deepcopy(case.inputs)
    recorder: Any = contextlib.nullcontext([])
    if forbid_library:
        recorder = record_library_calls(tuple(task.library), SOLUTIONS)
    with torch.random.fork_rng(devices=[]), torch.enable_grad(), recorder as calls:
        torch.default_generator.manual_seed(0)
        try:
            result = task.call(answer, *inputs.values())
        except (Exception, SystemExit) as error:
            result = describe_exception(error)
    if calls:
        message = f"Your answer calls `{calls[0]}`, which this task excludes. Write it yourself."
        return Failure("library", message)
    if isinstance(result, Failure):
        return result
    for name, value in inputs.items():
        if isinstance(value, torch.Tensor) and not np.array_equal(
            value.numpy(force=True), case.inputs[name].numpy(force=True), equal_nan=True
        ):
            message = f"Your answer changes its input `{name}` in place. Work on a copy."
            return Failure("form", message)
    return _convert_result(task, result)


def _convert_result(task: Task, result: Any) -> Outcome:
    expected_names = f"({', '.join(task.returns)})"
    if result is None:
        return Failure("form", "Your answer returns None. Is a `return` missing?")
    if type(result).__module__ == "torch.return_types" and len(task.returns) == 1:
        message = "Your answer returns both values and indices. Select one, as in `.values`."
        return Failure("form", message)
    if isinstance(result, list) and len(result) == len(task.returns) > 1:
        message = f"Your answer returns a list; it should return the tuple {expected_names}."
        return Failure("list", message)
    if not isinstance(result, dict):
        values = result if isinstance(result, tuple) else (result,)
        if len(values) != len(task.returns):
            description = f"{len(values)} value(s), as a {type(result).__name__}"
            message = f"Your answer returns {description}; it should return {expected_names}."
            return Failure("form", message)
        result = dict(zip(task.returns, values, strict=True))
    output = Output()
    for name, value in result.items():
        with contextlib.suppress(ValueError, TypeError, RuntimeError):
            output[name] = np.array(value.numpy(force=True) if torch.is_tensor(value) else value)
        if name not in output or output[name].dtype.kind not in "biuf":
            description = f"{type(value).__name__} {getattr(value, 'dtype', '')}".strip()
            message = f"`{name}` should be a dense tensor of numbers, but is a {description}."
            return Failure("form", message)
    return output
