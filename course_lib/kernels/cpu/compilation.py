"""Decorators that compile the library's inner loops with numba."""

from collections.abc import Callable
from typing import Any

import numba


def kernel(function: Callable[..., Any], **extra_options: Any) -> Any:
    """Compile ``function`` on its first call, and cache the machine code on disk.

    Kernels allocate nothing: callers pass in the work buffers. Reference counting can therefore
    be disabled, which would otherwise cost an atomic operation per array per call.
    """
    options: Any = {"nogil": True, "error_model": "numpy", "_nrt": False} | extra_options
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # neither the package directory nor the user's cache is writable
        return numba.njit(**options)(function)


def inline_kernel(function: Callable[..., Any]) -> Any:
    """Compile a function that is inlined into the kernels that call it."""
    return kernel(function, forceinline=True)


def summing_kernel(function: Callable[..., Any]) -> Any:
    """Compile a kernel whose sums may be reassociated, which lets the compiler vectorise them."""
    return kernel(function, fastmath={"reassoc", "contract"})
