"""Any Isthmus model as a Haiku module."""

from collections.abc import Mapping
from functools import cache

import haiku as hk
import jax
import jax.numpy as jnp
import jraph
import numpy as np

from isthmus.graph import Array, size_of
from isthmus.interop import needs_keys
from isthmus.model import Model
from isthmus.noise import Keys
from isthmus.parameters import Weights, check_weights
from isthmus.schema import Schema
from isthmus_jax.convert import array_batch
from isthmus_jax.paths import get_ops


class GraphModule(hk.Module):
    """Maps a `jraph.GraphsTuple` to `[graphs, schema.outputs]`, under `hk.transform_with_state`.

    It starts from `weights`, or else from `seed` and not from Haiku's key, as on every other backend.
    Only training with dropout needs that key.
    """

    def __init__(
        self,
        model: Model,
        schema: Schema,
        weights: Mapping[str, np.ndarray] | None = None,
        seed: int = 0,
        *,
        fused: bool = True,
        name: str | None = None,
    ) -> None:
        super().__init__(name)
        self._model, self._schema, self._fused = model, schema, fused
        self._declared = model.parameters(schema)
        self._initial = cache(lambda: model.init(schema, seed) if weights is None else weights)
        if weights is not None:
            check_weights(self._declared, weights)

    def __call__(self, graph: jraph.GraphsTuple, *, training: bool, padded: bool) -> Array:
        """`padded` says whether `jraph.pad_with_graphs` made `graph`, which its arrays alone can't tell."""

        def fetch(name: str) -> Array:
            param = self._declared[name]
            get = hk.get_parameter if param.trainable else hk.get_state
            return get(name, param.shape, jnp.float32, lambda *_: jnp.asarray(self._initial()[name]))

        weights = {name: fetch(name) for name in self._declared}
        batch = array_batch(graph, self._schema, padded, next(iter(weights.values())))
        keys = None
        if training and needs_keys(self._model, self._schema):
            bits = (jax.random.bits(hk.next_rng_key(), (rows,), jnp.uint32) for rows in size_of(batch))
            keys = Keys._make(each.view(jnp.int32) for each in bits)
        ops = get_ops(self._fused)
        ops.shelves = True
        outputs, state = self._model.apply(ops, self._schema, weights, batch, training, keys)
        for name, value in state.items():
            hk.set_state(name, value)
        return outputs


def weights_from_haiku(params: hk.Params, state: hk.State, name: str = "graph_module") -> Weights:
    """A copy of one module's parameters and state, in the form that every backend loads."""
    return {
        key: np.array(value, np.float32) for key, value in {**params[name], **state.get(name, {})}.items()
    }
