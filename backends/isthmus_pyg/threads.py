"""Borrows PyTorch's OpenMP threads."""

import ctypes
import os
from functools import cache
from typing import Any

import torch

_PROCESS = os.getpid()


@cache
def openmp_parallel() -> Any:
    """`GOMP_parallel` of the OpenMP runtime that PyTorch is linked to, or None."""
    function = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
    if function is not None:
        function.argtypes, function.restype = [ctypes.c_void_p] * 2 + [ctypes.c_uint] * 2, None
    return function


@cache
def thread_number_function() -> int:
    """The address of that runtime's `omp_get_thread_num`."""
    return ctypes.cast(ctypes.CDLL(torch._C.__file__).omp_get_thread_num, ctypes.c_void_p).value or 0


def run_on_threads(function: int, argument: int, threads: int) -> None:
    """Call the C function at an address once on each thread, without the GIL, and wait for all."""
    # A forked child has none of its parent's OpenMP threads, and would wait for them for ever.
    openmp_parallel()(function, argument, threads if os.getpid() == _PROCESS else 1, 0)
