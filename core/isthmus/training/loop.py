"""The training loop."""

import math
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from isthmus.backend import Backend, Trainer
from isthmus.data.store import GraphStore
from isthmus.errors import IsthmusError
from isthmus.graph import Array, BatchSize
from isthmus.losses import StepInputs
from isthmus.noise import draw_keys
from isthmus.parameters import Weights
from isthmus.training.batching import Batches, choose_buckets, pad_share, training_epochs
from isthmus.training.inference import Predictor
from isthmus.training.metrics import Score, score_predictions
from isthmus.training.recipes import Training
from isthmus.training.sharing import own_part, shared_outputs
from isthmus.training.task import Task

_IN_FLIGHT = 8
"""How many steps the loop may run ahead of the device. It bounds memory, and the delay in seeing a NaN."""

_HUGE_FEATURE = 1e4


class DivergedError(IsthmusError):
    """The loss or a weight is no longer finite."""


@dataclass(frozen=True)
class Job:
    """Everything that decides one model's batches, rates and scores, whichever backend runs it."""

    graphs: GraphStore
    labels: np.ndarray
    split: dict[str, np.ndarray]
    task: Task
    training: Training
    seed: int
    relations: np.ndarray | None = None
    keyed: bool = True  # Whether the model needs keys, for dropout.

    def epochs(self) -> Iterator[Batches]:
        return training_epochs(self.graphs, self.split["train"], self.training, self.seed)


class Padding(NamedTuple):
    """The padded sizes for training and for scoring. The models of a run share them."""

    training: list[BatchSize]
    scoring: list[BatchSize]

    @classmethod
    def of(cls, jobs: Sequence[Job], backend: Backend, predictor: Predictor) -> "Padding":
        if not backend.static_shapes:
            return cls([], [])
        sizes, passes, workers = [], [], backend.workers
        for job in jobs:
            epochs = [batches.largest_shares(job.graphs, workers.count) for batches in job.epochs()]
            sizes += epochs
            passes += [(own_part(workers, job.split["valid"]), len(epochs)), (job.split["test"], 1)]
            if workers.processes > 1:  # The last scoring isn't shared.
                passes.append((job.split["valid"], 1))
        return cls(choose_buckets(np.concatenate(sizes)), predictor.buckets(jobs[0].graphs, passes))


class Progress(NamedTuple):
    """One model's epochs so far, and the weights of the best on validation, the latest if several tie."""

    history: list[dict[str, Any]]
    best_epoch: int  # Counted from 1.
    best_weights: Weights


class Loop:
    def __init__(
        self,
        job: Job,
        backend: Backend,
        trainer: Trainer,
        predictor: Predictor,
        padding: Padding | None = None,
    ) -> None:
        self._job, self._backend, self._trainer, self._predictor = job, backend, trainer, predictor
        self._padding = padding or Padding.of([job], backend, predictor)
        self._first_steps = np.cumsum([0, *map(len, job.epochs())]).tolist()
        self._scaled = job.task.scaled(job.labels)
        self._label_counts = (~np.isnan(job.labels)).sum(1)

    def run(
        self,
        progress: bool,
        so_far: Progress | None = None,
        after_epoch: Callable[[Progress], None] = lambda _: None,
    ) -> Progress:
        """Train to the end. To continue from `so_far`, the trainer must hold the state that it had then."""
        state = so_far or Progress([], 0, {})
        done, epochs, metric = len(state.history), len(self._first_steps) - 1, self._job.task.targets.metric
        # With `disable=None` there is a bar only on a terminal; a log gets just the line for each epoch.
        style = {"unit": "step", "miniters": 1, "leave": False, "disable": None if progress else True}
        with tqdm(initial=self._first_steps[done], total=self._first_steps[-1], **style) as bar:
            for epoch, batches in islice(enumerate(self._job.epochs()), done, None):
                if self._out_of_patience(state):
                    break
                start = time.perf_counter()
                loss = self._train(epoch, batches, bar)
                seconds = time.perf_counter() - start
                weights = self._weights(epoch)
                valid = self._validate(weights, epoch)
                best = Score(metric, state.history[state.best_epoch - 1]["valid"] if epoch else None)
                history = [*state.history, {"loss": loss, "valid": valid.value, "train_seconds": seconds}]
                better = valid.beats_or_ties(best)
                state = Progress(history, epoch + 1, weights) if better else state._replace(history=history)
                after_epoch(state)
                if progress:
                    line = f"epoch {epoch + 1}/{epochs}  loss {loss:.4f}  {seconds:.2f} s"
                    line += "" if valid.value is None else f"  valid {Score(metric, valid.value)}"
                    bar.write(line, file=sys.stderr)
        return state

    def _out_of_patience(self, state: Progress) -> bool:
        """A tie is no improvement, so patience counts from the first epoch that reached the best score."""
        patience, scores = self._job.training.patience, [epoch["valid"] for epoch in state.history]
        if patience is None or not scores or (best := scores[state.best_epoch - 1]) is None:
            return False
        return len(scores) - 1 - scores.index(best) >= patience

    def _train(self, epoch: int, batches: Batches, bar: tqdm) -> float:
        """One pass. Returns the mean loss of its labels."""
        pending: deque[Array] = deque()
        losses: list[float] = []

        def settle(keep: int) -> None:
            while len(pending) > keep:
                losses.append(float(self._backend.to_numpy(pending.popleft())))
                if not math.isfinite(losses[-1]):
                    symptom = f"the loss is {losses[-1]} at step {len(losses)} of epoch {epoch + 1}"
                    raise self._diverged(symptom, updated=epoch > 0 or len(losses) > 1)
                bar.update()

        for step, inputs in enumerate(self._steps(epoch, batches), self._first_steps[epoch]):
            rate = self._job.training.rate(epoch, step, self._first_steps[-1])
            pending.append(self._trainer.step(inputs, rate))
            settle(_IN_FLIGHT)
        settle(0)
        counts = batches.totals(self._label_counts)
        return float(counts @ losses / max(counts.sum(), 1))

    def _steps(self, epoch: int, batches: Batches) -> Iterator[Any]:
        """What the trainer takes at each step: this process's shares of the batch."""
        graphs, workers = self._job.graphs, self._backend.workers
        remaining = iter(batches.divided(graphs, workers.count))
        sizes = batches.largest_shares(graphs, workers.count).tolist()
        for step, largest in enumerate(map(BatchSize._make, sizes), self._first_steps[epoch]):
            shares = list(islice(remaining, workers.count))
            yield workers.pack([self._inputs(shares[worker], step, largest) for worker in workers.own])

    def _inputs(self, indices: np.ndarray, step: int, largest: BatchSize) -> StepInputs:
        job = self._job
        batch = pad_share(job.graphs.take(indices), largest, self._padding.training)

        def rows(table: np.ndarray, padding: float) -> np.ndarray:
            padded = np.full((len(batch.n_node), table.shape[1]), padding, np.float32)
            padded[: len(indices)] = table[indices]
            return padded

        relations = None if job.relations is None else rows(job.relations, 0)
        keys = draw_keys(batch, job.seed, step, indices) if job.keyed else None
        return StepInputs(batch, rows(self._scaled, np.nan), keys, relations)

    def _weights(self, epoch: int) -> Weights:
        weights = self._trainer.weights()
        for name, value in weights.items():
            if not np.isfinite(value).all():
                raise self._diverged(f"the weight {name} is NaN or infinite after epoch {epoch + 1}")
        return weights

    def _validate(self, weights: Weights, epoch: int) -> Score:
        job, indices = self._job, self._job.split["valid"]
        if not len(indices):
            return Score(job.task.targets.metric, None)
        workers, buckets = self._backend.workers, self._padding.scoring
        outputs = shared_outputs(workers, self._predictor, weights, job.graphs, indices, buckets)
        if not np.isfinite(outputs).all():
            raise self._diverged(f"the validation outputs are NaN or infinite after epoch {epoch + 1}")
        relations = None if job.relations is None else job.relations[indices]
        return score_predictions(
            job.task.targets, job.task.predictions(outputs), job.labels[indices], relations
        )

    def _diverged(self, symptom: str, updated: bool = True) -> DivergedError:
        graphs = self._job.graphs
        features = {"node": graphs.node_values, "edge": graphs.edge_values, "graph": graphs.global_values}
        size, kind = max((np.abs(values).max(initial=0), kind) for kind, values in features.items())
        if size > _HUGE_FEATURE:
            cause = f"the {kind} features reach {size:.3g}, so scale them down"
        elif updated:
            cause = f"the likely cause is the learning rate, {self._job.training.lr:g}, so lower it"
        else:
            cause = "no weight had been updated yet, so the fault is in the model or the loss"
        return DivergedError(f"training diverged: {symptom}; {cause}")
