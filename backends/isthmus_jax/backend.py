"""The `jax` backend."""

from collections.abc import Callable, Collection
from functools import partial
from typing import Any

import jax
import numpy as np

from isthmus.backend import Backend, Objective, Trainer
from isthmus.graph import Array
from isthmus.mixing import TrustingOps, mixed_in
from isthmus.optimizer import Adam, AdamState
from isthmus.parameters import Weights
from isthmus_jax.ops import PRECISION, JaxOps
from isthmus_jax.paths import choose_ops, new_workspace, why_not_fused
from isthmus_jax.trainer import JaxTrainer


class JaxBackend(Backend):
    name = "jax"
    spec_version = 1
    packages = ("jax", "jraph", "dm-haiku", "optax", "numba")
    static_shapes = True
    ops: JaxOps

    def __init__(self, device: str | None = None, fused: bool = True) -> None:
        super().__init__(device, fused)
        platform, _, index = self.device.partition(":")
        self._device = jax.local_devices(backend=platform)[int(index or 0)]
        self.ops = choose_ops(not self.why_portable, self.device)
        self._step_ops = mixed_in(TrustingOps, self.ops)

    @classmethod
    def join(cls, device: str | None = None, fused: bool = True) -> Backend:
        from isthmus_jax.workers import join

        return join(device, fused)

    @classmethod
    def devices(cls) -> list[str]:
        platform = {"gpu": "cuda"}.get(jax.default_backend(), jax.default_backend())
        accelerators = range(jax.local_device_count() if platform != "cpu" else 0)
        return [f"{platform}:{index}" for index in accelerators] + ["cpu"]

    def why_not_fused(self) -> str | None:
        return why_not_fused(self.device)

    def from_numpy(self, array: np.ndarray) -> Array:
        return jax.device_put(
            np.asarray(array, np.float32 if array.dtype.kind == "f" else None), self._device
        )

    def to_numpy(self, array: Array) -> np.ndarray:
        return np.asarray(array)

    def bfloat16(self) -> Array:
        return np.empty(0, jax.numpy.bfloat16)

    def compile(self, function: Callable[..., Any]) -> Callable[..., Any]:
        compiled = jax.jit(partial(function, self.ops))

        def call(*trees: Any) -> Any:
            with jax.default_device(self._device), jax.default_matmul_precision(PRECISION):
                return compiled(*trees)

        return call

    def gradient(self, objective: Objective) -> Callable[[Weights, Any], tuple[Array, Any, dict[str, Array]]]:
        def differentiate(ops: JaxOps, weights: Weights, inputs: Any) -> tuple[Array, Any, dict[str, Array]]:
            (loss, rest), gradients = jax.value_and_grad(partial(objective, ops), has_aux=True)(
                weights, inputs
            )
            return loss, rest, gradients

        return self.compile(differentiate)

    def trainer(
        self,
        objective: Objective,
        weights: Weights,
        trainable: Collection[str],
        optimizer: Adam,
        state: AdamState | None = None,
    ) -> Trainer:
        return self._trainer(self._step_ops, objective, weights, trainable, optimizer, state)

    def _trainer(self, ops: JaxOps, *arguments: Any) -> JaxTrainer:
        return JaxTrainer(ops, self._device, self._workspace(self._device), *arguments)

    def _workspace(self, device: Any) -> Array | None:
        with jax.default_device(device):
            return new_workspace() if self.device == "cpu" and not self.why_portable else None
