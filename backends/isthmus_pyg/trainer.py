"""Training on `torch.optim`."""

from collections.abc import Callable, Collection, Iterable
from typing import Any

import torch
from torch import Tensor

from isthmus.backend import Backend, Objective
from isthmus.optimizer import Adam, AdamState
from isthmus.parameters import Weights


def gradients(loss: Tensor, weights: Iterable[Tensor]) -> tuple[Tensor, ...]:
    """A weight that the loss doesn't use gets zeros, so that it decays and ages as it does in Optax."""
    if not loss.requires_grad:
        return tuple(map(torch.zeros_like, weights))
    return torch.autograd.grad(loss, list(weights), materialize_grads=True)


class TorchTrainer:
    def __init__(
        self,
        backend: Backend,
        objective: Objective,
        weights: Weights,
        trainable: Collection[str],
        optimizer: Adam,
        state: AdamState | None,
    ) -> None:
        self._backend, self._objective = backend, objective
        self._weights = {name: backend.from_numpy(value).clone() for name, value in weights.items()}
        self._trainable = {name: self._weights[name].requires_grad_() for name in trainable}
        self._optimizer = torch.optim.AdamW(
            self._trainable.values(),
            betas=(optimizer.beta1, optimizer.beta2),
            eps=optimizer.epsilon,
            weight_decay=optimizer.weight_decay,
            fused=True,
        )
        self._steps = state.step if state else 0
        for name, weight in self._trainable.items():
            first, second = (
                backend.from_numpy(state[moment][name]).clone() if state else torch.zeros_like(weight)
                for moment in (1, 2)
            )
            step = weight.new_tensor(self._steps)
            self._optimizer.state[weight] = {"step": step, "exp_avg": first, "exp_avg_sq": second}

    @torch.enable_grad()
    def step(self, inputs: Any, rate: float) -> Tensor:
        loss, state = self._objective(self._backend.ops, self._weights, self._backend.put(inputs))
        weights = self._trainable.values()
        for weight, gradient in zip(weights, gradients(loss, weights), strict=True):
            # The fused optimiser reads a gradient as if it were laid out like its weight.
            weight.grad = gradient.contiguous()
        self._optimizer.param_groups[0]["lr"] = rate
        self._optimizer.step()
        self._weights.update({name: value.detach() for name, value in state.items()})
        self._steps += 1
        return loss.detach()

    def weights(self) -> Weights:
        return self._copy(self._weights, lambda weight: weight)

    def optimizer_state(self) -> AdamState:
        state = self._optimizer.state
        first = self._copy(self._trainable, lambda weight: state[weight]["exp_avg"])
        second = self._copy(self._trainable, lambda weight: state[weight]["exp_avg_sq"])
        return AdamState(self._steps, first, second)

    def _copy(self, weights: dict[str, Tensor], select: Callable[[Tensor], Tensor]) -> Weights:
        return {name: self._backend.to_numpy(select(weight)).copy() for name, weight in weights.items()}
