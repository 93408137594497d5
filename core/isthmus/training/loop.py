"""The training loop."""

import math
import sys
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from tqdm import tqdm

from isthmus.backend import Backend, Trainer
from isthmus.data.store import GraphStore
from isthmus.errors import IsthmusError
from isthmus.graph import Array, GraphBatch
from isthmus.parameters import Weights
from isthmus.training.batching import Batches, choose_buckets, pad_to_bucket, training_epochs
from isthmus.training.inference import Predictor
from isthmus.training.metrics import Score
from isthmus.training.recipes import Training
from isthmus.training.task import Task

_IN_FLIGHT = 8
"""How many steps the loop may run ahead of the device. It bounds memory, and the delay in seeing a NaN."""


@dataclass(frozen=True)
class Job:
    """Everything that decides a run's batches, rates and scores, whichever backend runs it."""

    graphs: GraphStore
    labels: np.ndarray
    split: dict[str, np.ndarray]
    task: Task
    training: Training
    seed: int

    def epochs(self) -> Iterator[Batches]:
        return training_epochs(self.graphs, self.split["train"], self.training, self.seed)


class Loop:
    def __init__(self, job: Job, backend: Backend, trainer: Trainer, predictor: Predictor) -> None:
        self._job, self._backend, self._trainer, self._predictor = job, backend, trainer, predictor
        sizes = [batches.sizes(job.graphs) for batches in job.epochs()]
        self._epochs, self._steps, self._step = len(sizes), sum(map(len, sizes)), 0
        self._buckets = choose_buckets(np.concatenate(sizes)) if backend.static_shapes else []
        passes = [(job.split["valid"], self._epochs), (job.split["test"], 1)]
        self._scoring_buckets = predictor.buckets(job.graphs, passes)
        self._labels = job.task.scaled(job.labels)
        self._label_counts = (~np.isnan(job.labels)).sum(1)

    def run(self, progress: bool) -> tuple[Weights, dict[str, Any]]:
        """The weights of the best epoch on validation, the latest if several tie, and the metrics."""
        history: list[dict[str, Any]] = []
        best = Score(self._job.task.targets.metric, None)
        # With `disable=None` there is a bar only on a terminal; a log gets just the line for each epoch.
        disable = None if progress else True
        with tqdm(total=self._steps, unit="step", miniters=1, leave=False, disable=disable) as bar:
            for epoch, batches in enumerate(self._job.epochs()):
                start = time.perf_counter()
                loss = self._train(epoch, batches, bar)
                seconds = time.perf_counter() - start
                weights = self._weights()
                valid = self._score(weights, "valid")
                history.append({"loss": loss, "valid": valid.value, "train_seconds": seconds})
                if valid.beats_or_ties(best):
                    best, best_weights, best_epoch = valid, weights, epoch + 1
                if progress:
                    line = f"epoch {epoch + 1}/{self._epochs}  loss {loss:.4f}  {seconds:.2f} s"
                    bar.write(line if valid.value is None else f"{line}  valid {valid}", file=sys.stderr)
        scores = {"valid": best, "test": self._score(best_weights, "test")}
        metrics = {"metric": best.metric, **{part: score.value for part, score in scores.items()}}
        left_out = {part: list(score.left_out) for part, score in scores.items() if score.left_out}
        rest: dict[str, Any] = {"best_epoch": best_epoch, "epochs": history}
        return best_weights, metrics | rest | ({"left_out": left_out} if left_out else {})

    def _train(self, epoch: int, batches: Batches, bar: tqdm) -> float:
        """One pass. Returns the mean loss of its labels."""
        pending: deque[Array] = deque()
        losses: list[float] = []

        def settle(keep: int) -> None:
            while len(pending) > keep:
                losses.append(float(self._backend.to_numpy(pending.popleft())))
                if not math.isfinite(losses[-1]):
                    raise _diverged(f"the loss is {losses[-1]} at step {len(losses)} of epoch {epoch + 1}")
                bar.update()

        for indices in batches:
            rate = self._job.training.rate(epoch, self._step, self._steps)
            pending.append(self._trainer.step(self._inputs(indices), rate))
            self._step += 1
            settle(_IN_FLIGHT)
        settle(0)
        counts = batches.totals(self._label_counts)
        return float(counts @ losses / max(counts.sum(), 1))

    def _inputs(self, indices: np.ndarray) -> tuple[GraphBatch, np.ndarray]:
        batch = pad_to_bucket(self._job.graphs.take(indices), self._buckets)
        labels = np.full((len(batch.n_node), self._labels.shape[1]), np.nan, np.float32)
        labels[: len(indices)] = self._labels[indices]
        return batch, labels

    def _weights(self) -> Weights:
        weights = self._trainer.weights()
        for name, value in weights.items():
            if not np.isfinite(value).all():
                raise _diverged(f"the weight {name} is NaN or infinite after step {self._step}")
        return weights

    def _score(self, weights: Weights, part: str) -> Score:
        job, indices = self._job, self._job.split[part]
        if not len(indices):
            return Score(job.task.targets.metric, None)
        outputs = self._predictor.outputs(weights, job.graphs, indices, self._scoring_buckets)
        return job.task.score(outputs, job.labels[indices])


def _diverged(symptom: str) -> IsthmusError:
    return IsthmusError(f"training diverged: {symptom}; lower the learning rate, or scale huge features down")
