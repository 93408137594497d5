"""The TU format (Morris et al., 2020), read into the same graphs as PyG's `TUDataset`."""

from collections.abc import Collection
from typing import Any

import numpy as np

from isthmus.data.dataset import Dataset, table_of
from isthmus.data.store import MAX_CATEGORIES, GraphStore
from isthmus.data.tables import Source
from isthmus.data.targets import Targets, parse_labels

_PARTS = ["A", "graph_indicator"] + [
    f"{kind}_{what}" for kind in ("node", "edge", "graph") for what in ("labels", "attributes")
]


def recognise_tu(folder: str, files: Collection[str]) -> dict[str, list[str]]:
    """The name and the files of each set in a folder."""
    sets: dict[str, list[str]] = {}
    for file in files:
        for part in _PARTS:
            if "/" not in file and file.endswith(f"_{part}.txt"):
                sets.setdefault(file.removesuffix(f"_{part}.txt"), []).append(file)
    return sets


def read_tu(source: Source) -> Dataset:
    graph_of = _read_membership(source)
    ends = _read_edges(source, graph_of)
    n_node = np.bincount(graph_of)
    arrays, featurizer = {}, f"tu {source.name}"
    for kind, rows, authority in (("node", len(graph_of), "graph_indicator"), ("edge", len(ends), "A")):
        labels = _read_features(source, f"{kind}_labels", np.int32, rows, authority).astype(np.int64)
        arrays[f"{kind}_categories"] = labels
        arrays[f"{kind}_values"] = _read_features(source, f"{kind}_attributes", np.float32, rows, authority)
        if labels.size:
            lowest = labels.min(axis=0)
            labels -= lowest
            featurizer += f", {kind} labels from {' '.join(map(str, lowest))}"
            if labels.max() >= MAX_CATEGORIES:
                problem = f"the labels span {labels.max() + 1:,} values, and the limit is {MAX_CATEGORIES:,}"
                raise source.error(_file(source, f"{kind}_labels"), problem)
    ends, arrays["edge_categories"], arrays["edge_values"] = _simplify(
        source, ends, arrays["edge_categories"], arrays["edge_values"]
    )
    owner = graph_of[ends[:, 0]]
    first = np.searchsorted(graph_of, np.arange(len(n_node)))[owner]
    n_edge = np.bincount(owner, minlength=len(n_node))
    graphs = GraphStore.from_arrays(
        n_node, n_edge, senders=ends[:, 0] - first, receivers=ends[:, 1] - first, **arrays
    )
    labels, targets, cells = _read_targets(source, len(graphs))
    table = table_of({"graph": range(1, len(graphs) + 1), **dict(zip(targets.names, cells, strict=True))})
    schema = graphs.smallest_schema(targets.outputs)
    return Dataset(source.name, graphs, schema, labels, targets, featurizer, table=table)


def _file(source: Source, part: str) -> str:
    return f"{source.name}_{part}.txt"


def _read_membership(source: Source) -> np.ndarray:
    """Each node's graph, counting from 0. A number that is skipped is a graph with no nodes."""
    file = _file(source, "graph_indicator")
    numbers = source.matrix(file, np.int32, 1)[:, 0]
    if not len(numbers):
        raise source.error(file, "it lists no nodes")
    for row in np.flatnonzero(numbers < np.append(1, numbers[:-1]))[:1]:
        raise source.error(file, f"row {row + 1} has {numbers[row]}, but graph numbers must ascend from 1")
    if numbers[-1] > 2 * len(numbers):
        raise source.error(file, f"it numbers {numbers[-1]:,} graphs, but has only {len(numbers):,} nodes")
    return numbers - 1


def _read_edges(source: Source, graph_of: np.ndarray) -> np.ndarray:
    """The sender and receiver of each edge, counting from 0 over all graphs."""
    file, nodes = _file(source, "A"), _file(source, "graph_indicator")
    ends = source.matrix(file, np.int32, 2).astype(np.int64) - 1
    for row in np.flatnonzero((ends < 0) | (ends >= len(graph_of)))[:1] // 2:
        problem = (
            f"row {row + 1} has nodes {ends[row] + 1}, but {nodes} numbers them from 1 to {len(graph_of)}"
        )
        raise source.error(file, problem)
    owner = graph_of[ends[:, 0]]
    for row in np.flatnonzero(owner != graph_of[ends[:, 1]])[:1]:
        raise source.error(
            file, f"row {row + 1} joins nodes {ends[row] + 1}, which {nodes} puts in two graphs"
        )
    if not len(ends) or _stops_early(ends, owner, np.bincount(graph_of)):
        problem = (
            f"it seems truncated: it breaks off at graph {owner.max(initial=0) + 1} of {graph_of[-1] + 1}"
        )
        raise source.error(file, problem)
    return ends


def _stops_early(ends: np.ndarray, owner: np.ndarray, n_node: np.ndarray) -> bool:
    """Whether the edges show the marks of a file cut between two rows, which no count would reveal.

    Either the edges stop several graphs before the end, though no earlier graph lacks them, or the last
    graph with edges is the only one that doesn't list them in both directions. A final self-loop on
    the last node overrules this.
    """
    if (ends[-1] == n_node.sum() - 1).all():
        return False
    last = owner.max()
    bare = (np.bincount(owner, minlength=len(n_node)) == 0) & (n_node > 1)
    if bare[last + 1 :].sum() > max(2, 10 * bare[: last + 1].sum()):
        return True
    return last >= 10 and not _symmetric(ends[owner == last]) and _symmetric(ends[owner < last])


def _symmetric(ends: np.ndarray) -> bool:
    return bool(np.isin(_keys(ends), _keys(ends[:, ::-1])).all())


def _keys(ends: np.ndarray) -> np.ndarray:
    """A number for each edge that sorts by sender, and then by receiver."""
    return ends[:, 0] << 32 | ends[:, 1]


def _read_features(source: Source, part: str, dtype: Any, rows: int, authority: str) -> np.ndarray:
    file = _file(source, part)
    if file not in source.files:
        return np.zeros((rows, 0), dtype)
    matrix = source.matrix(file, dtype)
    source.check_rows(file, len(matrix), rows, f"{part.partition('_')[0]}s", _file(source, authority))
    for row in np.argwhere(~np.isfinite(matrix))[:1, 0]:
        raise source.error(file, f"row {row + 1} has a value that is not a finite number")
    return matrix


def _simplify(
    source: Source, ends: np.ndarray, categories: np.ndarray, values: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Sort the edges, drop self-loops, and merge repeated rows, adding their attributes as PyG does."""
    rows = np.flatnonzero(ends[:, 0] != ends[:, 1])
    keys = _keys(ends)[rows]
    order = np.argsort(keys, kind="stable")
    rows, new = rows[order], np.diff(keys[order], prepend=-1) > 0
    clashes = ~new[1:] & np.diff(categories[rows], axis=0).any(axis=1)
    for at in np.flatnonzero(clashes)[:1]:
        problem = f"rows {rows[at] + 1} and {rows[at + 1] + 1} give one edge two different labels"
        raise source.error(_file(source, "edge_labels"), problem)
    kept = rows[new]
    merged = np.add.reduceat(values[rows], np.flatnonzero(new)) if values.size else values[kept]
    return ends[kept], categories[kept], merged


def _read_targets(source: Source, graphs: int) -> tuple[np.ndarray, Targets, Any]:
    """The labels, their meaning, and the text of each of their columns."""
    file, given, task = _file(source, "graph_attributes"), np.zeros((graphs, 0)), "regression"
    if file in source.files:
        given = source.matrix(file, np.float64, gaps=True)
    elif (file := _file(source, "graph_labels")) in source.files:
        given = _read_classes(source, file)
        task = "binary" if given.shape[1] > 1 else "multiclass"
    source.check_rows(file, len(given), graphs, "graphs", _file(source, "graph_indicator"))
    with source.blame(file):
        return *parse_labels(given, task), given.T.tolist()


def _read_classes(source: Source, file: str) -> np.ndarray:
    """Graph labels, which are words if none of them is a number."""
    contents = source.read(file)
    with source.blame(file):
        words = [line.strip() for line in contents.decode("utf-8-sig").splitlines() if line.strip()]
    if words and all(word[0].isalpha() for word in words):
        return np.array(words)[:, None]
    return source.matrix(file, np.int64)
