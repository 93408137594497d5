"""A recorded block: one plan for its forward pass and one for its backward pass."""

from array import array
from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

from isthmus.tree import arrays_in, map_arrays
from isthmus_kernels.plan import Arena, Buffer, Call, Dim, Plan, Sizes, needed_calls
from isthmus_kernels.recorder import Recorder
from isthmus_kernels.tape import Value, require


class Launch(NamedTuple):
    """All that a backend needs to run a pass. The runner gets the pass's arguments, then these results."""

    code: array
    results: list[tuple[tuple[int, ...], str]]  # Shapes and dtypes.


class Program:
    """The forward pass maps the inputs to the outputs, a saved arena and a scratch arena.

    The backward pass maps `kept`, the gradients of the `differentiable` outputs and that saved arena to
    the gradients of the `receiving` inputs and a scratch arena. It changes none of its arguments.
    """

    def __init__(
        self, recorder: Recorder, inputs: Sequence[Value], result: Any, wanted: Sequence[bool]
    ) -> None:
        given = {id(value): place for place, value in enumerate(inputs)}
        taken = {value.buffer for value in inputs}
        self.outputs: list[Value] = []
        self._result, self._sources = result, []
        for value in arrays_in(result):
            require(isinstance(value, Value))
            self._sources.append(given.get(id(value), len(inputs) + len(self.outputs)))
            if id(value) not in given:
                self.outputs.append(recorder.add(value, None) if value.buffer in taken else value)
                taken.add(self.outputs[-1].buffer)
        self._inputs = len(inputs)
        self.differentiable = [i for i, value in enumerate(self.outputs) if value.buffer in recorder.active]
        self.operations = frozenset(recorder.operations)

        forward, recorder.calls = recorder.calls, []
        seeds = [recorder.new(*self.outputs[index].shape) for index in self.differentiable]
        for index, seed in zip(self.differentiable, seeds, strict=True):
            recorder.contribute(self.outputs[index], seed)
        recorder.run_backward()
        taken.update(seed.buffer for seed in seeds)
        self.receiving: list[int] = []
        self.gradients: list[Value] = []
        for index, value in enumerate(inputs):
            if wanted[index] and (gradient := recorder.gradient(value)) is not None:
                self.receiving.append(index)
                self.gradients.append(recorder.combine(gradient) if gradient.buffer in taken else gradient)
                taken.add(self.gradients[-1].buffer)

        ends = [value.buffer for value in (*inputs, *self.outputs)]
        backward = needed_calls(recorder.calls, (value.buffer for value in self.gradients))
        read = {buffer for call in backward for buffer, _ in call.buffers(written=False)}
        forward = needed_calls(forward, [*ends[len(inputs) :], *read])
        self.kept = [index for index, buffer in enumerate(ends) if buffer in read]
        """The inputs and outputs, numbered together, that the backward pass reads."""
        self._passes = (forward, backward)
        back = [*(ends[index] for index in self.kept), *(seed.buffer for seed in seeds)]
        self._external = (ends, back)
        self.saved = [buffer for buffer in _written(forward) if buffer in read and buffer not in ends]
        self.launch = lru_cache(64)(self._launch)

    def compile(self) -> None:
        """Compile or load the kernels, and build both plans."""
        sizes = Sizes()
        saved = Arena.keeping(sizes, self.saved)
        ends, back = self._external
        gradients = [value.buffer for value in self.gradients]
        self._plans = (
            Plan(self._passes[0], [*ends, saved], sizes),
            Plan(self._passes[1], [*back, saved, *gradients], sizes),
        )

    def _launch(self, backward: bool, dims: tuple[int, ...], threads: int) -> Launch:
        code, saved, scratch = self._plans[backward].bind(dims, threads)
        results = [
            (
                tuple(dims[size.index] if isinstance(size, Dim) else size for size in value.shape),
                value.buffer.dtype,
            )
            for value in (self.gradients if backward else self.outputs)
        ]
        arenas = (scratch,) if backward else (saved, scratch)
        return Launch(array("q", code.tobytes()), results + [((size // 4,), "float32") for size in arenas])

    def launch_again(self, dims: tuple[int, ...], threads: int) -> tuple[array, int]:
        """The code and scratch bytes of a backward pass that first repeats the forward pass.

        It takes all the inputs ahead of the backward pass's arguments, of which it reads only the seeds.
        """
        code, _, scratch = self._again.bind(dims, threads)
        return array("q", code.tobytes()), scratch

    @cached_property
    def _again(self) -> Plan:
        (ends, back), sizes = self._external, Sizes()
        unread = [Buffer((0,), "float32") for _ in self.kept]
        gradients = [value.buffer for value in self.gradients]
        arguments = [*ends[: self._inputs], *unread, *back[len(unread) :]]
        calls = needed_calls([*self._passes[0], *self._passes[1]], gradients)
        return Plan(calls, [*arguments, Arena.keeping(sizes, ()), *gradients], sizes)

    def result(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> Any:
        """The block's own return value, with real arrays in it."""
        arrays = (*inputs, *outputs)
        pick: Callable[[], int] = iter(self._sources).__next__
        return map_arrays(lambda _: arrays[pick()], self._result)

    def outputs_in(self, result: Any) -> list[Any]:
        """The inverse of `result`."""
        return [each for each, at in zip(arrays_in(result), self._sources, strict=True) if at >= self._inputs]


def _written(calls: Sequence[Call]) -> list[Buffer]:
    return [buffer for call in calls for buffer, _ in call.buffers(written=True)]
