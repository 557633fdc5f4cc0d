"""The classes with which a problem set's author defines each graded task."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch

Arrays = dict[str, np.ndarray]
GRADIENT_FLOWS = "a gradient flows from the result to the input"


class Case:
    """One test input of a task.

    Args:
        description: A few words that identify the case in the feedback.
        **inputs: The answer's arguments, in order.
    """

    def __init__(self, description: str, /, **inputs: Any) -> None:
        self.description, self.inputs = description, inputs


@dataclass(init=False)
class Mistake:
    """A known wrong answer, written as edits to the solution's source.

    Args:
        hint: The message for an answer whose outputs match this one's.
        *edits: Pairs ``(old, new)``, where ``old`` occurs in the solution exactly once.
    """

    hint: str
    edits: tuple[tuple[str, str], ...]

    def __init__(self, hint: str, *edits: tuple[str, str]) -> None:
        self.hint, self.edits = hint, edits


class Task:
    """Seeded test cases, a call and a comparison. Subclass it next to the solution.

    The same call is made on the student's answer, the solution and each known mistake. The
    answer passes a case if the observations of its output match the solution's.

    Attributes:
        name: The function or class that the student writes.
        points: The score of an answer that passes every case.
        hints: Three hints, from the least to the most specific.
        mistakes: The known wrong answers.
        starter: For a repair task, the edits that turn the solution into the faulty starter code.
        library: Dotted names of the modules, functions and classes that an answer may not call,
            such as ``"course_lib.geometry.knn"``. Loading the set fails if one does not exist.
        returns: A name for each value that the answer returns.
        tolerance: The absolute and the relative tolerance of each observation.
    """

    name: ClassVar[str]
    points: ClassVar[int] = 1
    hints: ClassVar[tuple[str, str, str]]
    mistakes: ClassVar[tuple[Mistake, ...]]
    starter: ClassVar[tuple[tuple[str, str], ...]] = ()
    library: ClassVar[tuple[str, ...]] = ()
    returns: ClassVar[tuple[str, ...]] = ("result",)
    tolerance: ClassVar[float] = 1e-4

    def cases(self, generator: torch.Generator) -> Iterable[Case]:
        """Generate the test cases.

        Args:
            generator: The source of all randomness in the inputs.

        Returns:
            The cases, smallest first, so that the first failure is easy to read.
        """
        raise NotImplementedError

    def call(self, answer: Callable[..., Any], *inputs: Any) -> Any:
        """Run an answer on one case.

        Args:
            answer: The function or class.
            *inputs: The case's inputs, in order.

        Returns:
            The values that ``returns`` names, or a dict of arrays by name.
        """
        return answer(*inputs)

    def observe(self, case: Case, output: Arrays) -> dict[str, Any]:
        """Reduce an output to what is compared. Override it if right answers may differ.

        Args:
            case: The inputs.
            output: The result of :meth:`call`, as arrays by name.

        Returns:
            Arrays, numbers or booleans, by the description that the feedback shows.
        """
        return output

    def draw(self, case: Case, output: Arrays) -> Any:
        """Visualise an output for the feedback.

        Args:
            case: The inputs.
            output: The result of :meth:`call`, as arrays by name.

        Returns:
            A panel for ``viz.show``, or ``None`` for no figure.
        """
        return None


def value_and_gradient(
    answer: Callable[..., Any], name: str, first: torch.Tensor, *rest: Any
) -> Any:
    """Call a differentiable answer, for use in :meth:`Task.call`.

    Args:
        answer: The function.
        name: The name of its result in the feedback.
        first: The first argument, of any shape.
        *rest: The other arguments.

    Returns:
        A dict with the result, whether it is differentiable, and the gradient of its sum with
        respect to ``first``; or ``None`` if the answer returns ``None``.
    """
    first = first.clone().requires_grad_()
    value = answer(first, *rest)
    if value is None:
        return None
    if getattr(value, "requires_grad", False):
        value.sum().backward()
    gradient = torch.full_like(first, torch.nan) if first.grad is None else first.grad
    return {
        name: value,
        GRADIENT_FLOWS: first.grad is not None,
        "its gradient (all NaN if none flows)": gradient,
    }
