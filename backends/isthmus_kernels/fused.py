"""What both backends' fused operations share: finding the program for a call, or else falling back."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from isthmus.errors import IsthmusError
from isthmus.graph import MAX_ROWS, Array
from isthmus.ops import Edges, Ops, Result, Segments, check_edges
from isthmus_kernels.plan import Dim, UnfusableError
from isthmus_kernels.program import Program
from isthmus_kernels.recorder import Recorder
from isthmus_kernels.signature import Signature, describe, rebuild
from isthmus_kernels.tape import OPERATIONS, Value, require

OUT_OF_RANGE = "a node, segment or category index is out of range: it is negative or too large"


@lru_cache(1024)
def _program(
    block: Callable[..., Any], structure: tuple[Any, ...], dims: int, wanted: tuple[bool, ...]
) -> Program | None:
    recorder = Recorder()
    inputs: list[Value] = []

    def stand_in(shape: tuple[Any, ...], dtype: Any) -> Value:
        name = str(dtype).removeprefix("torch.")
        require(len(shape) > 0 and name in np.sctypeDict)
        inputs.append(recorder.new(*shape, dtype=name))
        return inputs[-1]

    try:
        arguments = rebuild(structure, [Dim(index) for index in range(dims)], stand_in)
        recorder.active.update(value.buffer for value, wants in zip(inputs, wanted, strict=True) if wants)
        program = Program(recorder, inputs, block(recorder, *arguments), wanted)
    except (UnfusableError, AttributeError, TypeError):
        # The last two are how Python says that a stand-in lacks something. A real fault in the block
        # comes up again when it runs on real arrays.
        return None
    program.compile()
    return program


class Request:
    """One call of a block."""

    def __init__(self, block: Callable[..., Any], signature: Signature) -> None:
        self.block, (self.structure, _, self.dims) = block, signature

    def program(self, wanted: Sequence[bool]) -> Program | None:
        """The program that also gives the `wanted` inputs' gradients, or None if the block is unfusable."""
        return _program(self.block, self.structure, len(self.dims), tuple(wanted))

    def arguments(self, arrays: Sequence[Array]) -> Any:
        remaining = iter(arrays)
        return rebuild(self.structure, self.dims, lambda *_: next(remaining))


class FusedOps(Ops):
    """Mix it in ahead of a portable `Ops`, which serves whatever the kernels can't."""

    @abstractmethod
    def execute(self, request: Request, arrays: list[Array]) -> tuple[Program, Sequence[Array]] | None:
        """Run the request's program, with gradients. None if it has none, or these arrays don't suit."""

    def adopt(self, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
        """The arguments with the dtypes in which the kernels will receive them."""
        return arguments

    def _attempt(self, block: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        signature = describe(self.adopt(arguments))
        try:
            hash(signature.structure)
        except TypeError as error:
            raise IsthmusError(
                f"a fused block takes arrays, tuples and hashable constants: {error}"
            ) from None
        fits = max(signature.dims, default=0) <= MAX_ROWS
        if not (fits and (done := self.execute(Request(block, signature), signature.arrays))):
            return None
        self.fused |= done[0].operations
        return done[0].result(signature.arrays, done[1])

    def fuse(self, block: Callable[..., Result], *arguments: Any) -> Result:
        result = self._attempt(block, arguments)
        return block(self, *arguments) if result is None else result

    def _sort(self, ids: tuple[Array, ...], sizes: tuple[int, ...]) -> list[Segments]:
        given = tuple(map(Segments, ids, sizes))
        if (results := self._attempt(Recorder.sort, (given,))) is None:
            return [super(FusedOps, self).segments(*each[:2]) for each in given]
        return [Segments(copy, size, tuple(sort)) for (copy, *sort), size in zip(results, sizes, strict=True)]

    def segments(self, ids: Array, size: int) -> Segments:
        return self._sort((ids,), (size,))[0]

    def edges(self, senders: Array, receivers: Array, sources: int, targets: int) -> Edges:
        check_edges(senders, receivers)
        return Edges(*self._sort((senders, receivers), (sources, targets)))


def _override(name: str) -> Callable[..., Any]:
    def block(ops: Any, arguments: tuple[Any, ...], options: tuple[tuple[str, Any], ...]) -> Any:
        return getattr(ops, name)(*arguments, **dict(options))

    def operation(self: FusedOps, *arguments: Any, **options: Any) -> Any:
        call = arguments, tuple(options.items())
        result = self._attempt(block, call)
        return block(super(FusedOps, self), *call) if result is None else result

    return operation


for _name in OPERATIONS:
    setattr(FusedOps, _name, _override(_name))
