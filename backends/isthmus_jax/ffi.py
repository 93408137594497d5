"""An XLA custom call that runs a plan on XLA's own threads, with no Python and no C compiler.

It reads the structs of `xla/ffi/api/c_api.h` as 64-bit words. All knowledge of their layout is here.
"""

import ctypes
import mmap
import re
from functools import cache
from pathlib import Path
from typing import Any

import jax
import numpy as np
from numba import types

from isthmus_kernels.cpu import runner
from isthmus_kernels.cpu.compiler import OK, Kernel, Words, inline
from isthmus_kernels.cpu.memory import address_of, call, fetch_add, stack_words, words_at
from isthmus_kernels.fused import OUT_OF_RANGE
from isthmus_kernels.program import Launch

_TARGET = "isthmus_run"
_STRUCT_SIZE, _EXTENSION = 0, 1  # Every struct starts so.
# XLA_FFI_CallFrame, with its Args, Rets and Attrs.
_API, _CONTEXT, _ARG_COUNT, _ARGS, _RET_COUNT, _RETS, _ATTRS = 2, 3, 7, 9, 12, 14, 20
# XLA_FFI_Api.
_CREATE_ERROR, _SCHEDULE, _COUNT_THREADS = 6, 17, 18
_BUFFER_DATA, _BUFFER_RANK, _BUFFER_DIMS = 3, 4, 5
_ARRAY_DATA = 2
_EXTENSION_TYPE, _METADATA_TYPE, _METADATA = 1, 1, 3
_VERSION_SIZE, _VERSION_EXTENSION, _VERSION, _TRAITS = 1, 2, 3, 4
_INVALID_ARGUMENT = 3
# The fields behind those numbers, as patterns. A struct that XLA makes may gain fields at its end.
_LAYOUT = {
    "CallFrame": r"api ctx stage args rets attrs.*",
    "Args": r"size types args",
    "Rets": r"size types rets",
    "Attrs": r"size types names attrs.*",
    "Buffer": r"dtype data rank dims.*",
    "Array": r"dtype size data.*",
    "Api": r"api_version internal_api Error_Create (\w+ ){10}ThreadPool_Schedule ThreadPool_NumThreads.*",
    "Api_Version": r"major_version minor_version",
    "(?:Extension_Base|InternalExtension)": r"type next",
    "Metadata": r"api_version traits.*",
    "Error_Create_Args": r"message errc",
    "ThreadPool_Schedule_Args": r"ctx task data",
    "ThreadPool_NumThreads_Args": r"ctx num_threads",
}

_HUGE_PAGE = 1 << 21
_MADV_HUGEPAGE = getattr(mmap, "MADV_HUGEPAGE", 0)

_calloc = types.ExternalFunction("calloc", types.int64(types.int64, types.int64))
_free = types.ExternalFunction("free", types.void(types.int64))
_madvise = types.ExternalFunction("madvise", types.int32(types.int64, types.int64, types.int32))


@inline
def _ask(frame: Any, function: int, words: int, first: int, second: int, third: int) -> int:
    """Call a function of XLA's API on a struct of so many words, and return its error."""
    struct, argument = stack_words(5), stack_words(1)
    struct[_STRUCT_SIZE], struct[_EXTENSION] = 8 * words, 0
    struct[2], struct[3], struct[4] = first, second, third
    argument[0] = address_of(struct)
    return call(words_at(frame[_API])[function], argument, 1)


@inline
def _use_huge_pages(buffer: Any) -> None:
    """XLA maps its scratch memory afresh for each call. Faulting it in 4 KiB at a time is slow."""
    size = 4
    for axis in range(buffer[_BUFFER_RANK]):
        size *= words_at(buffer[_BUFFER_DIMS])[axis]
    if _MADV_HUGEPAGE and size >= _HUGE_PAGE // 2:
        start = buffer[_BUFFER_DATA] & -_HUGE_PAGE
        _madvise(start, (buffer[_BUFFER_DATA] + size - start + _HUGE_PAGE - 1) & -_HUGE_PAGE, _MADV_HUGEPAGE)


@inline
def _let_go(job: Any) -> None:
    if fetch_add(job, runner.HOLDERS, -1) == 1:
        _free(address_of(job))


@Kernel
def _help(job: Words) -> int:
    runner.take_tasks(job)
    _let_go(job)
    return OK


@inline
def _execute(frame: Any) -> int:
    # The one attribute is the addresses of `_help` and of an error message, and then the code.
    attribute = words_at(words_at(words_at(frame[_ATTRS])[0])[_ARRAY_DATA])
    code = words_at(address_of(attribute) + 16)
    arguments, results = frame[_ARG_COUNT], frame[_RET_COUNT]
    # A helper may start after this call has returned, so the last to hold the job frees it.
    job = words_at(_calloc(runner.BASES + runner.BUFFERS + arguments + results, 8))
    job[runner.TOTAL], job[runner.BASES + runner.CODE] = code[runner.TASKS], address_of(code)
    for index in range(arguments + results):
        buffer = words_at(
            words_at(frame[_ARGS])[index] if index < arguments else words_at(frame[_RETS])[index - arguments]
        )
        job[runner.BASES + runner.BUFFERS + index] = buffer[_BUFFER_DATA]
        if index >= arguments:
            _use_huge_pages(buffer)
    threads = stack_words(1)
    threads[0] = job[runner.HOLDERS] = 1
    if code[runner.WORKERS] > 1:
        _ask(frame, _COUNT_THREADS, 4, frame[_CONTEXT], address_of(threads), 0)
    for _ in range(min(threads[0], code[runner.WORKERS]) - 1):
        fetch_add(job, runner.HOLDERS, 1)
        _ask(frame, _SCHEDULE, 5, frame[_CONTEXT], attribute[0], address_of(job))
    runner.take_tasks(job)
    runner.wait_for(job, job[runner.TOTAL])
    failed = job[runner.STATUS]
    _let_go(job)
    return _ask(frame, _CREATE_ERROR, 4, attribute[1], _INVALID_ARGUMENT, 0) if failed else 0


def _handler(version: int) -> Kernel:
    @Kernel
    def xla_handler(frame: Words) -> int:
        extension = words_at(frame[_EXTENSION])
        if not frame[_EXTENSION] or extension[_EXTENSION_TYPE] & 0xFFFFFFFF != _METADATA_TYPE:
            return _execute(frame)
        metadata = words_at(extension[_METADATA])
        metadata[_VERSION_SIZE], metadata[_VERSION_EXTENSION], metadata[_VERSION] = 24, 0, version
        metadata[_TRAITS] = 0
        return 0

    return xla_handler


@cache
def _header() -> str:
    """The header that the installed jaxlib ships, without its comments."""
    path = Path(jax.ffi.include_dir(), "xla/ffi/api/c_api.h")
    return re.sub(r"//.*", "", path.read_text("utf-8")) if path.exists() else ""


@cache
def why_incompatible() -> str | None:
    """Compare the layout that this file assumes with the header."""
    for name, fields in _LAYOUT.items():
        body = re.search(rf"struct XLA_FFI_{name} {{(.*?)}}", _header(), re.DOTALL)
        found = " ".join(re.findall(r"(?:XLA_FFI_)?(\w+)\)?;", body[1])) if body else ""
        if not re.fullmatch(rf"(struct_size )?(extension_start )?{fields}", found):
            return f"jaxlib {jax.__version__} lacks the XLA_FFI_{name} layout that the fused kernels rely on"
    return None


@cache
def _register() -> tuple[np.ndarray, Any]:
    """The words that precede the code, and what must outlive every call."""
    major, minor = map(int, re.findall(r"#define XLA_FFI_API_M(?:AJ|IN)OR (\d+)", _header()))
    handler, message = _handler(major | minor << 32), ctypes.create_string_buffer(OUT_OF_RANGE.encode())
    jax.ffi.register_ffi_target(_TARGET, jax.ffi.pycapsule(ctypes.c_void_p(handler.address)), platform="cpu")
    return np.array([_help.address, ctypes.addressof(message)], np.int64), (handler, message)


def run(launch: Launch, arguments: list[Any]) -> list[Any]:
    """The launch's results, less its scratch arena."""
    results = [jax.ShapeDtypeStruct(*result) for result in launch.results]
    function = jax.ffi.ffi_call(_TARGET, results, vmap_method="sequential")
    return list(function(*arguments, plan=np.concatenate([_register()[0], launch.code])))[:-1]
