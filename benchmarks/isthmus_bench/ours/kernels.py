"""Attention and aggregation, differentiated by each framework as a user's code would be."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

from isthmus.backend import Backend
from isthmus.ops import Edges
from isthmus.tree import arrays_in, map_arrays
from isthmus_bench.job import Job, Task
from isthmus_bench.ours.inputs import backend_of, describe


def attention(job: Job) -> Task:
    backend = backend_of(job)
    return _indexed(job, backend, lambda edges, q, k, v: backend.ops.sparse_attention(q, k, v, edges), "qkv")


def aggregation(job: Job) -> Task:
    backend = backend_of(job)
    return _indexed(job, backend, lambda edges, x: backend.ops.spmm(None, x, edges), "x")


def public_attention(job: Job) -> Task:
    backend = backend_of(job)
    public = import_module(f"isthmus_{backend.name}").sparse_attention
    ends = [job.arrays["senders"], job.arrays["receivers"]]
    ran = f"isthmus_{backend.name}.sparse_attention, {backend.path}"
    if backend.name == "jax":
        return _differentiated(job, ends, lambda ends, *qkv: public(*qkv, *ends), "qkv", ran)

    import torch

    edge_index = torch.stack(backend.put(ends)).long()
    return _differentiated(job, edge_index, lambda edges, *qkv: public(*qkv, edges), "qkv", ran)


def _indexed(job: Job, backend: Backend, operation: Callable[..., Any], names: str) -> Task:
    """As inside a model, where the edges were indexed once for all the layers."""
    nodes = len(job.arrays["cotangent"])
    edges = backend.ops.edges(*backend.put([job.arrays["senders"], job.arrays["receivers"]]), nodes, nodes)

    def with_arrays(arrays: list[Any]) -> Edges:
        # Under `jit` the index must be an argument, or XLA would fold it in, but its sizes must stay numbers.
        remaining = iter(arrays)
        return map_arrays(lambda _: next(remaining), edges)

    if backend.name == "jax":
        graph, function = arrays_in(edges), lambda arrays, *rows: operation(with_arrays(arrays), *rows)
        return _differentiated(job, graph, function, names, lambda: describe(backend))
    return _differentiated(job, edges, operation, names, lambda: describe(backend))


def _differentiated(job: Job, graph: Any, function: Callable[..., Any], names: str, ran: Any) -> Task:
    framework = "jax" if job.settings["backend"] == "jax" else "torch"
    return import_module(f"isthmus_bench.loops.{framework}").forward_backward(
        job, function, graph, names, ran
    )
