"""The library of *Deep Learning on Point Clouds*.

Import the part you need, as in ``from course_lib import data, geometry, viz``. This module
itself loads nothing heavy, so that the ``course`` command starts at once.
"""

import importlib
from types import ModuleType

_PARTS = ("applications", "data", "embedding", "geometry", "grading", "models", "training", "viz")


def __getattr__(name: str) -> ModuleType:
    if name in _PARTS:
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
