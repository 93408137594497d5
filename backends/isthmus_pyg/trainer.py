"""Training on `torch.optim`."""

from collections.abc import Collection, Iterable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.optim.adamw import adamw

from isthmus.backend import Backend, Objective
from isthmus.mixing import TrustingOps, mixed_in
from isthmus.optimizer import Adam, AdamState
from isthmus.parameters import FlatLayout, Weights
from isthmus_pyg.steps import Steps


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
        on_gpu: Steps | None = None,
    ) -> None:
        self._backend, self._objective, self._layout = backend, objective, FlatLayout.of(weights, trainable)
        self._on_gpu, self._ops = (
            on_gpu,
            on_gpu.adapted(backend.ops) if on_gpu else mixed_in(TrustingOps, backend.ops),
        )

        def flat(arrays: Weights) -> Tensor:
            return backend.from_numpy(self._layout.join(arrays)).clone()

        vector = flat(weights)
        self._gradient = torch.zeros_like(vector)
        views = {name: view.detach().requires_grad_() for name, view in self._layout.split(vector).items()}
        self._weights = {
            n: views[n] if n in views else backend.from_numpy(w).clone() for n, w in weights.items()
        }
        self._trainable, self._gradients = (
            list(views.values()),
            list(self._layout.split(self._gradient).values()),
        )
        self._steps = state.step if state else 0
        self._moments = (
            [flat(each) for each in state[1:]] if state else [self._gradient.clone() for _ in range(2)]
        )
        # The functional form: the class's hooks and bookkeeping cost as much as the update itself.
        self._adam = partial(
            adamw,
            [vector],
            [self._gradient],
            self._moments[:1],
            self._moments[1:],
            [],
            [vector.new_tensor(self._steps)],
            fused=True,
            amsgrad=False,
            maximize=False,
            beta1=optimizer.beta1,
            beta2=optimizer.beta2,
            eps=optimizer.epsilon,
            weight_decay=optimizer.weight_decay,
        )

    def step(self, inputs: Any, rate: float) -> Tensor:
        self._steps += 1
        if self._on_gpu:
            return self._on_gpu(self._update, inputs, rate)
        return self._update(self._backend.put(inputs), rate)

    @torch.enable_grad()
    def _update(self, inputs: Any, rate: float | Tensor) -> Tensor:
        loss, state = self._objective(self._ops, self._weights, inputs)
        torch._foreach_copy_(self._gradients, gradients(loss, self._trainable))
        loss = self._combine(self._gradient, loss.detach())
        self._adam(lr=rate)
        if state:
            with torch.no_grad():
                torch._foreach_copy_([self._weights[name] for name in state], list(state.values()))
        return loss

    def _combine(self, gradient: Tensor, loss: Tensor) -> Tensor:
        """Make `gradient` that of all the workers, and return the loss of all."""
        return loss

    def weights(self) -> Weights:
        return {name: self._backend.to_numpy(weight).copy() for name, weight in self._weights.items()}

    def optimizer_state(self) -> AdamState:
        first, second = (self._layout.split(self._backend.to_numpy(m).copy()) for m in self._moments)
        return AdamState(self._steps, first, second)
