"""Training on Optax, with the whole step compiled."""

from collections.abc import Callable, Collection
from functools import lru_cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from isthmus.backend import Objective
from isthmus.graph import Array
from isthmus.optimizer import Adam, AdamState
from isthmus.parameters import FlatLayout, Weights
from isthmus_jax.ops import PRECISION, JaxOps
from isthmus_jax.workspace import lend


class _State(NamedTuple):
    vector: Array
    frozen: dict[str, Array]
    moments: Any


class JaxTrainer:
    def __init__(
        self,
        ops: JaxOps,
        device: Any,
        workspace: Array | None,
        objective: Objective,
        weights: Weights,
        trainable: Collection[str],
        optimizer: Adam,
        state: AdamState | None,
    ) -> None:
        self._names, self._layout = list(weights), FlatLayout.of(weights, trainable)
        vector = self._layout.join(weights)
        frozen = {name: np.array(weights[name], np.float32) for name in weights.keys() - set(trainable)}
        first, second = map(self._layout.join, state[1:]) if state else np.zeros((2, len(vector)), np.float32)
        moments = optax.ScaleByAdamState(np.int32(state.step if state else 0), first, second)
        self._state = self._place(_State(vector, frozen, moments), device)
        self._workspace = workspace
        self._step = self._compile(device, ops, objective, optimizer, self._layout)

    def _place(self, state: _State, device: Any) -> _State:
        return jax.device_put(state, device, may_alias=False)

    def _compile(self, device: Any, *arguments: Any) -> Callable[..., Any]:
        return _compiled_step(*arguments)

    def step(self, inputs: Any, rate: float) -> Array:
        self._state, loss = self._step(self._state, self._workspace, inputs, np.float32(rate))
        return loss

    def weights(self) -> Weights:
        vector, frozen = jax.tree.map(np.array, self._state[:2])
        weights = self._layout.split(vector) | frozen
        return {name: weights[name] for name in self._names}

    def optimizer_state(self) -> AdamState:
        step, first, second = jax.tree.map(np.array, self._state.moments)
        return AdamState(int(step), self._layout.split(first), self._layout.split(second))


@lru_cache(4)
def _compiled_step(ops: JaxOps, objective: Objective, optimizer: Adam, layout: FlatLayout) -> Any:
    """Trainers of one objective, as for the folds or seeds of a run, share their compilations."""
    return jax.jit(partial(update, ops, objective, optimizer, layout), donate_argnums=0)


def update(
    ops: JaxOps,
    objective: Objective,
    optimizer: Adam,
    layout: FlatLayout,
    state: _State,
    workspace: Array | None,
    inputs: Any,
    rate: Array,
    combine: Callable[..., tuple[Array, Array]] = lambda gradient, loss: (gradient, loss),
) -> tuple[_State, Array]:
    """One step. `combine` makes this worker's gradient and loss those of all the workers."""

    def loss_of(trainable: dict[str, Array]) -> tuple[Array, dict[str, Array]]:
        return objective(ops, trainable | state.frozen, inputs)

    weights = ops.split_weights(layout, state.vector)
    with jax.default_matmul_precision(PRECISION), lend(workspace):
        (loss, changed), gradients = jax.value_and_grad(loss_of, has_aux=True)(weights)
    gradient, loss = combine(ops.join_weights(layout, gradients), jnp.asarray(loss))
    adam = optax.scale_by_adam(optimizer.beta1, optimizer.beta2, optimizer.epsilon)
    direction, moments = adam.update(gradient, state.moments)
    vector = state.vector - rate * (direction + optimizer.weight_decay * state.vector)
    return _State(vector, state.frozen | changed, moments), loss
