"""The backend contract: devices, conversion, compilation, gradients and a training step."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from typing import Any, ClassVar, Protocol, TypeAlias

import numpy as np

from isthmus.errors import UnsupportedError
from isthmus.graph import Array
from isthmus.ops import Ops
from isthmus.optimizer import Adam, AdamState
from isthmus.parameters import Weights
from isthmus.tree import map_arrays
from isthmus.workers import Workers

SPEC_VERSION = 1

Objective: TypeAlias = Callable[[Ops, dict[str, Array], Any], tuple[Array, dict[str, Array]]]
"""`(ops, weights, inputs)` to a scalar loss and a dict of further arrays: in training, the new state."""


class Trainer(Protocol):
    """Holds the weights and the optimiser's state on the device."""

    def step(self, inputs: Any, rate: float) -> Array:
        """Update on a tree of NumPy arrays. Returns the loss before the update, and may not wait for it."""

    def weights(self) -> Weights:
        """A copy, which later steps leave alone."""

    def optimizer_state(self) -> AdamState:
        """A copy, which later steps leave alone."""


class Backend(ABC):
    """One array library on one device. Only `ops` and the two conversions are needed for inference."""

    name: ClassVar[str]
    spec_version: ClassVar[int]
    """The `SPEC_VERSION` that the backend was written for, as a literal."""
    packages: ClassVar[tuple[str, ...]] = ()
    """The distributions whose versions describe the backend, its framework first."""
    static_shapes = False
    """Whether each new shape costs a compilation. If so, core pads batches to a few sizes."""

    ops: Ops
    workers = Workers()
    """The job that its trainers share each batch with: itself alone, unless `join` made it."""

    def __init__(self, device: str | None = None, fused: bool = True) -> None:
        """`device` defaults to the first of `devices()`. `fused=False` asks for the portable path."""
        devices = self.devices()
        self.device = device or devices[0]
        if self.device not in devices and f"{self.device}:0" not in devices:
            found = ", ".join(devices)
            raise UnsupportedError(f"the {self.name} backend finds no device {device!r}; it has {found}")
        self.why_portable = self.why_not_fused() if fused else "the portable path was asked for"

    @classmethod
    def join(cls, device: str | None = None, fused: bool = True) -> "Backend":
        """This process's backend in the data-parallel job that a launcher has started."""
        raise UnsupportedError(f"the {cls.name} backend has no distributed training; use pyg or jax")

    @classmethod
    def devices(cls) -> list[str]:
        """The devices, such as `cuda:0` and `cpu`, best first."""
        return ["cpu"]

    def why_not_fused(self) -> str | None:
        """Why no fused kernel can run on `self.device`, or None if they can."""
        return "this backend has no fused kernels"

    @property
    def path(self) -> str:
        """`fused` or `portable`: the path that this backend takes wherever it can."""
        return "portable" if self.why_portable else "fused"

    def fused_operations(self) -> frozenset[str]:
        """The names of the operations that this instance has so far run on fused kernels."""
        return frozenset(self.ops.fused)

    @abstractmethod
    def from_numpy(self, array: np.ndarray) -> Array:
        """The array on the device, with floats in the backend's working precision."""

    @abstractmethod
    def to_numpy(self, array: Array) -> np.ndarray: ...

    def bfloat16(self) -> Array:
        """An array of that dtype, for `Ops.cast`."""
        raise UnsupportedError(f"the {self.name} backend has no bfloat16")

    def put(self, tree: Any) -> Any:
        """`from_numpy` over a tree. Arrays that are already the backend's own pass through."""
        return map_arrays(lambda a: self.from_numpy(a) if isinstance(a, np.ndarray) else a, tree)

    def get(self, tree: Any) -> Any:
        """`to_numpy` over a tree."""
        return map_arrays(self.to_numpy, tree)

    def compile(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """`function(ops, *trees)` as a function of the trees, without gradients.

        The trees hold only arrays, NumPy's or the backend's; the result holds the backend's.
        """
        return lambda *trees: function(self.ops, *self.put(trees))

    def gradient(self, objective: Objective) -> Callable[[Weights, Any], tuple[Array, Any, dict[str, Array]]]:
        """A function from `(weights, inputs)` to the objective's two results and each weight's gradient."""
        raise UnsupportedError(f"the {self.name} backend has no gradients")

    def trainer(
        self,
        objective: Objective,
        weights: Weights,
        trainable: Collection[str],
        optimizer: Adam,
        state: AdamState | None = None,
    ) -> Trainer:
        """Start, or with `state` continue, to minimise `objective` over the `trainable` weights."""
        raise UnsupportedError(f"the {self.name} backend can predict but not train; use pyg or jax")
