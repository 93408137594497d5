"""NetworkX graphs, whose features are the attributes of their nodes and edges."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from isthmus.data.parts import Parts, as_array, both_ways, graph_parts
from isthmus.errors import IsthmusError

Attribute = tuple[Any, ...]
"""Its owner ("node" or "edge"), its name, its kind ("categories" or "values"), and its words if any."""


def find_attributes(graphs: Sequence[Any]) -> tuple[Attribute, ...]:
    """Words and integers from 0 up are categories, and other numbers are values."""
    found: list[Attribute] = []
    for owner in ("node", "edge"):
        seen: dict[str, list[Any]] = {}
        for graph in graphs:
            for attributes in _attributes(graph, owner):
                for name, value in attributes.items():
                    seen.setdefault(name, []).append(value)
        for name, values in sorted(seen.items()):
            if all(isinstance(value, str) for value in values):
                found.append((owner, name, "categories", tuple(sorted(set(values)))))
            else:
                array = _numbers(values, owner, name)
                real = array.dtype.kind == "f" or array.min(initial=0) < 0
                found.append((owner, name, "values" if real else "categories", ()))
    return tuple(found)


def network_parts(graph: Any, attributes: Sequence[Attribute]) -> Parts:
    columns: dict[str, list[np.ndarray]] = {}
    for owner, name, kind, words in attributes:
        try:
            values = [row[name] for row in _attributes(graph, owner)]
        except KeyError:
            raise IsthmusError(f"one of its {owner}s lacks the attribute {name!r}") from None
        if words:
            numbers = {word: number for number, word in enumerate(words)}
            if new := [value for value in values if value not in numbers]:
                raise IsthmusError(f"the {owner} attribute {name!r} is {new[0]!r}, which training never saw")
            values = [numbers[value] for value in values]
        if values:
            columns.setdefault(f"{owner}_{kind}", []).append(_numbers(values, owner, name))
    places = {node: place for place, node in enumerate(graph)}
    ends = np.array([(places[sender], places[receiver]) for sender, receiver in graph.edges()]).T
    parts = graph_parts(len(places), ends, **{name: np.hstack(arrays) for name, arrays in columns.items()})
    return parts if graph.is_directed() else both_ways(parts)


def _attributes(graph: Any, owner: str) -> Iterator[dict[str, Any]]:
    return (item[-1] for item in (graph.nodes if owner == "node" else graph.edges)(data=True))


def _numbers(values: list[Any], owner: str, name: str) -> np.ndarray:
    return as_array(values, f"the {owner} attribute {name!r}").reshape(len(values), -1)
