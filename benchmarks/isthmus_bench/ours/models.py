"""Training and inference through the loop and the predictor that `isthmus train` and `predict` use."""

from typing import Any

import numpy as np

from isthmus.backend import Trainer
from isthmus.data.targets import Targets
from isthmus.graph import MAX_ROWS, Array
from isthmus.interop import needs_keys
from isthmus.losses import training_objective
from isthmus.optimizer import Adam
from isthmus.training import loop, task
from isthmus.training.inference import Predictor
from isthmus.training.recipes import Training
from isthmus_bench.job import CHECKED_STEPS, RATE, Job, Task
from isthmus_bench.ours.inputs import backend_of, describe, graphs_of, model_of


class _Watched:
    """A trainer that remembers its first losses."""

    def __init__(self, trainer: Trainer) -> None:
        self._trainer = trainer
        self.weights, self.optimizer_state = trainer.weights, trainer.optimizer_state
        self.losses: list[Array] = []

    def step(self, inputs: Any, rate: float) -> Array:
        loss = self._trainer.step(inputs, rate)
        if len(self.losses) < CHECKED_STEPS:
            self.losses.append(loss)
        return loss


def training(job: Job) -> Task:
    backend, (model, schema) = backend_of(job), model_of(job)
    targets = Targets(**job.settings["targets"])
    objective = training_objective(model, schema, task.LOSSES[targets.task])
    trainable = [name for name, param in model.parameters(schema).items() if param.trainable]
    trainer = _Watched(backend.trainer(objective, job.weights, trainable, Adam()))

    # The order is already shuffled and the labels scaled, and no batch may differ from the baselines'.
    settings = Training(
        epochs=1,
        batch_size=job.settings["batch_size"],
        max_nodes=MAX_ROWS,
        max_edges=MAX_ROWS,
        shuffle=False,
        lr=RATE,
        schedule="constant",
    )
    unscaled = task.Task(targets, (0.0,), (1.0,))
    order = job.arrays["order"]
    split = {"train": order, "valid": order[:0], "test": order[:0]}
    keyed = needs_keys(model, schema)
    plan = loop.Job(graphs_of(job), job.arrays["labels"], split, unscaled, settings, 0, keyed=keyed)
    epoch = loop.Loop(plan, backend, trainer, Predictor(backend, model, schema))
    return Task(
        lambda: epoch.run(progress=False),
        lambda _: {"losses": backend.get(trainer.losses)},
        lambda: describe(backend),
    )


def inference(job: Job) -> Task:
    backend, graphs = backend_of(job), graphs_of(job)
    predictor, weights = Predictor(backend, *model_of(job)), backend.put(job.weights)
    buckets = predictor.buckets(graphs, [(indices, 1) for indices in job.batches])

    def predict() -> np.ndarray:
        # Given them all at once, it would choose batches of its own, and not the baselines'.
        return np.concatenate([predictor.outputs(weights, graphs, each, buckets) for each in job.batches])

    return Task(predict, lambda outputs: {"outputs": outputs}, lambda: describe(backend))
