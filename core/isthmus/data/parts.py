"""One graph as arrays in any library's spelling, and many of them as a store."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from isthmus.data.store import MAX_CATEGORIES, GraphStore
from isthmus.errors import IsthmusError
from isthmus.graph import check_range

MAX_NODES, MAX_EDGES = 1_000_000, 20_000_000

FEATURES = tuple(
    f"{owner}_{kind}" for owner in ("node", "edge", "global") for kind in ("categories", "values")
)

Parts = dict[str, np.ndarray]
"""`n_node`, `n_edge`, `senders`, `receivers`, and those of `FEATURES` that the graph has."""


def as_array(value: Any, what: str) -> np.ndarray:
    """Numbers from nested lists, NumPy, JAX or torch, on any device."""
    if hasattr(value, "detach"):
        value = value.detach().cpu().to_dense()
        value = value.float() if value.is_floating_point() else value
    try:
        array = np.asarray(value)
    except ValueError:
        raise IsthmusError(f"the rows of {what} differ in length") from None
    if array.dtype.kind not in "biuf":
        raise IsthmusError(f"{what} must be numbers, not {array.dtype}")
    return array


def graph_parts(nodes: int, ends: np.ndarray, **features: np.ndarray) -> Parts:
    """A checked graph. `ends` is [2, edges], and each of `features` is one of `FEATURES`."""
    ends = ends if ends.size else np.zeros((2, 0), np.int32)
    if ends.ndim != 2 or len(ends) != 2 or ends.dtype.kind not in "iu":
        raise IsthmusError("each edge must be a pair of integers")
    rows = {"node": nodes, "edge": ends.shape[1], "global": 1}
    for owner, limit in (("node", MAX_NODES), ("edge", MAX_EDGES)):
        if not 0 <= rows[owner] <= limit:
            raise IsthmusError(f"the graph has {rows[owner]:,} {owner}s, and the limit is {limit:,}")
    check_range(ends, nodes, "an edge's node")
    parts = {"n_node": np.array([nodes]), "n_edge": np.array([rows["edge"]])}
    parts |= {"senders": ends[0].astype(np.int32), "receivers": ends[1].astype(np.int32)}
    for name, array in features.items():
        owner, what = name.split("_")[0], name.replace("_", " ")
        array = array.reshape(1, -1) if owner == "global" else array[:, None] if array.ndim == 1 else array
        if array.ndim != 2 or len(array) != rows[owner]:
            raise IsthmusError(f"the {what} have the shape {array.shape}, for {rows[owner]:,} {owner}s")
        if name.endswith("categories"):
            if array.size and array.dtype.kind == "f":
                raise IsthmusError(f"the {what} must be integers")
            check_range(array, MAX_CATEGORIES, f"the {what} (integers are categories; floats are values)")
        elif not (np.abs(array) <= np.finfo(np.float32).max).all():
            raise IsthmusError(f"the {what} must be finite")
        parts[name] = array.astype(np.int32 if name.endswith("categories") else np.float32)
    return parts


def by_dtype(**features: Any) -> Parts:
    """Arrays of `node`, `edge` and `global` features, with integers as categories and floats as values."""
    arrays = {owner: as_array(x, f"the {owner} features") for owner, x in features.items() if x is not None}
    return {f"{owner}_{'values' if x.dtype.kind == 'f' else 'categories'}": x for owner, x in arrays.items()}


def widths_of(graph: Parts) -> dict[str, int]:
    """The columns of each feature. A graph with no edges says nothing about the edges' features."""
    rows = {"node": graph["n_node"][0], "edge": graph["n_edge"][0], "global": 1}
    return {
        name: graph[name].shape[1] if name in graph else 0 for name in FEATURES if rows[name.split("_")[0]]
    }


def check_widths(graph: Parts, widths: dict[str, int]) -> None:
    """Raise unless the graph has these widths, and add to them those that it is the first to show."""
    for name, width in widths_of(graph).items():
        if widths.setdefault(name, width) != width:
            what = name.replace("_", " ")
            raise IsthmusError(f"it has {width} columns of {what}, but earlier graphs have {widths[name]}")


def store_of(graphs: Sequence[Parts], widths: dict[str, int]) -> GraphStore:
    empty = {name: np.zeros(0, np.int32) for name in ("n_node", "n_edge", "senders", "receivers")}
    empty |= {name: np.zeros((0, width), np.uint8) for name, width in widths.items() if width}
    return GraphStore.from_arrays(
        **{
            name: np.concatenate([none, *(g[name] for g in graphs if name in g and g[name].size)])
            for name, none in empty.items()
        }
    )


def both_ways(graph: Parts) -> Parts:
    """The graph with each edge followed by its reverse. A self-loop stays single."""
    senders, receivers = graph["senders"], graph["receivers"]
    edges = np.arange(len(senders)).repeat(1 + (senders != receivers))
    reverse = np.diff(edges, prepend=-1) == 0
    ends = np.stack([senders, receivers])[:, edges]
    ends[:, reverse] = ends[::-1, reverse]
    features = {name: graph[name][edges] for name in graph if name.startswith("edge_")}
    return graph | features | {"n_edge": np.array([len(edges)]), "senders": ends[0], "receivers": ends[1]}
