"""One workload at one size: its inputs, and who competes on it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from isthmus_bench.contenders import Contender


@dataclass(frozen=True)
class Inputs:
    description: str
    arrays: dict[str, np.ndarray] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)
    unit: str = "call"  # What a reported time is the time of,
    units: int = 1  # and how many of them one run holds.


@dataclass(frozen=True)
class Case:
    workload: str
    size: str
    task: str
    prepare: Callable[[Path], Inputs]  # It is given a folder that lasts as long as the case.
    contenders: list[Contender]
    default: bool = False  # Whether it runs when nothing is named.
    cold: bool = False  # Whether each sample is a new process, timed from its start.
    tolerance: float = 1e-4  # Of the largest difference in an output, over that output's largest value.
