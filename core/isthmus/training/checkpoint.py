"""The state of an unfinished run, in one file that any backend can continue from."""

import json
import math
from collections.abc import Mapping
from pathlib import Path
from time import monotonic
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy

from isthmus.backend import Trainer
from isthmus.data.cache import digest
from isthmus.data.files import atomic_file
from isthmus.errors import IsthmusError
from isthmus.optimizer import AdamState
from isthmus.parameters import Weights
from isthmus.training.folder import CHECKPOINT, VERSION, serialized
from isthmus.training.loop import Progress

MIN_SECONDS = 1.0
"""The least time between checkpoints."""

TIME_SHARE = 0.02
"""The most that checkpoints may take of a run's time. On a slow disk they come less often."""


class Checkpoint(NamedTuple):
    """The models begun so far. The last was in training, with these weights and this optimiser state."""

    models: list[Progress]
    weights: Weights
    optimizer: AdamState


class Checkpoints:
    """`plan` has everything that decides the run's result, by the name that a message should use."""

    def __init__(self, folder: Path, plan: dict[str, Any]) -> None:
        self.path, self._plan, self._due = folder / CHECKPOINT, plan, -math.inf

    def save_if_due(self, models: list[Progress], trainer: Trainer) -> None:
        if (start := monotonic()) < self._due:
            return
        step, first, second = trainer.optimizer_state()
        groups = {"weights": trainer.weights(), "first": first, "second": second}
        arrays = grouped(groups | {str(index): model.best_weights for index, model in enumerate(models)})
        epochs = [[model.history, model.best_epoch] for model in models]
        arrays["about"] = _as_array(json.dumps([VERSION, self._plan, step, epochs]))
        with atomic_file(self.path) as draft:
            draft.write_bytes(serialized(arrays | {"checksum": _checksum(arrays)}))
        now = monotonic()
        self._due = now + max(MIN_SECONDS, (now - start) / TIME_SHARE)

    def read(self) -> bytes | None:
        return self.path.read_bytes() if self.path.exists() else None

    def parse(self, content: bytes) -> Checkpoint:
        try:
            arrays = safetensors.numpy.load(content)
        except safetensors.SafetensorError:
            arrays = {}
        if not np.array_equal(arrays.pop("checksum", ()), _checksum(arrays)):
            raise IsthmusError(f"{self.path} is damaged; start again with --overwrite instead of --resume")
        version, *about = json.loads(arrays["about"].tobytes())
        if version != VERSION:
            raise IsthmusError(f"{self.path} was written by another version of Isthmus; resume with that")
        plan, step, epochs = about
        require_same_plan(plan, self._plan, self.path.parent)
        models = [Progress(history, best, group(arrays, str(i))) for i, (history, best) in enumerate(epochs)]
        optimizer = AdamState(step, group(arrays, "first"), group(arrays, "second"))
        return Checkpoint(models, group(arrays, "weights"), optimizer)


def differences(saved: Mapping[str, Any], wanted: Mapping[str, Any]) -> list[str]:
    """Each change between two plans, in words. Hashes come last, as a changed setting may explain them."""
    before, now = ({key: json.dumps(value) for key, value in plan.items()} for plan in (saved, wanted))
    changed = [key for key in now if before.get(key) != now[key]]
    settings = [f"{key} was {before.get(key)} and is now {now[key]}" for key in changed if " " not in key]
    return settings or [f"{key} changed" for key in changed[:1]]


def require_same_plan(saved: Mapping[str, Any], wanted: Mapping[str, Any], folder: Path) -> None:
    if changes := differences(saved, wanted):
        raise IsthmusError(f"can't resume the run at {folder}: {'; '.join(changes)}")


def grouped(groups: Mapping[str, Mapping[str, np.ndarray]]) -> dict[str, np.ndarray]:
    """Several sets of arrays as one, with names such as `0/head.weight`."""
    return {f"{title}/{name}": array for title, arrays in groups.items() for name, array in arrays.items()}


def group(arrays: Mapping[str, np.ndarray], title: str) -> dict[str, np.ndarray]:
    """One of the sets that were `grouped`."""
    prefix = f"{title}/"
    return {name.removeprefix(prefix): arrays[name] for name in sorted(arrays) if name.startswith(prefix)}


def _checksum(arrays: Mapping[str, np.ndarray]) -> np.ndarray:
    names = sorted(arrays)
    return _as_array(digest(*names, *(arrays[name] for name in names)))


def _as_array(text: str) -> np.ndarray:
    return np.frombuffer(text.encode(), np.uint8)
