"""Orders kernel calls into stages, lays their buffers out, and encodes both for the runner.

A plan holds for any number of rows. `bind` fills those in with a few NumPy operations, so batches of
varying size cost next to nothing.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from isthmus_kernels.cpu import runner
from isthmus_kernels.cpu.compiler import Kernel, Use

_ALIGNMENT = 64
_FEWEST_TASK_ROWS = 48
_MOST_SHARES_PER_THREAD = 4
_FEWEST_THREADED_BYTES = 1 << 17


class UnfusableError(Exception):
    """The kernels can't run this call, so it takes the portable path."""


class Dim:
    """A row count that is known only when the plan is bound. Two of them never have the same value."""

    def __init__(self, index: int) -> None:
        self.index = index

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Dim):
            raise UnfusableError("the result depends on a row count")
        return self is other

    def __bool__(self) -> bool:
        raise UnfusableError("the result depends on a row count")

    __hash__ = object.__hash__


Rows: TypeAlias = Dim | int


@dataclass(frozen=True)
class Shares:
    """The number of tasks among which a sum over `rows` is shared."""

    rows: Rows


Size: TypeAlias = Dim | int | Shares


@dataclass(eq=False)
class Buffer:
    """Memory that one kernel call writes, once."""

    shape: tuple[Any, ...]  # Only the first may be other than an int.
    dtype: str

    @property
    def row_bytes(self) -> int:
        return prod(self.shape[1:]) * np.dtype(self.dtype).itemsize


class Call(NamedTuple):
    kernel: Kernel
    rows: Rows | None  # None for a kernel that one thread runs once.
    arguments: tuple[Buffer | Size | tuple[int, ...] | None, ...]

    def uses(self) -> list[tuple[Any, Use]]:
        return list(zip(self.arguments, self.kernel.uses[2:], strict=True))

    def buffers(self, written: bool) -> list[tuple[Buffer, Use]]:
        return [(a, use) for a, use in self.uses() if isinstance(a, Buffer) and (Use.WRITE in use) == written]


class Stage(NamedTuple):
    level: int
    rows: Rows | None
    calls: list[Call]


def needed_calls(calls: Sequence[Call], wanted: Iterable[Buffer]) -> list[Call]:
    """Drop the calls that nothing in `wanted` depends on."""
    live, kept = set(wanted), []
    for call in reversed(calls):
        if any(buffer in live for buffer, _ in call.buffers(written=True)):
            live.update(buffer for buffer, _ in call.buffers(written=False))
            kept.append(call)
    return kept[::-1]


def _schedule(calls: Sequence[Call]) -> list[Stage]:
    """Run each call as early as it can. One that reads only its own tile of a result joins that stage."""
    writers: dict[Buffer, tuple[int, Use]] = {}
    stages: dict[tuple[int, object], Stage] = {}
    for call in calls:
        level = 0
        for buffer, use in call.buffers(written=False):
            if buffer in writers:
                written_at, how = writers[buffer]
                same_tile = Use.TILE in use & how and _key(buffer.shape[0]) == _key(call.rows)
                level = max(level, written_at + (not same_tile))
        writers.update({buffer: (level, use) for buffer, use in call.buffers(written=True)})
        together = object() if call.rows is None else _key(call.rows)
        stages.setdefault((level, together), Stage(level, call.rows, [])).calls.append(call)
    return sorted(stages.values(), key=lambda stage: stage.level)


def _key(size: Size | None) -> object:
    """A stand-in that is safe to compare, where a `Dim` would refuse."""
    if isinstance(size, Shares):
        return "shares", _key(size.rows)
    return ("dim", size.index) if isinstance(size, Dim) else size


def _split(rows: int, threads: int, shared: bool) -> tuple[int, int]:
    """The number of tasks, and the rows of each. Shares cost memory and a sum, so they get fewer."""
    rounds = rows // (threads * runner.TILE)
    rounds = min(rounds // 4, _MOST_SHARES_PER_THREAD) if shared else rounds
    tasks = max(min(threads * max(rounds, 1), rows // _FEWEST_TASK_ROWS), 1)
    each = 6 * max(-(-rows // (6 * tasks)), 1)
    return max(-(-rows // each), 1), each


class Sizes:
    """Numbers the distinct sizes of a program, so that one vector holds their values."""

    def __init__(self) -> None:
        self._places: dict[object, int] = {}
        self._sizes: list[Size | None] = []

    def place(self, size: Size | None) -> int:
        """None stands for the number of threads."""
        if _key(size) not in self._places:
            self._places[_key(size)] = len(self._sizes)
            self._sizes.append(size)
        return self._places[_key(size)]

    def values(self, dims: Sequence[int], threads: int) -> np.ndarray:
        def value(size: Size | None) -> int:
            if isinstance(size, Shares):
                return _split(value(size.rows), threads, shared=True)[0]
            return threads if size is None else dims[size.index] if isinstance(size, Dim) else size

        return np.array([value(size) for size in self._sizes], np.int64)


Lifetimes: TypeAlias = dict[Buffer, tuple[int, int]]


class Arena:
    """Slots that lie end to end in one allocation. A `tiled` buffer holds one tile for each thread.

    Each buffer comes with the first and last moment of its use, in order of the first. One takes over the
    slot of another of its size that is done with, which is likely to be still in cache.
    """

    def __init__(self, sizes: Sizes, whole: Lifetimes, tiled: Lifetimes | None = None) -> None:
        self.tile_bytes = {buffer: buffer.row_bytes * runner.TILE for buffer in tiled or ()}
        self.places: dict[Buffer, int] = {}
        slots: list[tuple[int, int]] = []
        ends: dict[tuple[int, int], dict[int, int]] = defaultdict(dict)  # When each slot of a size is free.
        for buffer, (first, last) in (whole | (tiled or {})).items():
            rows = None if buffer in self.tile_bytes else buffer.shape[0]
            size = sizes.place(rows), self.tile_bytes.get(buffer, buffer.row_bytes)
            free = [(end, place) for place, end in ends[size].items() if end < first]
            self.places[buffer] = place = max(free)[1] if free else len(slots)
            ends[size][place] = last
            slots += [] if free else [size]
        self._counts, self._row_bytes = np.array([(0, 0), *slots], np.int64).T

    @classmethod
    def keeping(cls, sizes: Sizes, buffers: Iterable[Buffer]) -> "Arena":
        return cls(sizes, dict.fromkeys(buffers, (0, 0)))

    def offsets(self, sizes: np.ndarray) -> np.ndarray:
        """Where each buffer starts, and last the arena's length."""
        return np.cumsum(-(-sizes[self._counts] * self._row_bytes // _ALIGNMENT) * _ALIGNMENT)


class Bound(NamedTuple):
    code: np.ndarray
    saved_bytes: int
    scratch_bytes: int


class Plan:
    """The runner gets the addresses of `given`, of which one is the saved arena, then a scratch arena's."""

    def __init__(self, calls: Sequence[Call], given: Sequence[Buffer | Arena], sizes: Sizes) -> None:
        self._stages, self._sizes = _schedule(calls), sizes
        (self._saved,) = (each for each in given if isinstance(each, Arena))
        self._bases = {each: runner.BUFFERS + place for place, each in enumerate(given)}
        self._scratch = self._lay_out_scratch()
        self._bases[self._scratch] = runner.BUFFERS + len(given)
        self._external_sizes = Arena.keeping(sizes, (each for each in given if isinstance(each, Buffer)))
        self._stage_rows = [sizes.place(1 if stage.rows is None else stage.rows) for stage in self._stages]
        self._stage_shares = [
            any(Use.TASK in use for c in s.calls for use in c.kernel.uses) for s in self._stages
        ]
        self._encode()

    def _lay_out_scratch(self) -> Arena:
        """A whole buffer's life is counted in levels, and a tile's in the calls of its thread."""
        uses: dict[Buffer, list[tuple[int, Stage, Use]]] = defaultdict(list)
        for moment, (stage, call) in enumerate((s, c) for s in self._stages for c in s.calls):
            for buffer, use in call.buffers(written=False) + call.buffers(written=True):
                if buffer not in self._bases and buffer not in self._saved.places:
                    uses[buffer].append((moment, stage, use))
        whole: Lifetimes = {}
        tiled: Lifetimes = {}
        for buffer, each in uses.items():
            (first, home, _), (last, final, _) = each[0], each[-1]
            if home is final and all(Use.TILE in use for _, _, use in each):
                tiled[buffer] = first, last
            else:
                whole[buffer] = home.level, final.level
        return Arena(self._sizes, whole, tiled)

    def _encode(self) -> None:
        calls = [call for stage in self._stages for call in stage.calls]
        ends = np.cumsum([len(call.arguments) for call in calls], dtype=np.int64).tolist()
        call_table = [
            (c.kernel.address, end - len(c.arguments), end) for c, end in zip(calls, ends, strict=True)
        ]
        calls_at = runner.HEADER + len(self._stages) * runner.STAGE_WORDS
        arguments_at = calls_at + len(calls) * runner.CALL_WORDS
        constants_at = arguments_at + sum(ends[-1:]) * runner.ARGUMENT_WORDS
        words: list[int] = []
        constants: list[int] = []
        # For sizes, saved buffers and scratch buffers: the words that `bind` fills, and with which entry.
        patches: tuple[list[tuple[int, int]], ...] = ([], [], [])
        for call in calls:
            for argument, use in call.uses():
                entry, word = [0] * runner.ARGUMENT_WORDS, arguments_at + len(words) + runner.CONSTANT
                if isinstance(argument, Buffer):
                    entry[runner.BASE] = self._bases.get(argument, runner.ZERO)
                    for kind, arena in enumerate((self._saved, self._scratch)):
                        if argument in arena.places:
                            entry[runner.BASE] = self._bases[arena]
                            patches[1 + kind].append((word, arena.places[argument]))
                    self._set_strides(entry, argument, use, call.rows)
                elif isinstance(argument, tuple):
                    entry[runner.BASE], entry[runner.CONSTANT] = (
                        runner.CODE,
                        8 * (constants_at + len(constants)),
                    )
                    constants += argument
                elif isinstance(argument, Dim | Shares):
                    patches[0].append((word, self._sizes.place(argument)))
                else:
                    entry[runner.CONSTANT] = argument or 0
                words += entry
        header = [0, 0, runner.HEADER, calls_at, arguments_at] + [0] * (calls_at - runner.HEADER)
        self._code = np.array(
            [*header, *(w for row in call_table for w in row), *words, *constants], np.int64
        )
        self._patches = [np.array(pairs, np.int64).reshape(-1, 2).T for pairs in patches]

    def _set_strides(self, entry: list[int], buffer: Buffer, use: Use, rows: Rows | None) -> None:
        if buffer in self._scratch.tile_bytes:
            entry[runner.PER_WORKER] = self._scratch.tile_bytes[buffer]
        elif Use.TASK in use:
            entry[runner.PER_TASK] = buffer.row_bytes
        elif Use.TILE in use:
            # A weight may be seen through a reshape that changes its rows.
            entry[runner.PER_ROW] = (
                buffer.row_bytes * buffer.shape[0] // max(rows, 1)
                if isinstance(rows, int)
                else buffer.row_bytes
            )

    def bind(self, dims: Sequence[int], threads: int) -> Bound:
        sizes = self._sizes.values(dims, threads)
        saved, scratch = self._saved.offsets(sizes), self._scratch.offsets(sizes)
        code = self._code.copy()
        for (words, entries), values in zip(self._patches, (sizes, saved, scratch), strict=True):
            code[words] = values[entries]
        table: list[int] = []
        tasks = calls = after = level = 0
        for stage, rows, shared in zip(
            self._stages, sizes[self._stage_rows].tolist(), self._stage_shares, strict=True
        ):
            count, each = (1, 1) if stage.rows is None else _split(rows, threads, shared)
            after, level = (tasks if stage.level > level else after), stage.level
            table += (tasks, tasks + count, after, rows, each, calls, calls + len(stage.calls))
            tasks, calls = tasks + count, calls + len(stage.calls)
        code[runner.HEADER : runner.HEADER + len(table)] = table
        touched = saved[-1] + scratch[-1] + self._external_sizes.offsets(sizes)[-1]
        code[runner.TASKS] = tasks
        code[runner.WORKERS] = min(threads, tasks) if touched >= _FEWEST_THREADED_BYTES else 1
        return Bound(code, int(saved[-1]), int(scratch[-1]))
