"""What the processes of a data-parallel job share outside a step: the plan, validation and a result."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import safetensors.numpy

from isthmus.backend import Backend
from isthmus.data.cache import digest
from isthmus.data.store import GraphStore
from isthmus.graph import BatchSize
from isthmus.parameters import Weights
from isthmus.training.inference import Predictor
from isthmus.training.planning import plan_of
from isthmus.training.provenance import versions_of
from isthmus.training.run import Run
from isthmus.workers import Workers


def require_same_job(backend: Backend, run: Run, **options: Any) -> None:
    """Versions count too: NumPy's decides the order of the batches, and a framework's its collectives."""
    if backend.workers.processes > 1:
        weights = digest(*(m.weights[name] for m in run.members for name in sorted(m.weights)))
        versions = versions_of(("isthmus", "numpy", *backend.packages[:1]))
        backend.workers.require_same(plan_of(run) | options | versions | {"the first weights": weights})


def own_part(workers: Workers, indices: np.ndarray) -> np.ndarray:
    return np.array_split(indices, workers.processes)[workers.rank]


def shared_outputs(
    workers: Workers,
    predictor: Predictor,
    weights: Weights,
    graphs: GraphStore,
    indices: np.ndarray,
    buckets: Sequence[BatchSize],
) -> np.ndarray:
    """Each process computes a part. All get the same bits, so they agree on the best epoch and the last."""
    with workers.together():
        own = own_part(workers, indices)
        part = predictor.outputs(weights, graphs, own, buckets).tobytes() if len(own) else b""
    return np.frombuffer(bytearray().join(workers.gather(part))).reshape(len(indices), -1)


def leaders_run(workers: Workers, found: Run | None, planned: Run) -> Run | None:
    """The finished run that the leader `found`, if any, in processes that may not see its folder."""
    about = workers.broadcast(json.dumps([found.record, found.metrics]).encode() if found else b"")
    if not about or workers.processes == 1:
        return found
    members = []
    for member in (found or planned).members:
        weights = workers.broadcast(safetensors.numpy.save(member.weights) if found else b"")
        members.append(member._replace(weights=safetensors.numpy.load(weights)))
    record, metrics = json.loads(about)
    return found or replace(planned, members=tuple(members), record=record, metrics=metrics)
