"""Layers that models share. Each `declare_*` gives the parameters that its partner reads."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from isthmus.graph import Array, Features
from isthmus.model import Scope
from isthmus.ops import Edges, Embedding, Linear, Ops
from isthmus.parameters import Param, constant, uniform
from isthmus.schema import FeatureSpec


def declare_linear(name: str, inputs: int, outputs: int) -> dict[str, Param]:
    """For `scope.linear(name)`. It starts as PyTorch's does."""
    init = uniform(max(inputs, 1) ** -0.5)
    return {f"{name}.weight": Param((inputs, outputs), init), f"{name}.bias": Param((outputs,), init)}


def declare_norm(name: str, width: int) -> dict[str, Param]:
    """For `scope.norm(name)`."""
    return {
        f"{name}.scale": Param((width,), constant(1)),
        f"{name}.shift": Param((width,), constant(0)),
        f"{name}.mean": Param((width,), constant(0), trainable=False),
        f"{name}.variance": Param((width,), constant(1), trainable=False),
    }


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


def self_attention(ops: Ops, x: Array, projections: Sequence[Linear], edges: Edges, heads: int) -> Array:
    """Multi-head attention over incoming edges, from query, key and value maps. Heads lie side by side."""
    rows, width = x.shape[0], projections[0].weight.shape[1]
    q, k, v = (ops.linear(x, layer).reshape((rows, heads, width // heads)) for layer in projections)
    return ops.sparse_attention(q, k, v, edges).reshape((rows, width))
