"""The optimiser's constants and schedule. Core owns them, because the frameworks' defaults differ."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

from isthmus.errors import IsthmusError
from isthmus.parameters import Weights


@dataclass(frozen=True)
class Adam:
    """Adam, or AdamW where `weight_decay` is above zero. The decay is scaled by the learning rate."""

    weight_decay: float = 0.0
    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-8


class AdamState(NamedTuple):
    """The backend-neutral optimiser state: the steps taken, and each trainable weight's two moments."""

    step: int
    first: Weights
    second: Weights


@dataclass(frozen=True)
class Schedule:
    """A learning rate for each step, counted from zero.

    `step` multiplies the rate by `factor` after every `period` steps. `cosine` falls to zero over one
    period, and stays there.
    """

    rate: float
    kind: Literal["constant", "step", "cosine"] = "constant"
    period: int = 1
    factor: float = 0.5

    def __post_init__(self) -> None:
        if self.kind not in ("constant", "step", "cosine"):
            raise IsthmusError(f"unknown schedule {self.kind!r}; choose constant, step or cosine")

    def __call__(self, step: int) -> float:
        if self.kind == "step":
            return self.rate * self.factor ** (step // self.period)
        if self.kind == "cosine":
            return self.rate * (1 + math.cos(math.pi * min(step / self.period, 1))) / 2
        return self.rate
