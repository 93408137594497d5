"""Graphs that aren't molecules, as JSON Lines: an object on each line. docs/data.md has the keys."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import IO, Any

from isthmus.data.options import ReadOptions
from isthmus.data.parts import FEATURES, Parts, as_array, both_ways, check_widths, graph_parts, store_of
from isthmus.data.records import Converted, Records
from isthmus.errors import IsthmusError

_STRUCTURE = ("num_nodes", "edges", "directed", *FEATURES)


def read_graph_lines(name: str, file: IO[str], options: ReadOptions) -> Records:
    # Any line may bring a new key, or the first edge, so the columns take a pass of their own.
    keys: dict[str, None] = {}
    widths: dict[str, int] = {}
    for graph in _objects(file):
        keys |= {key: None for key in graph if key not in _STRUCTURE}
        if len(widths) < len(FEATURES):
            with suppress(IsthmusError):
                check_widths(_parts(graph), widths)
    file.seek(0)

    def convert(graphs: Sequence[dict[str, Any]]) -> Converted:
        usable, errors = [], []
        for graph in graphs:
            try:
                check_widths(parts := _parts(graph), widths)
                usable.append(parts)
                errors.append("")
            except IsthmusError as error:
                errors.append(str(error))
        return Converted(store_of(usable, widths), errors)

    rows = ((graph, [_cell(graph.get(key)) for key in keys]) for graph in _objects(file))
    return Records(name, list(keys), rows, convert=convert, featurizer=options.featurizer or "custom")


def _objects(file: IO[str]) -> Iterator[dict[str, Any]]:
    for number, line in enumerate(file, 1):
        if not line.strip():
            continue
        try:
            graph = json.loads(line)
        except (ValueError, RecursionError) as error:
            raise IsthmusError(f"line {number:,} isn't a whole JSON object ({error})") from None
        if not isinstance(graph, dict):
            raise IsthmusError(f"line {number:,} isn't a JSON object")
        for key, value in graph.items():
            if isinstance(value, list | dict) and key not in _STRUCTURE:
                raise IsthmusError(f"line {number:,} has {key!r}; a graph's keys are {', '.join(_STRUCTURE)}")
        yield graph


def _parts(graph: dict[str, Any]) -> Parts:
    nodes, directed = graph.get("num_nodes"), graph.get("directed", False)
    if type(nodes) is not int or type(directed) is not bool or "edges" not in graph:
        raise IsthmusError(
            "a graph needs an integer num_nodes and a list of edges; directed is true or false"
        )
    features = {key: as_array(graph[key], key) for key in FEATURES if graph.get(key) is not None}
    parts = graph_parts(nodes, as_array(graph["edges"], "edges").T, **features)
    return parts if directed else both_ways(parts)


def _cell(value: object) -> str:
    return "" if value is None else value if isinstance(value, str) else json.dumps(value)
