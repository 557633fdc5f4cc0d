"""The one switch between an operation's reference implementation and its kernels."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, cast

import torch
from torch.autograd import forward_ad

from .layer_table import LAYER_KERNELS
from .operation_table import OPERATION_KERNELS

_KERNELS = OPERATION_KERNELS | LAYER_KERNELS
_kernels_enabled = ContextVar("kernels_enabled", default=True)


@contextmanager
def plain_definitions() -> Iterator[None]:
    """Run the reference implementation of every operation and layer within this block.

    Example:
        >>> with geometry.plain_definitions():
        ...     geometry.knn([[0.0], [1.0], [3.0]], 2).indices.tolist()
        [[0, 1], [1, 0], [2, 1]]
    """
    token = _kernels_enabled.set(False)
    try:
        yield
    finally:
        _kernels_enabled.reset(token)


def is_tracing() -> bool:
    """Test whether torch is tracing or transforming the operations that run.

    Kernels are opaque to these mechanisms, and most of them forbid branching on a tensor's values.

    Returns:
        True under ``torch.compile``, ``torch.export``, ``torch.jit.trace``, a ``torch.func``
        transform or forward-mode differentiation.
    """
    return (
        torch.compiler.is_compiling()
        or torch._C._are_functorch_transforms_active()
        or torch.jit.is_tracing()
        or forward_ad._current_level >= 0
    )


def select_implementation[Reference: Callable[..., Any]](
    reference: Reference, *arguments: Any
) -> Reference:
    """Return the kernel that applies to ``reference(*arguments)``, or else ``reference``.

    Args:
        reference: The operation's reference implementation. Its qualified name identifies the
            operation.
        arguments: The arguments of the call. The first floating-point tensor or array among them
            gives the device and the dtype.

    Returns:
        A function with the signature and the results of ``reference``.
    """
    if is_tracing() or not _kernels_enabled.get():
        return reference
    for kernel in _KERNELS.get(reference.__qualname__, ()):
        if kernel.accepts(arguments):
            return kernel.load(reference)
    return reference


def dispatch_to_kernel[Reference: Callable[..., Any]](reference: Reference) -> Reference:
    """Decorate a reference implementation, so that a kernel replaces it wherever one applies.

    Args:
        reference: A function or method in plain torch, which defines the result.

    Returns:
        A function that calls the choice of :func:`select_implementation`.
    """

    @functools.wraps(reference)
    def call(*arguments: Any, **keywords: Any) -> Any:
        implementation = select_implementation(reference, *arguments, *keywords.values())
        return implementation(*arguments, **keywords)

    return cast(Reference, call)
