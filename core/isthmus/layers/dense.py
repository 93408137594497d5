"""Layers that act on each row apart from the edges: linear maps, norms and input embeddings."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from isthmus.graph import Array, Features
from isthmus.model import Scope
from isthmus.ops import Dropout, Embedding, Linear, Ops
from isthmus.parameters import Param, constant, uniform
from isthmus.schema import FeatureSpec

NORMS = ("batch", "layer", "none")


def declare_linear(name: str, inputs: int, outputs: int, bias: bool = True) -> dict[str, Param]:
    """For `scope.linear(name)`. It starts as PyTorch's does."""
    init = uniform(max(inputs, 1) ** -0.5)
    weight = {f"{name}.weight": Param((inputs, outputs), init)}
    return weight | {f"{name}.bias": Param((outputs,), init)} if bias else weight


def declare_norm(name: str, width: int, kind: str = "batch") -> dict[str, Param]:
    """For `normalize`. `kind` is one of `NORMS`."""
    affine = {f"{name}.scale": Param((width,), constant(1)), f"{name}.shift": Param((width,), constant(0))}
    running = {
        f"{name}.mean": Param((width,), constant(0), trainable=False),
        f"{name}.variance": Param((width,), constant(1), trainable=False),
    }
    return {"batch": affine | running, "layer": affine, "none": {}}[kind]


def normalize(ops: Ops, scope: Scope, name: str, x: Array, mask: Array) -> Array:
    """Whichever norm was declared under `name`. `mask` marks the rows that aren't padding."""
    if f"{name}.mean" in scope.weights:
        x, running = ops.batch_norm(x, scope.norm(name), mask, scope.training)
        scope.update_norm(name, running)
        return x
    return ops.layer_norm(x, scope.affine(name)) if f"{name}.scale" in scope.weights else x


def declare_mlp(name: str, sizes: Sequence[int]) -> dict[str, Param]:
    """For `mlp_layers(scope, name)`: a linear map from each size to the next."""
    return {
        key: param
        for index, (inputs, outputs) in enumerate(pairwise(sizes))
        for key, param in declare_linear(f"{name}.{index}", inputs, outputs).items()
    }


def mlp_layers(scope: Scope, name: str) -> tuple[Linear, ...]:
    layers: list[Linear] = []
    while f"{name}.{len(layers)}.weight" in scope.weights:
        layers.append(scope.linear(f"{name}.{len(layers)}"))
    return tuple(layers)


def mlp(ops: Ops, x: Array, layers: Sequence[Linear], residual: Array | None = None) -> Array:
    """Linear maps with a ReLU between each and the next."""
    for layer in layers[:-1]:
        x = ops.linear(x, layer, relu=True)
    return ops.linear(x, layers[-1], residual)


def add_linear(ops: Ops, residual: Array, x: Array, layer: Linear, dropout: Dropout | None) -> Array:
    """`residual + dropout(linear(x))`."""
    if dropout is None:
        return ops.linear(x, layer, residual)
    return residual + ops.dropout(ops.linear(x, layer), dropout)


def feed_forward(ops: Ops, scope: Scope, name: str, x: Array, dropout: float = 0.0) -> Array:
    """A transformer's: `x` plus an MLP of two maps from `declare_mlp`, with dropout after each."""
    first, second = mlp_layers(scope, name)
    hidden = ops.dropout(ops.linear(x, first, relu=True), scope.dropout(f"{name}.0", dropout))
    return add_linear(ops, x, hidden, second, scope.dropout(f"{name}.1", dropout))


def declare_input(name: str, spec: FeatureSpec, width: int) -> dict[str, Param]:
    """For `embed_input`: a Xavier-uniform table for each categorical column, and a linear map."""

    def tables(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        bounds = np.repeat([(6 / (size + width)) ** 0.5 for size in spec.vocabulary], spec.vocabulary)
        return rng.uniform(-1, 1, shape) * bounds[:, None]

    parameters = declare_linear(name, spec.width, width) if spec.width or not spec.vocabulary else {}
    if spec.vocabulary:
        parameters[f"{name}.table"] = Param((sum(spec.vocabulary), width), tables)
    return parameters


def embed_input(ops: Ops, scope: Scope, name: str, spec: FeatureSpec, features: Features) -> Array:
    """Features of any kind as rows of one width. With none, every row is the same learned vector."""
    embedded = None
    if spec.vocabulary:
        embedded = ops.embed(features.categories, Embedding(scope[f"{name}.table"], spec.vocabulary))
    if spec.width or embedded is None:
        return ops.linear(features.values, scope.linear(name), embedded)
    return embedded
