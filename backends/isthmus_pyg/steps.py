"""Training steps that never wait for the GPU, and that can replay as CUDA graphs.

The host builds and uploads the next batches while the device works. `Stream` is all that knows CUDA.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple
from weakref import WeakSet

import numpy as np
import torch
from torch import Tensor

from isthmus.mixing import TrustingOps, mixed_in
from isthmus.ops import Ops
from isthmus.tree import arrays_in, map_arrays

MOST_SHAPES = 8
"""How many shapes of batch are captured. The loop pads to three, and any past the limit run as usual."""

_ALIGNMENT = 256

Update = Callable[[Any, Any], Tensor]
"""`(inputs, rate)` to the loss. It changes the trainer's tensors in place, and nothing else."""


@dataclass(frozen=True)
class Pending:
    """A scalar on its way to the host. Reading it waits for that copy, and not for later steps."""

    host: Tensor
    wait: Callable[[], None]
    shape = ()

    def numpy(self, force: bool = False) -> np.ndarray:
        self.wait()
        return self.host.numpy()


class Stream:
    def __init__(self, device: str) -> None:
        self._device = torch.device(device)
        self._graphs: WeakSet[torch.cuda.CUDAGraph] = WeakSet()

    def upload(self, host: Tensor) -> Tensor:
        return host.pin_memory().to(self._device, non_blocking=True)

    def download(self, x: Tensor) -> Any:
        host = x.to("cpu", non_blocking=True)
        return Pending(host, torch.cuda.current_stream(self._device).record_event().synchronize)

    def capture(self, function: Callable[[], Tensor]) -> tuple[Callable[[], None], Tensor]:
        """Record `function`'s launches without running them. Returns their replay, and its result's place."""
        # One graph runs at a time, so they share memory. A pool can't be used once its last graph is gone.
        graph, earlier = torch.cuda.CUDAGraph(), next(iter(self._graphs), None)
        pool = None if earlier is None else earlier.pool()
        with torch.cuda.device(self._device), torch.cuda.graph(graph, pool, torch.cuda.Stream()):
            result = function()
        self._graphs.add(graph)
        return graph.replay, result


class _Captured(NamedTuple):
    inputs: Tensor
    replay: Callable[[], None]
    loss: Tensor


class Steps:
    """With `replays`, a shape's first step runs as usual and compiles its kernels. Its second is captured."""

    def __init__(self, stream: Stream, replays: bool) -> None:
        self._stream, self._room = stream, MOST_SHAPES if replays else 0
        self._shapes: dict[str, _Captured | None] = {}
        self._constants: dict[tuple[Any, ...], Tensor] = {}

    def __call__(self, update: Update, inputs: Any, rate: float) -> Any:
        tree = map_arrays(_narrowed, (inputs, np.float32(rate)))
        shapes = repr(map_arrays(lambda array: (array.shape, array.dtype.char), tree))
        packed = self._stream.upload(_pack(tree))
        if shapes not in self._shapes:
            if len(self._shapes) < self._room:
                self._shapes[shapes] = None
            return self._stream.download(update(*_unpack(packed, tree)))
        if (captured := self._shapes[shapes]) is None:
            captured = _Captured(packed, *self._stream.capture(lambda: update(*_unpack(packed, tree))))
            self._shapes[shapes] = captured
        captured.inputs.copy_(packed)
        captured.replay()
        return self._stream.download(captured.loss)

    def adapted(self, ops: Ops) -> Ops:
        """`ops` without the calls that wait for the device: index checks, and copies from pageable memory."""
        mixed = mixed_in(_StepOps, ops)
        mixed.steps = self
        return mixed

    def constant(self, value: np.ndarray, dtype: torch.dtype) -> Tensor:
        """A graph can't hold an upload, so it reads the constants that its shape's first step left."""
        if (kept := self._constants.get(key := (value.shape, value.dtype, value.tobytes(), dtype))) is None:
            kept = self._stream.upload(torch.tensor(value, dtype=dtype))
            if self._room:
                self._constants[key] = kept
        return kept

    def stop_replaying(self) -> None:
        self._room = 0
        self._shapes.clear()


class _StepOps(TrustingOps):
    __slots__ = ("steps",)  # Apart from the attributes that it shares with the backend's `Ops`.
    steps: Steps

    def constant(self, value: np.ndarray, like: Tensor) -> Tensor:
        return self.steps.constant(value, like.dtype)

    def _attend_within(self, *arguments: Tensor) -> Tensor:
        self.steps.stop_replaying()  # Its launches depend on the sizes of the graphs.
        return super()._attend_within(*arguments)


def _narrowed(array: np.ndarray) -> np.ndarray:
    return np.asarray(array, np.float32 if array.dtype.kind == "f" else None)


def _starts(tree: Any) -> list[int]:
    """Where each array lies in the packed bytes, and last their length."""
    return np.cumsum([0, *(-(-a.nbytes // _ALIGNMENT) * _ALIGNMENT for a in arrays_in(tree))]).tolist()


def _pack(tree: Any) -> Tensor:
    """One buffer, so that a batch takes one copy and not one for each of its arrays."""
    *starts, size = _starts(tree)
    packed = np.empty(size, np.uint8)
    for array, start in zip(arrays_in(tree), starts, strict=True):
        np.ndarray(array.shape, array.dtype, packed, start)[...] = array
    return torch.from_numpy(packed)


def _unpack(packed: Tensor, like: Any) -> Any:
    starts = iter(_starts(like))

    def view(array: np.ndarray) -> Tensor:
        piece = packed.narrow(0, next(starts), array.nbytes)
        return piece.view(getattr(torch, array.dtype.name)).view(array.shape)

    return map_arrays(view, like)
