"""Attention and aggregation, differentiated by each framework as a user's code would be."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

from isthmus.backend import Backend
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
    ends = backend.put([job.arrays["senders"], job.arrays["receivers"]])
    if backend.name == "pyg":
        ends = [import_module("torch").stack(ends).long()]
    ran = f"isthmus_{backend.name}.sparse_attention, {backend.path}"
    return _loops(backend).forward_backward(
        job, lambda ends, *qkv: public(*qkv, *ends), lambda: ends, "qkv", ran
    )


def _indexed(job: Job, backend: Backend, operation: Callable[..., Any], names: str) -> Task:
    """As inside a model, where the edges are indexed once for all the layers."""
    senders, receivers = backend.put([job.arrays["senders"], job.arrays["receivers"]])
    nodes = len(job.arrays["cotangent"])
    index = partial(backend.ops.edges, senders, receivers, nodes, nodes)
    return _loops(backend).forward_backward(job, operation, index, names, partial(describe, backend))


def _loops(backend: Backend) -> Any:
    return import_module(f"isthmus_bench.loops.{'jax' if backend.name == 'jax' else 'torch'}")
