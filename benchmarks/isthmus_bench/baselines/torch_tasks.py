"""The tasks of the PyG, torch-scatter and DGL baselines."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from isthmus_bench.baselines.graphs import Batch, Batches
from isthmus_bench.baselines.torch_kernels import KERNELS, Pyg
from isthmus_bench.baselines.torch_models import MODELS
from isthmus_bench.job import Job, Task
from isthmus_bench.loops import torch as loops


def training(job: Job) -> Task:
    return loops.training(job, *_model(job))


def inference(job: Job) -> Task:
    return loops.inference(*_model(job))


def attention(job: Job) -> Task:
    kernels, ran = _kernels(job)
    index = partial(kernels.index, *_edges(job))
    return loops.forward_backward(job, _compiled(job, kernels.attend), index, "qkv", ran, kernels.heads_last)


def public_attention(job: Job) -> Task:
    kernels, ran = _kernels(job)
    attend, edges = _compiled(job, kernels.attend), _edges(job)

    def from_edges(edges: Any, *qkv: Tensor) -> Tensor:
        return attend(kernels.index(*edges), *qkv)

    return loops.forward_backward(job, from_edges, lambda: edges, "qkv", ran, kernels.heads_last)


def aggregation(job: Job) -> Task:
    kernels, ran = _kernels(job)
    index = partial(kernels.index, *_edges(job))
    return loops.forward_backward(job, _compiled(job, kernels.aggregate), index, "x", ran)


def _kernels(job: Job) -> tuple[Pyg, str]:
    kernels = KERNELS[job.settings["kernels"]]()
    return kernels, kernels.name + (", torch.compile" if job.settings.get("compile") else "")


def _compiled(job: Job, function: Any, dynamic: bool = False) -> Any:
    return torch.compile(function, dynamic=dynamic) if job.settings.get("compile") else function


def _edges(job: Job) -> tuple[Tensor, Tensor, int]:
    senders, receivers = (loops.tensor(job, job.arrays[name]) for name in ("senders", "receivers"))
    return senders, receivers, len(job.arrays["cotangent"])


def _model(job: Job) -> tuple[nn.Module, loops.Loader, str]:
    (kernels, ran), batches = _kernels(job), Batches(job)
    if job.settings["model"] in MODELS:
        module = MODELS[job.settings["model"]](job, kernels).to(job.device)
    else:
        from isthmus_bench.baselines.pyg_models import Stack  # DGL's interpreter has no PyG.

        module, ran = Stack(job).to(job.device), ran.replace(kernels.name, "PyG's layers")

    def loader() -> Iterator[tuple[tuple[Any, ...], Tensor]]:
        for arrays in batches:
            batch = Batch._make(loops.tensor(job, array) for array in arrays)
            nodes = len(batch.nodes)
            graph = kernels.index(batch.senders, batch.receivers, nodes)
            yield (batch, graph, torch.repeat_interleave(batch.n_node, output_size=nodes)), batch.labels

    return _compiled(job, module, dynamic=True), loader, ran
