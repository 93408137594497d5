"""The native `nn.Module`, fed PyG batches in a user's own loop."""

from collections.abc import Iterator
from typing import Any

import torch_geometric.data  # noqa: F401  A user has imported it, so it is no part of the work.
from torch import Tensor, nn

import isthmus_pyg
from isthmus_bench.job import Job, Task
from isthmus_bench.loops import torch as loops
from isthmus_bench.ours.inputs import graphs_of, model_of


def training(job: Job) -> Task:
    return loops.training(job, *_module(job))


def inference(job: Job) -> Task:
    return loops.inference(*_module(job))


def _module(job: Job) -> tuple[nn.Module, loops.Loader, str]:
    (model, schema), graphs = model_of(job), graphs_of(job)

    def loader() -> Iterator[tuple[tuple[Any, ...], Tensor]]:
        for indices in job.batches:
            batch = isthmus_pyg.to_pyg(graphs.take(indices), schema).to(job.device)
            yield (batch,), loops.tensor(job, job.arrays["labels"][indices])

    module = isthmus_pyg.GraphModule(model, schema, job.weights).to(job.device)
    return module, loader, "isthmus_pyg.GraphModule in a plain loop"
