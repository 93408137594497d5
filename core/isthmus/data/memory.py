"""Data in memory. Each library's objects are known by their attributes, so that none is imported."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from isthmus.data.dataset import Dataset, named_splits, table_of
from isthmus.data.molecules import ATOMS, BONDS, FEATURIZER, molecule_schema
from isthmus.data.networks import find_attributes, network_parts
from isthmus.data.notes import describe
from isthmus.data.options import ReadOptions
from isthmus.data.parts import Parts, as_array, by_dtype, check_widths, graph_parts, store_of
from isthmus.data.records import Records
from isthmus.data.sheets import table_records
from isthmus.data.store import GraphStore
from isthmus.data.targets import parse_labels
from isthmus.errors import IsthmusError
from isthmus.graph import GraphBatch, starts_of, unbatch

_KINDS = "PyG Data, GraphsTuples, NetworkX graphs, dicts of arrays or adjacency matrices"


def molecule_records(data: Any, options: ReadOptions) -> Records | None:
    """The records of a pandas DataFrame of molecules, or of a list of SMILES or of (SMILES, label)."""
    if hasattr(data, "itertuples"):
        cells = data.astype(object).where(data.notna(), "").itertuples(index=False)
        rows = (list(map(str, row)) for row in chain([data.columns], cells))
        return table_records("table", rows, options, exact=True)
    if isinstance(data, list | tuple) or hasattr(data, "tolist"):
        first = next((item for item in data if not isinstance(item, float | None)), None)
        if isinstance(first, str):
            texts = (item if isinstance(item, str) else "" for item in data)
            return Records("molecules", ["smiles"], ((text, [text]) for text in texts), ("smiles",))
        if isinstance(first, tuple) and len(first) == 2 and isinstance(first[0], str):
            count = np.size(first[1])
            header = ["smiles", *(["label"] if count == 1 else (f"label_{n}" for n in range(count)))]
            lines = (
                ["" if cell is None else str(cell) for cell in (text, *np.ravel(row))] for text, row in data
            )
            return table_records("molecules", chain([header], lines), options, exact=True)
    return None


def from_memory(data: Any, options: ReadOptions) -> Dataset:
    """A data set of graphs, or of (graph, label) pairs, from a collection or a library's data set."""
    pairs = list(_pairs(data))
    if not pairs:
        raise IsthmusError("there are no graphs")
    networks = [graph for graph, _ in pairs if hasattr(graph, "is_multigraph")]
    if 0 < len(networks) < len(pairs):
        raise IsthmusError("NetworkX graphs can't be mixed with graphs of other kinds")
    attributes = options.attributes or find_attributes(networks)
    graphs: list[Parts] = []
    widths: dict[str, int] = {}
    for index, (graph, _) in enumerate(pairs):
        try:
            graphs.append(network_parts(graph, attributes) if networks else _parts(graph))
            check_widths(graphs[-1], widths)
        except IsthmusError as error:
            raise IsthmusError(f"graph {index}: {error}") from None
    # If no graph has an edge, only the shape of an empty array tells the edges' features.
    store = store_of(graphs, {name: x.shape[1] for name, x in graphs[0].items() if x.ndim == 2} | widths)

    rows = [_label_row(graph, label, options.targets) for graph, label in pairs]
    width = max(map(len, rows))
    for index in [index for index, row in enumerate(rows) if len(row) not in (0, width)][:1]:
        raise IsthmusError(f"graph {index} has {len(rows[index])} labels, not {width}; are they the nodes'?")
    names = options.targets if len(options.targets) == width else None
    task = options.task or ("regression" if getattr(data, "task_type", "") == "regression" else None)
    labels, targets = parse_labels([row or [None] * width for row in rows], task if width else None, names)
    if getattr(data, "eval_metric", None) == "ap" and targets.task == "binary":
        targets = replace(targets, metric="ap")

    name = getattr(data, "name", None)
    name = name if isinstance(name, str) and name else "graphs"
    featurizer = _featurizer(name, options)
    schema = store.smallest_schema(targets.outputs)
    if featurizer == FEATURIZER:
        _check_molecules(store)
        schema = molecule_schema(targets.outputs)
    columns: dict[str, Sequence[object]] = {"graph": range(len(store))}
    if all(isinstance(getattr(graph, "smiles", None), str) for graph, _ in pairs):
        columns["smiles"] = [graph.smiles for graph, _ in pairs]
    # A slice of a PyG data set still offers the indices of the whole.
    official = hasattr(data, "get_idx_split") and getattr(data, "_indices", None) is None
    dataset = Dataset(
        name,
        store,
        schema,
        labels,
        targets,
        featurizer,
        splits=named_splits(data.get_idx_split(), len(store)) if official else None,
        table=table_of(columns),
        options=ReadOptions(
            targets=names or (),
            task=options.task,
            attributes=attributes,
            featurizer=None if featurizer == FEATURIZER else featurizer,
        ),
    )
    used = ", ".join(f"{owner} {name!r} as {kind}" for owner, name, kind, _ in attributes)
    return replace(dataset, notes=(*describe(dataset), *([f"The features are {used}."] if used else [])))


def _featurizer(name: str, options: ReadOptions) -> str:
    """A plain list can't say what its features mean, so it is taken to match the run that it is given to."""
    if name.startswith("ogbg-mol"):
        return FEATURIZER
    if name == "graphs" or options.featurizer in ("custom", FEATURIZER):
        return options.featurizer or "custom"
    return f"custom {name}"


def _check_molecules(store: GraphStore) -> None:
    schema = store.smallest_schema(0)
    for found, wanted in ((schema.nodes, ATOMS), (schema.edges, BONDS)):
        sizes = found.vocabulary
        if found.width or len(sizes) != len(wanted.vocabulary) or np.greater(sizes, wanted.vocabulary).any():
            raise IsthmusError(f"OGB's molecules have {wanted}, but these graphs have {found}")


def _pairs(data: Any) -> Iterator[tuple[Any, Any]]:
    """Each single graph, with its label if that came beside it."""
    if _is_graph(data) and not (isinstance(data, np.ndarray) and data.ndim != 2):
        data = [data]
    elif not isinstance(data, Iterable) and not hasattr(data, "__getitem__"):
        raise IsthmusError(f"expected a name, a path, or a list of {_KINDS}, not {type(data).__name__}")
    for item in data:
        graph, label = item if type(item) in (tuple, list) and len(item) == 2 else (item, None)
        if not _is_graph(graph):
            raise IsthmusError(f"graphs must be {_KINDS}, not {type(graph).__name__}")
        singles = _unbatched(graph)
        if len(singles) == 1 or label is None:
            yield from ((single, label) for single in singles)
        elif np.shape(label)[:1] == (len(singles),):
            yield from zip(singles, label, strict=True)
        else:
            raise IsthmusError(f"a batch of {len(singles)} graphs needs as many rows of labels")


def _is_graph(item: Any) -> bool:
    marks = ("n_node", "is_multigraph", "to_namedtuple", "shape")  # A PyG data set has `edge_index` too.
    return isinstance(item, Mapping) or any(hasattr(type(item), mark) for mark in marks)


def _unbatched(graph: Any) -> Sequence[Any]:
    if isinstance(graph, GraphBatch):
        return unbatch(graph)
    if hasattr(graph, "to_data_list"):
        return graph.to_data_list()
    if not hasattr(graph, "n_node"):
        return [graph]
    n_node, n_edge = (as_array(counts, "the counts").reshape(-1) for counts in (graph.n_node, graph.n_edge))

    def cut(field: str, counts: np.ndarray) -> Sequence[Any]:
        if getattr(graph, field) is None:
            return [None] * len(counts)
        array = np.atleast_1d(as_array(getattr(graph, field), f"a GraphsTuple's {field}"))
        return [array] if len(counts) == 1 else np.split(array, np.cumsum(counts)[:-1])

    fields = {"nodes": n_node, "edges": n_edge, "globals": np.ones_like(n_node)}
    pieces = [cut(*field) for field in (*fields.items(), ("senders", n_edge), ("receivers", n_edge))]
    return [
        {"num_nodes": count, "x": x, "edge_attr": edges, "u": u}
        | {"edge_index": [] if ends[0] is None else np.stack(ends) - first}
        for count, first, x, edges, u, *ends in zip(n_node, starts_of(n_node), *pieces, strict=True)
    ]


def _parts(graph: Any) -> Parts:
    if isinstance(graph, GraphBatch):
        arrays = GraphStore.from_batch(graph).arrays()
        features = {name: array for name, array in arrays.items() if name.endswith(("categories", "values"))}
        return graph_parts(len(graph.node_mask), np.stack([graph.senders, graph.receivers]), **features)
    if hasattr(type(graph), "shape"):
        return _from_adjacency(graph)
    if hasattr(type(graph), "node_types"):
        raise IsthmusError("a graph with several types of node must be made homogeneous first")

    def field(*names: str) -> Any:
        return next((value for name in names if (value := _field(graph, name)) is not None), None)

    x, ends = field("x", "node_feat"), field("edge_index")
    nodes = field("num_nodes") if isinstance(graph, Mapping) or x is None else None
    if (nodes is None and x is None) or (ends is None and (isinstance(graph, Mapping) or "adj_t" in graph)):
        raise IsthmusError("a graph needs edge_index, and x or num_nodes")
    features = by_dtype(
        **{"node": x, "edge": field("edge_attr", "edge_feat", "edge_weight"), "global": field("u")}
    )
    ends = as_array([] if ends is None else ends, "edge_index")
    return graph_parts(len(x) if nodes is None else int(nodes), ends, **features)


def _from_adjacency(matrix: Any) -> Parts:
    """Each entry that isn't zero is an edge from its row to its column, with that entry as its value."""
    from scipy.sparse import coo_array

    if len(matrix.shape) != 2 or matrix.shape[0] != matrix.shape[1]:
        raise IsthmusError(f"an adjacency matrix must be square, not {tuple(matrix.shape)}")
    edges = coo_array(matrix if hasattr(matrix, "tocoo") else as_array(matrix, "the matrix"), copy=True)
    edges.sum_duplicates()
    edges.eliminate_zeros()
    return graph_parts(matrix.shape[0], np.stack([edges.row, edges.col]), edge_values=edges.data)


def _field(graph: Any, name: str) -> Any:
    if hasattr(graph, "is_multigraph"):
        return graph.graph.get(name)
    return graph.get(name) if isinstance(graph, Mapping) else getattr(graph, name, None)


def _label_row(graph: Any, given: Any, targets: Sequence[str]) -> list[Any]:
    """The label beside the graph, or else its fields that are named as targets, or its `y` or `label`."""
    unnamed = all(re.fullmatch(r"label(_\d+)?", name) for name in targets)
    for names in (targets, ["y"], ["label"]) if unnamed else (targets,):
        found = [given] if given is not None else [_field(graph, name) for name in names]
        if any(label is not None for label in found):
            plain = [label.tolist() if hasattr(label, "tolist") else label for label in found]
            return [value for label in plain for value in np.array(label, object).reshape(-1)]
    return []
