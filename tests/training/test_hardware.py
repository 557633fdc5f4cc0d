import ctypes
import platform

import pytest
from support.small_tasks import build_small_classifier, fit_on_cpu


class AllocatorStatistics(ctypes.Structure):
    """glibc's ``struct mallinfo2``, whose fifth field is the number of memory-mapped bytes."""

    _fields_ = (("values", ctypes.c_size_t * 10),)


def is_large_block_mapped():
    libc = ctypes.CDLL(None)
    libc.mallinfo2.restype, libc.malloc.restype = AllocatorStatistics, ctypes.c_void_p
    before = libc.mallinfo2().values[4]
    block = libc.malloc(ctypes.c_size_t(2**30))
    after = libc.mallinfo2().values[4]
    libc.free(ctypes.c_void_p(block))
    return after - before >= 2**30


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")
def test_fit_restores_the_allocator_even_after_an_error():
    model, task = build_small_classifier()

    def interrupt_training(model):
        assert not is_large_block_mapped()
        raise KeyboardInterrupt

    task.validate = interrupt_training
    with pytest.raises(KeyboardInterrupt):
        fit_on_cpu(model, task)
    assert is_large_block_mapped()
