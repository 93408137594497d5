"""What the runner gives a contender, and what the contender makes of it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

CHECKED_STEPS = 3
"""Training agrees if this many losses do. The later ones depend on the gradients and the optimiser."""

RATE = 1e-3


@dataclass(frozen=True)
class Job:
    module: str
    task: str  # A function in `module` that turns this job into a `Task`.
    settings: dict[str, Any]  # The case's, and the contender's own options.
    device: str
    inputs: str  # An .npz file that the contenders of a case share.
    folder: str  # For this contender's own files.

    @cached_property
    def arrays(self) -> dict[str, np.ndarray]:
        with np.load(self.inputs) as stored:
            return dict(stored)

    @property
    def weights(self) -> dict[str, np.ndarray]:
        prefix = "weight:"
        return {key.removeprefix(prefix): each for key, each in self.arrays.items() if key.startswith(prefix)}

    @cached_property
    def batches(self) -> list[np.ndarray]:
        """The graphs of each batch of one pass, by index."""
        order, size = self.arrays["order"], self.settings["batch_size"]
        return [order[start : start + size] for start in range(0, len(order), size)]

    @property
    def outputs(self) -> Path:
        return Path(self.folder, "outputs.npz")


@dataclass(frozen=True)
class Task:
    run: Callable[[], Any]
    """The work that is timed. It waits for the device before it returns."""
    outputs: Callable[[Any], Mapping[str, Any]]
    """From the result of the first `run`, the arrays that must agree between contenders."""
    ran: str | Callable[[], str]
    """What ran, in a few words. A function is asked after the first `run`."""
    rehearsal: Callable[[], Any] | None = None
    """Takes the place of the first `run`, where that would last minutes."""
    workers: Callable[[], int] = int
    """The peak memory of the processes that the work has started."""


def kernel_outputs(arrays: Any) -> dict[str, Any]:
    """Names for an output and the gradients that follow it."""
    output, *gradients = arrays
    return {"output": output} | {f"gradient {index}": each for index, each in enumerate(gradients)}


def product_shapes(job: Job) -> list[tuple[int, int, int]]:
    """The rows, inputs and outputs of a transformer layer's linear maps, on the average batch."""
    config = job.settings["config"]
    rows = round(job.arrays["n_node"].sum() / len(job.batches))
    width, inner = config["width"], config["width"] * config["expansion"]
    return [(rows, width, 3 * width), (rows, width, width), (rows, width, inner), (rows, inner, width)]
