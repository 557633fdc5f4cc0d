"""The outcome of calling an answer on one case, and its JSON form for the sandbox's boundary."""

import base64
from dataclasses import astuple, dataclass
from typing import Any

import numpy as np

MAX_TEXT_LENGTH = 2000


class Output(dict[str, np.ndarray]):
    """An answer's return values, as arrays by name.

    Attributes:
        stdout: What the answer printed.
    """

    stdout = ""


@dataclass(frozen=True)
class Failure:
    """The reason why a call gave no output to compare.

    Attributes:
        kind: The name of an exception, or a lowercase category such as ``"blank"``,
            ``"library"``, ``"form"`` or ``"timeout"``.
        message: The description for the student.
        stdout: What the answer printed.
    """

    kind: str
    message: str
    stdout: str = ""


Outcome = Output | Failure

BLANK = Failure("blank", "Not answered yet.")
NO_GRADIENT = Failure("no gradient", "No gradient flows from your result.")
UNDEFINED = Failure("undefined", "Not defined. After a restart, run its cell again.")


def encode_outcome(outcome: Outcome) -> dict[str, Any]:
    """Convert an outcome to JSON data.

    Args:
        outcome: The outcome of one case.

    Returns:
        Data for :func:`decode_outcome`.
    """
    if isinstance(outcome, Failure):
        return {"failure": [text[:MAX_TEXT_LENGTH] for text in astuple(outcome)]}
    arrays = {
        name: [array.dtype.str, array.shape, base64.b64encode(array.tobytes()).decode()]
        for name, array in outcome.items()
    }
    return {"arrays": arrays, "stdout": outcome.stdout}


def decode_outcome(data: dict[str, Any]) -> Outcome:
    """Convert untrusted JSON data to an outcome with numeric arrays and bounded, printable text.

    Args:
        data: The result of :func:`encode_outcome`. Malformed data raises an exception.

    Returns:
        The outcome.
    """
    if "failure" in data:
        kind, message, stdout = map(sanitise_text, data["failure"])
        return Failure(kind[:80], message, stdout)
    output = Output()
    output.stdout = sanitise_text(data["stdout"])
    for name, (dtype, shape, encoded) in data["arrays"].items():
        if np.dtype(str(dtype)).kind not in "biuf":
            raise ValueError(f"The dtype of {name} must be numeric, got {dtype}.")
        output[name] = np.frombuffer(base64.b64decode(encoded), dtype).reshape(shape).copy()
    return output


def sanitise_text(text: object) -> str:
    """Truncate a student's text, and replace the characters that would control a terminal.

    Args:
        text: Any value.

    Returns:
        At most ``MAX_TEXT_LENGTH`` printable characters, tabs and newlines.
    """
    characters = str(text)[:MAX_TEXT_LENGTH]
    return "".join(
        char if char.isprintable() or char in "\t\n" else "\ufffd" for char in characters
    )
