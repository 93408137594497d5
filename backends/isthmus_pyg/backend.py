"""The `pyg` backend."""

from collections.abc import Callable, Collection
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch
from torch import Tensor

from isthmus.backend import Backend, Objective, Trainer
from isthmus.optimizer import Adam, AdamState
from isthmus.parameters import Weights
from isthmus_pyg.paths import choose_ops, why_not_fused
from isthmus_pyg.steps import Steps, Stream
from isthmus_pyg.trainer import TorchTrainer, gradients

if find_spec("torch_geometric") is None:  # It is imported only when needed, which is too late to say so.
    raise ModuleNotFoundError("No module named 'torch_geometric'", name="torch_geometric")


class PygBackend(Backend):
    name = "pyg"
    spec_version = 1
    packages = ("torch", "torch-geometric", "numba")

    def __init__(self, device: str | None = None, fused: bool = True) -> None:
        super().__init__(device, fused)
        self.ops = choose_ops(not self.why_portable, self.device)
        self.stream = None if self.device == "cpu" else Stream(self.device)
        if self.stream and not self.why_portable:
            self.static_shapes = True  # So that steps can replay as CUDA graphs.

    @classmethod
    def join(cls, device: str | None = None, fused: bool = True) -> Backend:
        from isthmus_pyg.workers import join

        return join(device, fused)

    @classmethod
    def devices(cls) -> list[str]:
        return [f"cuda:{index}" for index in range(torch.cuda.device_count())] + ["cpu"]

    def why_not_fused(self) -> str | None:
        return why_not_fused(self.device)

    def from_numpy(self, array: np.ndarray) -> Tensor:
        dtype = np.float32 if array.dtype.kind == "f" else None
        array = np.asarray(array, dtype, order="C")
        tensor = torch.from_numpy(array if array.flags.writeable else array.copy())
        return tensor if self.device == "cpu" else tensor.to(self.device)

    def to_numpy(self, array: Tensor) -> np.ndarray:
        return array.numpy(force=True)

    def bfloat16(self) -> Tensor:
        return torch.empty(0, dtype=torch.bfloat16)

    def compile(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return torch.no_grad()(super().compile(function))

    def gradient(
        self, objective: Objective
    ) -> Callable[[Weights, Any], tuple[Tensor, Any, dict[str, Tensor]]]:
        @torch.enable_grad()
        def differentiate(weights: Weights, inputs: Any) -> tuple[Tensor, Any, dict[str, Tensor]]:
            leaves = {name: value.detach().requires_grad_() for name, value in self.put(weights).items()}
            loss, rest = objective(self.ops, leaves, self.put(inputs))
            return loss.detach(), rest, dict(zip(leaves, gradients(loss, leaves.values()), strict=True))

        return differentiate

    def trainer(
        self,
        objective: Objective,
        weights: Weights,
        trainable: Collection[str],
        optimizer: Adam,
        state: AdamState | None = None,
    ) -> Trainer:
        steps = Steps(self.stream, replays=self.static_shapes) if self.stream else None
        return self._trainer(objective, weights, trainable, optimizer, state, steps)

    def _trainer(self, objective: Objective, *arguments: Any) -> Trainer:
        return TorchTrainer(self, objective, *arguments)
