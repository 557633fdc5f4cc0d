"""Which modules a fused layer may replace.

A fused layer reads its submodules' parameters without calling them. That is valid only for the
modules that it was written for, so each table entry has a regular expression for their structure,
in which ``nn.Linear(bias=False)`` reads ``Linear<weight;>``. A hook, a subclass, a parametrisation
or a replaced ``forward`` changes that description, and the reference runs.
"""

import functools
import operator
import re
from collections.abc import Sequence
from typing import Any

from torch import nn

_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
_GLOBAL_HOOKS = [getattr(nn.modules.module, f"_global{name}") for name in _HOOKS]
_MODIFIED = "?"
_get_hooks = operator.itemgetter(*_HOOKS)


def has_structure(arguments: Sequence[Any], pattern: str) -> bool:
    """Test whether the modules among ``arguments`` have no hooks, and match ``pattern``."""
    description = "".join([_describe(each) for each in arguments if isinstance(each, nn.Module)])
    return not any(_GLOBAL_HOOKS) and _matches(pattern, description)


def _describe(module: Any) -> str:
    state, description = vars(module), _get_opening(module.__class__)
    if "forward" in state or any(_get_hooks(state)):
        return _MODIFIED
    for name, parameter in state["_parameters"].items():
        if parameter is not None:  # ``functional_call`` substitutes plain tensors
            description += f"{name};" if isinstance(parameter, nn.Parameter) else _MODIFIED
    for name, buffer in state["_buffers"].items():
        if buffer is not None:
            description += f"{name};"
    for child in state["_modules"].values():
        if child is not None:
            description += _describe(child)
    return description + ">"


@functools.lru_cache(maxsize=256)
def _get_opening(cls: Any) -> str:
    is_known = cls.__module__.startswith(("torch.nn.modules.", "course_lib.models."))
    return f"{cls.__name__}<" if is_known else _MODIFIED


@functools.cache
def _matches(pattern: str, description: str) -> bool:
    return re.fullmatch(pattern, description) is not None
