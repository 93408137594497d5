"""Training each model of a run in turn, and scoring them together."""

import sys
from dataclasses import replace
from typing import Any

import numpy as np

from isthmus.backend import Backend
from isthmus.data import Dataset
from isthmus.interop import needs_keys
from isthmus.losses import Loss, training_objective
from isthmus.optimizer import Adam
from isthmus.precision import in_bfloat16
from isthmus.training.checkpoint import Checkpoint, Checkpoints
from isthmus.training.evaluation import matching_labels
from isthmus.training.inference import Predictor
from isthmus.training.loop import Job, Loop, Padding, Progress
from isthmus.training.metrics import Score
from isthmus.training.provenance import describe_backend, registered_name
from isthmus.training.recipes import Training
from isthmus.training.run import Run


class Session:
    """The models share one objective, predictor and set of padded sizes, and so their compilations."""

    def __init__(self, run: Run, dataset: Dataset, training: Training, loss: Loss, backend: Backend) -> None:
        self._run, self._dataset, self._backend = run, dataset, backend
        self._graphs = dataset.inputs(run.model)
        relations = dataset.relations if dataset.relations is not None and dataset.relations.any() else None
        keyed = not registered_name(run.model) or needs_keys(
            run.model, run.schema
        )  # A script's isn't probed.
        self._jobs = [
            Job(self._graphs, dataset.labels, run.folds[fold], task, training, seed, relations, keyed)
            for _, task, fold, seed in run.members
        ]
        self._objective = training_objective(run.model, run.schema, loss)
        if training.precision == "bfloat16":
            self._objective = in_bfloat16(self._objective, backend)
        self._optimizer = Adam(training.weight_decay)
        self._trainable = [
            name for name, param in run.model.parameters(run.schema).items() if param.trainable
        ]
        self._predictor = Predictor(backend, run.model, run.schema)
        self._padding = Padding.of(self._jobs, backend, self._predictor)

    def train(self, progress: bool, checkpoints: Checkpoints | None, resumed: Checkpoint | None) -> Run:
        """Of several processes, only the leader is given `checkpoints`."""
        done = resumed.models[:-1] if resumed else []
        while len(done) < len(self._jobs):
            if progress and len(self._jobs) > 1:
                print(f"model {len(done) + 1}/{len(self._jobs)}", file=sys.stderr)
            done.append(self._train_next(done, progress, checkpoints, resumed))
            resumed = None
        members = zip(self._run.members, done, strict=True)
        run = replace(self._run, members=tuple(m._replace(weights=p.best_weights) for m, p in members))
        with self._backend.workers.together():
            metrics = self._metrics(run, done)
        return replace(run, metrics=metrics, record=run.record | describe_backend(self._backend))

    def held_out(self, run: Run, part: str) -> tuple[np.ndarray, np.ndarray]:
        return run.held_out(self._graphs, part, self._predictor, self._padding.scoring)

    def _train_next(
        self,
        done: list[Progress],
        progress: bool,
        checkpoints: Checkpoints | None,
        resumed: Checkpoint | None,
    ) -> Progress:
        weights, state = resumed[1:] if resumed else (self._run.members[len(done)].weights, None)
        trainer = self._backend.trainer(self._objective, weights, self._trainable, self._optimizer, state)

        def after_epoch(so_far: Progress) -> None:
            with self._backend.workers.together():
                if checkpoints:
                    checkpoints.save_if_due([*done, so_far], trainer)

        loop = Loop(self._jobs[len(done)], self._backend, trainer, self._predictor, self._padding)
        return loop.run(progress, resumed.models[-1] if resumed else None, after_epoch)

    def _metrics(self, run: Run, done: list[Progress]) -> dict[str, Any]:
        truth, models = matching_labels(self._dataset, run.targets), []
        for history, best_epoch, _ in done:
            models.append(
                {"valid": history[best_epoch - 1]["valid"], "best_epoch": best_epoch, "epochs": history}
            )
        # A lone model's validation is scored again here, for the columns left out and the bounds.
        held = {part: self.held_out(run, part) for part in ("valid", "test")}
        scores = {
            part: truth.score(run.targets, *held[part], run.fold_sizes(part))
            for part in held
            if len(held[part][0])
        }
        metrics: dict[str, Any] = {"metric": run.targets.metric}
        metrics |= {part: scores.get(part, Score("", None)).value for part in held}
        metrics |= {key: models[0][key] for key in ("best_epoch", "epochs")}
        ends = np.cumsum(run.fold_sizes("test"))[:-1]
        by_fold = zip(*(np.split(array, ends) for array in held["test"]), strict=True) if len(ends) else ()
        extras = {
            "left_out": {part: list(score.left_out) for part, score in scores.items() if score.left_out},
            "bounds": {part: score.bounds._asdict() for part, score in scores.items() if score.bounds},
            "folds": [truth.score(run.targets, *fold).value for fold in by_fold],
            "members": models if len(models) > 1 else [],
        }
        return metrics | {key: value for key, value in extras.items() if value}
