"""The arrays and settings that every contender of a case is given."""

from dataclasses import asdict, replace
from pathlib import Path

import numpy as np

from isthmus.data import Dataset
from isthmus.data.encodings import encode
from isthmus.errors import IsthmusError
from isthmus.graph import Features, GraphBatch
from isthmus.model import Model
from isthmus.training.settings import settings_of
from isthmus.training.task import Task
from isthmus_bench import sources
from isthmus_bench.case import Inputs

POWER_LAW_NODES, POWER_LAW_EDGES = 100_000, 2_000_000
EDGE_FEATURES = 16


def drawn(data: Dataset, count: int | None) -> np.ndarray:
    """So many of the training graphs, at random, or all of them."""
    pool = data.splits["train"] if data.splits else np.arange(len(data))
    return np.sort(np.random.default_rng(0).permutation(pool)[:count])


def for_model(data: Dataset, chosen: np.ndarray, name: str, model: Model, batch_size: int) -> Inputs:
    """One pass over the chosen graphs, in one shuffled order, from the same weights."""
    if not data.targets.outputs:
        raise IsthmusError(f"{data.name} has no labels, so a model has nothing to predict")
    passing = for_batches(data, chosen, batch_size, encode(data.graphs.take(chosen), model.encoding()))
    labels = Task.fitted(data.targets, data.labels[chosen]).scaled(data.labels[chosen])
    weights = {f"weight:{key}": value for key, value in model.init(data.schema).items()}
    config, defaults = settings_of(model), settings_of(type(model)())
    changed = "".join(f" {key}={value}" for key, value in config.items() if value != defaults[key])
    settings = {"model": name, "config": config, "schema": asdict(data.schema), "task": data.targets.task}
    if config.get("dropout"):  # No two libraries draw the same masks.
        settings["checked with"] = {"config": config | {"dropout": 0.0}}
    return replace(
        passing,
        description=f"{name}{changed} on {passing.description}",
        arrays=passing.arrays | weights | {"labels": labels},
        settings=passing.settings | settings | {"targets": asdict(data.targets)},
    )


def for_batches(
    data: Dataset, chosen: np.ndarray, batch_size: int, graphs: GraphBatch | None = None
) -> Inputs:
    arrays = {"labels": data.labels[chosen], "order": np.random.default_rng(0).permutation(len(chosen))}
    return Inputs(
        f"{len(chosen):,} graphs of {data.name}, {min(batch_size, len(chosen))} a batch",
        _flattened(graphs or data.graphs.take(chosen)) | arrays,
        {"batch_size": batch_size},
        unit="batch",
        units=-(-len(chosen) // batch_size),
    )


def for_encoding(data: Dataset, count: int | None) -> Inputs:
    chosen = np.arange(len(data)) if count is None else drawn(data, count)
    description = f"8 Laplacian eigenvectors for {len(chosen):,} graphs of {data.name}"
    return Inputs(description, _flattened(data.graphs.take(chosen)), {"columns": 8}, unit="pass")


def for_loading(name: str, first: bool, scratch: Path) -> Inputs:
    what = "from its raw files, writing the cache" if first else "from the cache"
    settings = {"name": name, "source": str(sources.ogb_folder(name, scratch)), "first": first}
    return Inputs(f"Loading {sources.dataset(name).name} {what}", settings=settings, unit="load")


def for_kernel(batch: tuple[Dataset, int] | None, row: tuple[int, ...]) -> Inputs:
    """On a batch of so many graphs, or else the power-law graph. A `row` is heads and size, or a width."""
    if batch:
        graphs = batch[0].graphs.take(drawn(*batch))
        nodes, senders, receivers = len(graphs.node_mask), graphs.senders, graphs.receivers
        source = f"{len(graphs.n_node)} graphs of {batch[0].name}"
    else:
        nodes, source = POWER_LAW_NODES, "one generated power-law graph"
        senders, receivers = sources.power_law(nodes, POWER_LAW_EDGES)
    rng, names = np.random.default_rng(0), "qkv" if len(row) == 2 else "x"
    arrays = {name: rng.standard_normal((nodes, *row), np.float32) for name in (*names, "cotangent")}
    shape = " heads of ".join(map(str, row)) + " features"
    description = f"Forward and backward, {shape}, on {source} ({nodes:,} nodes, {len(senders):,} edges)"
    return Inputs(description, arrays | {"senders": senders, "receivers": receivers})


def for_layer(batch: tuple[Dataset, int] | None, layer: str, heads: tuple[int, int]) -> Inputs:
    made = for_kernel(batch, (heads[0] * heads[1],))
    shape = len(made.arrays["senders"]), EDGE_FEATURES
    edges = (
        {"edge_attr": np.random.default_rng(1).standard_normal(shape, np.float32)}
        if layer == "GINEConv"
        else {}
    )
    # On a grid, what enters a ReLU is exact. Otherwise rounding decides a few of its millions of gradients.
    features = {name: (x * 16).round() / 16 for name, x in {"x": made.arrays["x"], **edges}.items()}
    return Inputs(
        f"{layer}: f{made.description[1:]}", made.arrays | features, {"layer": layer, "heads": heads}
    )


def _flattened(graphs: GraphBatch) -> dict[str, np.ndarray]:
    arrays: dict[str, np.ndarray] = {}
    for name, field in graphs._asdict().items():
        if isinstance(field, Features):
            arrays |= {f"{name}.{kind}": each for kind, each in field._asdict().items()}
        else:
            arrays[name] = field
    return arrays
