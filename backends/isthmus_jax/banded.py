"""Attention over whole graphs with static shapes, in memory that is linear in the nodes.

Rows are cut into blocks. A graph's rows are consecutive, so a block meets only those near it, and a loop
runs over as many offsets as the batch's largest graph needs.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from isthmus.graph import Array

_BLOCK = 32


def attend_within(q: Array, k: Array, v: Array, ids: Array) -> Array:
    rows = len(ids)

    def blocks(x: Array) -> Array:
        return jnp.pad(x, [(0, -rows % _BLOCK)] + [(0, 0)] * (x.ndim - 1)).reshape(-1, _BLOCK, *x.shape[1:])

    totals, values = _sums(blocks(q), blocks(k), blocks(v), blocks(jnp.asarray(ids) + 1))
    return (values / totals[..., None]).reshape(-1, *v.shape[1:])[:rows]


def _over_offsets(ids: Array, step: Callable[[Array, Any], Any], start: Any) -> Any:
    # A block reaches back to the first block that ends in the graph that it starts with.
    places = jnp.arange(len(ids))
    reach = jnp.max(jnp.where(ids[:, :1] == ids[:, -1], places[:, None] - places, 0))
    # Offsets wrap around, so there are never more of them than blocks.
    return jax.lax.fori_loop(-reach, jnp.minimum(reach + 1, len(ids) - reach), step, start)


def _scores(offset: Array, q: Array, k: Array, ids: Array) -> Array:
    together = ids[:, :, None, None] == jnp.roll(ids, offset, 0)[:, None, None, :]
    return jnp.where(together, jnp.einsum("bihd,bjhd->bihj", q, jnp.roll(k, offset, 0)), -jnp.inf)


def _terms(offset: Array, ids: Array, peak: Array, q: Array, k: Array, v: Array) -> tuple[Array, Array]:
    weights = jnp.exp(_scores(offset, q, k, ids) - peak[..., None])
    return weights.sum(3), jnp.einsum("bihj,bjhd->bihd", weights, jnp.roll(v, offset, 0))


def _add(a: Any, b: Any) -> Any:
    return jax.tree.map(jnp.add, a, b)


@jax.custom_vjp
def _sums(q: Array, k: Array, v: Array, ids: Array) -> tuple[Array, Array]:
    """Each row's sum of weights, and of weighted values. JAX can't reverse a loop of unknown length."""
    return _forward(q, k, v, ids)[0]


def _forward(q: Array, k: Array, v: Array, ids: Array) -> tuple[tuple[Array, Array], Any]:
    zeros = jnp.zeros_like(q[..., 0])
    peak = _over_offsets(
        ids, lambda at, most: jnp.maximum(most, _scores(at, q, k, ids).max(3)), zeros - jnp.inf
    )
    sums = _over_offsets(
        ids, lambda at, sums: _add(sums, _terms(at, ids, peak, q, k, v)), (zeros, jnp.zeros_like(v))
    )
    return sums, (ids, peak, (q, k, v))


def _backward(residuals: Any, seeds: tuple[Array, Array]) -> tuple[Array | None, ...]:
    ids, peak, inputs = residuals

    def step(offset: Array, gradients: Any) -> Any:
        return _add(gradients, jax.vjp(lambda *given: _terms(offset, ids, peak, *given), *inputs)[1](seeds))

    return *_over_offsets(ids, step, jax.tree.map(jnp.zeros_like, inputs)), None


_sums.defvjp(_forward, _backward)
