"""A job's arrays and settings as Isthmus's own types."""

from isthmus.backend import Backend
from isthmus.data.store import GraphStore
from isthmus.graph import Features, GraphBatch
from isthmus.model import Model
from isthmus.registry import get_backend, model_class
from isthmus.schema import FeatureSpec, Schema
from isthmus.training.settings import frozen
from isthmus_bench.job import Job


def backend_of(job: Job) -> Backend:
    backend = get_backend(job.settings["backend"], job.device, fused=job.settings["fused"])
    if backend.name == "pyg" and backend.path == "portable":
        import torch_geometric.utils  # noqa: F401  It loads on first use, which would count as the work's memory.
    return backend


def describe(backend: Backend) -> str:
    """What the backend has run so far."""
    if fused := backend.fused_operations():
        return f"fused: {', '.join(sorted(fused))}"
    return f"portable: {backend.why_portable or 'no fused kernel was called'}"


def graphs_of(job: Job) -> GraphStore:
    arrays = job.arrays
    whole = GraphBatch._make(
        arrays[name] if name in arrays else Features(arrays[f"{name}.categories"], arrays[f"{name}.values"])
        for name in GraphBatch._fields
    )
    return GraphStore.from_batch(whole)


def model_of(job: Job) -> tuple[Model, Schema]:
    schema = job.settings["schema"]
    nodes, edges, globals_ = (FeatureSpec(**schema[part]) for part in ("nodes", "edges", "globals"))
    model = model_class(job.settings["model"])(**frozen(job.settings["config"]))
    return model, Schema(nodes, edges, globals_, schema["outputs"])
