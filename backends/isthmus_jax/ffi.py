"""An XLA custom call that runs a plan on XLA's own threads, with no Python and no C compiler.

It reads the structs of `xla/ffi/api/c_api.h` as 64-bit words. All knowledge of their layout is here.
"""

import ctypes
import mmap
import re
from array import array
from functools import cache
from pathlib import Path
from typing import Any

import jax
import numpy as np
from numba import types

from isthmus_jax.varying import varying_like
from isthmus_jax.workspace import Place
from isthmus_kernels.cpu import runner
from isthmus_kernels.cpu.compiler import OK, Kernel, Words, inline
from isthmus_kernels.cpu.memory import address_of, at, call, exchange, fetch_add, stack_words, words_at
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
_INVALID_ARGUMENT, _RESOURCE_EXHAUSTED = 3, 8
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

# Our one attribute: four addresses, the scratch size, which buffer is in a workspace and where, the code.
_HELP, _BAD_INDEX, _NO_MEMORY, _SPARE, _SCRATCH_BYTES, _SAVED, _SAVED_OFFSET, _CODE = range(8)

_MOST_SPARE = 1 << 28
"""Bytes of scratch that are kept for the next call, which would otherwise fault in fresh pages."""

_HUGE_PAGE = 1 << 21
_MADV_HUGEPAGE = getattr(mmap, "MADV_HUGEPAGE", 0)

_malloc = types.ExternalFunction("malloc", types.int64(types.int64))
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
def _use_huge_pages(address: int, size: int) -> None:
    """Large blocks are mapped afresh for each call, and faulting them in 4 KiB at a time is slow."""
    if _MADV_HUGEPAGE and size >= _HUGE_PAGE:
        start = address & -_HUGE_PAGE
        _madvise(start, (address + size - start + _HUGE_PAGE - 1) & -_HUGE_PAGE, _MADV_HUGEPAGE)


@inline
def _take_scratch(spare: Any, size: int) -> int:
    """The spare block if it is large enough, or else a new one. A block starts with its size."""
    block = exchange(spare, 0)
    if not block or words_at(block)[0] < size:
        _free(block)
        size += size // 8  # So that a slightly larger batch fits.
        block = _malloc(size + 128)
        if block:
            words_at(block)[0] = size
            _use_huge_pages(block, size)
    return block


@inline
def _return_scratch(spare: Any, block: int) -> None:
    _free(exchange(spare, block) if block and words_at(block)[0] <= _MOST_SPARE else block)


@inline
def _note_buffers(frame: Any, attribute: Any, bases: Any) -> int:
    """Write the addresses of the arguments and results into `bases`, and return how many there are."""
    skipped = 1 if attribute[_SAVED] >= 0 else 0
    given, results = words_at(frame[_ARGS]), words_at(frame[_RETS])
    arguments = frame[_ARG_COUNT] - skipped
    for index in range(arguments):
        bases[index] = words_at(given[skipped + index])[_BUFFER_DATA]
    for index in range(frame[_RET_COUNT]):
        buffer, size = words_at(results[index]), 4
        for axis in range(buffer[_BUFFER_RANK]):
            size *= words_at(buffer[_BUFFER_DIMS])[axis]
        bases[arguments + index] = buffer[_BUFFER_DATA]
        _use_huge_pages(buffer[_BUFFER_DATA], size)
    if skipped:
        bases[attribute[_SAVED]] = words_at(given[0])[_BUFFER_DATA] + attribute[_SAVED_OFFSET]
    return arguments + frame[_RET_COUNT]


@inline
def _let_go(job: Any) -> None:
    if fetch_add(job, runner.HOLDERS, -1) == 1:
        _free(address_of(job))


@Kernel
def _help(job: Words) -> int:
    runner.take_tasks(job, 1 + fetch_add(job, runner.HOST, 1))
    _let_go(job)
    return OK


@inline
def _execute(frame: Any) -> int:
    attribute = words_at(words_at(words_at(frame[_ATTRS])[0])[_ARRAY_DATA])
    code = at(attribute, _CODE)
    # Scratch that XLA doesn't hold keeps its one temporary block small enough for the allocator to reuse.
    spare = words_at(attribute[_SPARE])
    scratch = _take_scratch(spare, attribute[_SCRATCH_BYTES])
    # A helper may start after this call has returned, so the last to hold the job frees it.
    words = runner.BASES + runner.BUFFERS + frame[_ARG_COUNT] + frame[_RET_COUNT] + 1
    job = words_at(_calloc(words + code[runner.TASKS], 8))
    if not scratch or not address_of(job):
        _free(scratch)
        _free(address_of(job))
        return _ask(frame, _CREATE_ERROR, 4, attribute[_NO_MEMORY], _RESOURCE_EXHAUSTED, 0)
    job[runner.TOTAL], job[runner.BASES + runner.CODE] = code[runner.TASKS], address_of(code)
    job[runner.TAKEN] = address_of(at(job, words))
    bases = at(job, runner.BASES + runner.BUFFERS)
    bases[_note_buffers(frame, attribute, bases)] = (scratch + 127) & -64
    threads = stack_words(1)
    threads[0] = job[runner.HOLDERS] = 1
    if code[runner.WORKERS] > 1:
        _ask(frame, _COUNT_THREADS, 4, frame[_CONTEXT], address_of(threads), 0)
    for _ in range(min(threads[0], code[runner.WORKERS]) - 1):
        fetch_add(job, runner.HOLDERS, 1)
        _ask(frame, _SCHEDULE, 5, frame[_CONTEXT], attribute[_HELP], address_of(job))
    runner.take_tasks(job, 0)
    runner.wait_for(job, job[runner.TOTAL])
    failed = job[runner.STATUS]
    _let_go(job)
    _return_scratch(spare, scratch)
    return _ask(frame, _CREATE_ERROR, 4, attribute[_BAD_INDEX], _INVALID_ARGUMENT, 0) if failed else 0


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
def register() -> tuple[list[int], Any]:
    """The attribute's four addresses, and what must outlive every call."""
    major, minor = map(int, re.findall(r"#define XLA_FFI_API_M(?:AJ|IN)OR (\d+)", _header()))
    handler = _handler(major | minor << 32)
    jax.ffi.register_ffi_target(_TARGET, jax.ffi.pycapsule(ctypes.c_void_p(handler.address)), platform="cpu")
    # glibc goes on to reuse blocks as large as any that it has seen freed, up to 32 MiB. Show it one.
    np.empty(31 << 20, np.uint8)
    messages = [ctypes.create_string_buffer(text.encode()) for text in (OUT_OF_RANGE, "out of memory")]
    held = [*messages, ctypes.c_int64()]
    return [_help.address, *map(ctypes.addressof, held)], (handler, held)


def run(launch: Launch, arguments: list[Any], saved: int = -1, place: Place | None = None) -> list[Any]:
    """The launch's results, less its scratch arena.

    With a `place`, the kernels use that for buffer number `saved`, which then only orders the calls.
    """
    *results, ((scratch,), _) = launch.results
    if place and saved >= len(arguments):
        results[saved - len(arguments)] = (1,), "float32"
    words = [*register()[0], 4 * scratch, *((saved, place.offset) if place else (-1, 0)), *launch.code]
    function = jax.ffi.ffi_call(
        _TARGET, [jax.ShapeDtypeStruct(*each) for each in results], vmap_method="sequential"
    )
    return varying_like(function(*(place or ())[:1], *arguments, plan=np.array(words, np.int64)), arguments)


@cache
def _allocator(size: int) -> Any:
    nothing = Launch(array("q", [0] * runner.HEADER), [((size // 4,), "float32"), ((0,), "float32")])
    return jax.jit(lambda: run(nothing, [])[0])


def untouched(size: int) -> Any:
    """An array of so many bytes that nothing has written, so that it takes no memory yet."""
    return _allocator(size)()
