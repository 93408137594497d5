"""Training on Optax, with the whole step compiled."""

from collections.abc import Collection
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from isthmus.backend import Objective
from isthmus.graph import Array
from isthmus.ops import Ops
from isthmus.optimizer import Adam, AdamState
from isthmus.parameters import Weights


class _State(NamedTuple):
    trainable: dict[str, Array]
    frozen: dict[str, Array]
    moments: Any


class JaxTrainer:
    def __init__(
        self,
        ops: Ops,
        device: Any,
        objective: Objective,
        weights: Weights,
        trainable: Collection[str],
        optimizer: Adam,
        state: AdamState | None,
    ) -> None:
        learned = {name: weights[name] for name in trainable}
        frozen = {name: value for name, value in weights.items() if name not in learned}
        zeros = jax.tree.map(np.zeros_like, learned)
        step, first, second = state or AdamState(0, zeros, zeros)
        moments = optax.ScaleByAdamState(np.int32(step), first, second)
        self._names = list(weights)
        self._state = jax.device_put(jax.tree.map(np.array, _State(learned, frozen, moments)), device)
        self._step = jax.jit(partial(_step, ops, objective, optimizer), donate_argnums=0)

    def step(self, inputs: Any, rate: float) -> Array:
        self._state, loss = self._step(self._state, inputs, np.float32(rate))
        return loss

    def weights(self) -> Weights:
        weights = self._state.trainable | self._state.frozen
        return {name: np.array(weights[name]) for name in self._names}

    def optimizer_state(self) -> AdamState:
        step, first, second = jax.tree.map(np.array, self._state.moments)
        return AdamState(int(step), first, second)


def _step(
    ops: Ops, objective: Objective, optimizer: Adam, state: _State, inputs: Any, rate: Array
) -> tuple[_State, Array]:
    def loss_of(trainable: dict[str, Array]) -> tuple[Array, dict[str, Array]]:
        return objective(ops, trainable | state.frozen, inputs)

    (loss, changed), gradients = jax.value_and_grad(loss_of, has_aux=True)(state.trainable)
    adam = optax.scale_by_adam(optimizer.beta1, optimizer.beta2, optimizer.epsilon)
    directions, moments = adam.update(gradients, state.moments)
    trainable = jax.tree.map(
        lambda weight, direction: weight - rate * (direction + optimizer.weight_decay * weight),
        state.trainable,
        directions,
    )
    return _State(trainable, state.frozen | changed, moments), jnp.asarray(loss)
