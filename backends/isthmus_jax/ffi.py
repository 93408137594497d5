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

# Our one attribute: four addresses, the scratch size, and which buffer is the saved arena, if XLA doesn't
# hold it. That is at an offset in a workspace, or else on the shelf, where it takes so many bytes. Then come
# the number of leading arguments that the code doesn't take, and the code. After it may come other code,
# which takes them all, for a backward pass that finds its arena gone from the shelf.
_HELP, _BAD_INDEX, _NO_MEMORY, _KEPT, _SCRATCH_BYTES, _SAVED, _SAVED_OFFSET, _SHELF_BYTES = range(8)
_SKIPPED, _AGAIN, _AGAIN_SCRATCH_BYTES, _CODE = range(8, 12)

# What is kept between calls, which would otherwise fault in fresh pages: two blocks, and a count of stamps.
_SPARE, _SHELF, _STAMPS = range(3)
# A block starts with its size and, on the shelf, the stamp of the forward pass that filled it.
_SIZE, _STAMP = range(2)
MOST_KEPT = 1 << 29
"""Bytes in each of those blocks."""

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
def _take_block(place: Any, size: int) -> int:
    """The block that is kept in this place if it is large enough, or else a new one."""
    block = exchange(place, 0)
    if not block or words_at(block)[_SIZE] < size:
        _free(block)
        size += size // 8  # So that a slightly larger batch fits.
        block = _malloc(size + 128)
        if block:
            words_at(block)[_SIZE], words_at(block)[_STAMP] = size, -1
            _use_huge_pages(block, size)
    return block


@inline
def _keep_block(place: Any, block: int) -> None:
    _free(exchange(place, block) if block and words_at(block)[_SIZE] <= MOST_KEPT * 9 // 8 else block)


@inline
def _contents(block: int) -> int:
    return (block + 127) & -64


@inline
def _buffer(frame: Any, kind: int, index: int) -> int:
    return words_at(words_at(frame[kind])[index])[_BUFFER_DATA]


@inline
def _note_buffers(frame: Any, skipped: int, bases: Any) -> int:
    """Write the addresses of the arguments and results into `bases`, and return how many there are."""
    arguments, results = frame[_ARG_COUNT] - skipped, words_at(frame[_RETS])
    for index in range(arguments):
        bases[index] = _buffer(frame, _ARGS, skipped + index)
    for index in range(frame[_RET_COUNT]):
        buffer, size = words_at(results[index]), 4
        for axis in range(buffer[_BUFFER_RANK]):
            size *= words_at(buffer[_BUFFER_DIMS])[axis]
        bases[arguments + index] = buffer[_BUFFER_DATA]
        _use_huge_pages(buffer[_BUFFER_DATA], size)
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
    code, scratch_bytes, skipped = at(attribute, _CODE), attribute[_SCRATCH_BYTES], attribute[_SKIPPED]
    kept, shelf, saved = words_at(attribute[_KEPT]), 0, 0
    if attribute[_AGAIN]:
        shelf, stamp = exchange(at(kept, _SHELF), 0), words_at(_buffer(frame, _ARGS, frame[_ARG_COUNT] - 1))
        if shelf and words_at(shelf)[_STAMP] == stamp[0]:
            saved = _contents(shelf)
        else:
            code, scratch_bytes, skipped = at(code, attribute[_AGAIN]), attribute[_AGAIN_SCRATCH_BYTES], 0
    elif attribute[_SHELF_BYTES]:
        shelf = _take_block(at(kept, _SHELF), attribute[_SHELF_BYTES])
        if not shelf:
            return _ask(frame, _CREATE_ERROR, 4, attribute[_NO_MEMORY], _RESOURCE_EXHAUSTED, 0)
        stamp, saved = words_at(_buffer(frame, _RETS, frame[_RET_COUNT] - 1)), _contents(shelf)
        stamp[0] = words_at(shelf)[_STAMP] = 1 + fetch_add(kept, _STAMPS, 1)
    elif attribute[_SAVED] >= 0:
        saved = _buffer(frame, _ARGS, 0) + attribute[_SAVED_OFFSET]
    # Scratch that XLA doesn't hold keeps its one temporary block small enough for the allocator to reuse.
    scratch = _take_block(at(kept, _SPARE), scratch_bytes)
    # A helper may start after this call has returned, so the last to hold the job frees it.
    words = runner.BASES + runner.BUFFERS + frame[_ARG_COUNT] + frame[_RET_COUNT] + 1
    job = words_at(_calloc(words + code[runner.TASKS], 8))
    if not scratch or not address_of(job):
        _free(scratch)
        _free(shelf)
        _free(address_of(job))
        return _ask(frame, _CREATE_ERROR, 4, attribute[_NO_MEMORY], _RESOURCE_EXHAUSTED, 0)
    job[runner.TOTAL], job[runner.BASES + runner.CODE] = code[runner.TASKS], address_of(code)
    job[runner.TAKEN] = address_of(at(job, words))
    bases = at(job, runner.BASES + runner.BUFFERS)
    bases[_note_buffers(frame, skipped, bases)] = _contents(scratch)
    if saved:
        bases[attribute[_SAVED]] = saved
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
    _keep_block(at(kept, _SPARE), scratch)
    _keep_block(at(kept, _SHELF), shelf)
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
    held: list[Any] = [*messages, (ctypes.c_int64 * 3)()]
    return [_help.address, *map(ctypes.addressof, held)], (handler, held)


def run(launch: Launch, arguments: list[Any], saved: int = -1, place: Place | None = None) -> list[Any]:
    """The launch's results, less its scratch arena.

    With a `place`, the kernels use that for buffer number `saved`, which then only orders the calls.
    """
    *results, ((scratch,), _) = launch.results
    if place and saved >= len(arguments):
        results[saved - len(arguments)] = (1,), "float32"
    where = (saved, place.offset, 0, 1) if place else (-1, 0, 0, 0)
    return _call(results, [*(place or ())[:1], *arguments], [4 * scratch, *where, 0, 0, *launch.code])


def run_onto_shelf(launch: Launch, arguments: list[Any]) -> list[Any]:
    """A forward pass whose saved arena replaces the one on the shelf. Its last result is only a stamp."""
    *results, ((saved,), _), ((scratch,), _) = launch.results
    words = [4 * scratch, len(arguments) + len(results), 0, 4 * saved, 0, 0, 0, *launch.code]
    return _call([*results, ((2,), "int32")], arguments, words)


def run_from_shelf(
    launch: Launch, again: tuple[array, int], inputs: list[Any], arguments: list[Any]
) -> list[Any]:
    """A backward pass whose last argument is that stamp. If the shelf has another's arena, `again` runs."""
    *results, ((scratch,), _) = launch.results
    words = [4 * scratch, len(arguments) - 1, 0, 0, len(inputs), len(launch.code), again[1]]
    return _call(results, [*inputs, *arguments], [*words, *launch.code, *again[0]])


def _call(results: list[tuple[tuple[int, ...], str]], arguments: list[Any], words: list[int]) -> list[Any]:
    function = jax.ffi.ffi_call(
        _TARGET, [jax.ShapeDtypeStruct(*each) for each in results], vmap_method="sequential"
    )
    return varying_like(function(*arguments, plan=np.array([*register()[0], *words], np.int64)), arguments)


@cache
def _allocator(size: int) -> Any:
    nothing = Launch(array("q", [0] * runner.HEADER), [((size // 4,), "float32"), ((0,), "float32")])
    return jax.jit(lambda: run(nothing, [])[0])


def untouched(size: int) -> Any:
    """An array of so many bytes that nothing has written, so that it takes no memory yet."""
    return _allocator(size)()
