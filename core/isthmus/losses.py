"""Losses, written over the operations so that every backend shares them.

A loss maps outputs and labels to one value for each label. Labels are float32 `[graphs, tasks]`, with
NaN for a missing label and for padding; a multi-class task has one column, the class's index.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from isthmus.backend import Objective
from isthmus.graph import Array, GraphBatch
from isthmus.model import Model
from isthmus.noise import Keys
from isthmus.ops import Ops
from isthmus.schema import Schema

Loss: TypeAlias = Callable[[Ops, Array, Array], Array]


def binary_cross_entropy(ops: Ops, logits: Array, labels: Array) -> Array:
    return ops.softplus(logits) - logits * labels


def softmax_cross_entropy(ops: Ops, logits: Array, labels: Array) -> Array:
    chosen = labels == ops.constant(np.arange(logits.shape[1]), labels)
    return -ops.sum(ops.where(chosen, ops.log_softmax(logits), 0.0), 1)[:, None]


def squared_error(ops: Ops, outputs: Array, labels: Array) -> Array:
    return (outputs - labels) * (outputs - labels)


def mean_loss(ops: Ops, loss: Loss, outputs: Array, labels: Array) -> Array:
    """The mean of `loss` over the labels that are present, or zero if none is.

    With several workers it is this one's share of that mean. The trainer adds up the shares.
    """
    present = labels == labels
    # The loss never sees a NaN: masking it afterwards would still poison the gradient.
    each = ops.where(present, loss(ops, outputs, ops.where(present, labels, 0.0)), 0.0)
    count = ops.sum_over_workers(ops.sum(ops.cast(present, outputs).reshape((-1,)), 0))
    return ops.sum(each.reshape((-1,)), 0) / ops.where(count > 0, count, 1.0)


class StepInputs(NamedTuple):
    batch: GraphBatch
    labels: Array
    keys: Keys | None = None  # For dropout.
    relations: Array | None = None  # Like `labels`: -1 or +1 where a label is an upper or a lower bound.


def training_objective(model: Model, schema: Schema, loss: Loss) -> Objective:
    """The objective that a trainer minimises. Its inputs are `StepInputs`, or a tuple of the first few."""

    def objective(
        ops: Ops, weights: dict[str, Array], inputs: tuple[Array, ...]
    ) -> tuple[Array, dict[str, Array]]:
        batch, labels, keys, relations = StepInputs(*inputs)

        def one_sided(ops: Ops, outputs: Array, labels: Array) -> Array:
            """An output that keeps its bound costs nothing."""
            return ops.where(relations * (outputs - labels) > 0, 0.0, loss(ops, outputs, labels))

        outputs, state = model.apply(ops, schema, weights, batch, True, keys)
        return mean_loss(ops, loss if relations is None else one_sided, outputs, labels), state

    return objective
