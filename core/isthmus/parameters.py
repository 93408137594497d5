"""Declared parameters, and their initial values. Core draws them, so every backend starts alike."""

import zlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from itertools import accumulate
from math import prod
from typing import TypeAlias

import numpy as np

from isthmus.errors import IsthmusError
from isthmus.graph import Array

Initializer: TypeAlias = Callable[[np.random.Generator, tuple[int, ...]], np.ndarray]
Weights: TypeAlias = dict[str, np.ndarray]
"""The backend-neutral form of a model: float32 arrays by name, running statistics included."""


@dataclass(frozen=True)
class Param:
    """An array that a model owns. One that isn't `trainable` is state, which `forward` may update."""

    shape: tuple[int, ...]
    init: Initializer
    trainable: bool = True


def constant(value: float) -> Initializer:
    return lambda _, shape: np.full(shape, value)


def uniform(bound: float) -> Initializer:
    return lambda rng, shape: rng.uniform(-bound, bound, shape)


def truncated_normal(deviation: float) -> Initializer:
    """A normal distribution cut off at two deviations, as Haiku's is."""

    def draw(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        values = rng.standard_normal(shape)
        while (outside := np.abs(values) > 2).any():
            values[outside] = rng.standard_normal(outside.sum())
        return values * deviation

    return draw


def draw_weights(parameters: Mapping[str, Param], seed: int) -> Weights:
    """Each value depends on the seed and its own name alone, so adding a parameter changes no other."""
    return {
        name: param.init(np.random.default_rng([seed, zlib.crc32(name.encode())]), param.shape).astype("f4")
        for name, param in parameters.items()
    }


def check_weights(parameters: Mapping[str, Param], weights: Mapping[str, np.ndarray]) -> None:
    """Raise unless `weights` has exactly the declared names and shapes."""
    for name in sorted(parameters.keys() | weights.keys()):
        wanted = parameters[name].shape if name in parameters else "absent"
        found = tuple(weights[name].shape) if name in weights else "absent"
        if wanted != found:
            raise IsthmusError(f"the weights don't fit the model: {name} should be {wanted}, but is {found}")


@dataclass(frozen=True)
class FlatLayout:
    """Named arrays end to end in one vector, which an optimiser updates in one pass and not in hundreds."""

    shapes: tuple[tuple[str, tuple[int, ...]], ...]

    @classmethod
    def of(cls, weights: Mapping[str, np.ndarray], names: Iterable[str]) -> "FlatLayout":
        # Whole cache lines come first, so that one odd size doesn't misalign all that follow.
        ordered = sorted(names, key=lambda name: (weights[name].size % 16 > 0, name))
        return cls(tuple((name, weights[name].shape) for name in ordered))

    def join(self, arrays: Mapping[str, Array], concatenate: Callable[..., Array] = np.concatenate) -> Array:
        return concatenate([arrays[name].reshape(-1) for name, _ in self.shapes], dtype=np.float32)

    def split(self, vector: Array) -> dict[str, Array]:
        """Views of a vector of any array library."""
        ends = accumulate(prod(shape) for _, shape in self.shapes)
        return {
            name: vector[end - prod(shape) : end].reshape(shape)
            for (name, shape), end in zip(self.shapes, ends, strict=True)
        }
