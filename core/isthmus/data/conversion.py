"""From records to graphs, a chunk at a time or all at once."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from isthmus.data.cache import Arrays, cached, digest
from isthmus.data.molecules import featurize, require_rdkit
from isthmus.data.records import Converted, Records
from isthmus.data.store import GraphStore
from isthmus.data.threads import thread_count
from isthmus.data.workers import Workers

CHUNK_RECORDS = 4_096

_JOB_MOLECULES = 128
_WORTH_WORKERS = 768
"""Fewer molecules than this are done before a worker has started."""


class Block(NamedTuple):
    """Consecutive records, and the fraction of the input that had been read at their end."""

    structures: Sequence[Any]
    columns: dict[str, list[str]]
    progress: float | None


def read_block(records: Records, most: int | None = None) -> Block:
    rows = list(islice(records.rows, most))
    columns = {name: [cells[index] for _, cells in rows] for index, name in enumerate(records.header)}
    return Block([structure for structure, _ in rows], columns, records.progress())


def convert_all(records: Records, structures: Sequence[Any], standardize: bool) -> Converted:
    """The graphs of these structures. Those of molecules are cached, whatever file or labels they have."""
    if records.convert:
        return records.convert(structures)

    def compute() -> Arrays:
        with closing(Workers()) as workers:
            graphs, *texts = _start(workers, records, structures, standardize)()
        return graphs.arrays() | {"texts": np.frombuffer(json.dumps(texts).encode(), np.uint8)}

    key = digest(json.dumps([require_rdkit().__version__, records.molblocks, standardize, structures]))
    arrays = cached("molecules", key, compute)
    texts = json.loads(arrays.pop("texts").tobytes())
    return Converted(GraphStore(**arrays), *texts)


def convert_blocks(records: Records, standardize: bool) -> Iterator[tuple[Block, Converted]]:
    """Each block with its graphs. The workers do the next block while the caller uses this one."""
    with closing(Workers()) as workers:
        waiting = []
        while (block := read_block(records, CHUNK_RECORDS)).structures:
            waiting.append((block, _start(workers, records, block.structures, standardize)))
            if len(waiting) > 1:
                block, finish = waiting.pop(0)
                yield block, finish()
        for block, finish in waiting:
            yield block, finish()


def _start(
    workers: Workers, records: Records, structures: Sequence[Any], standardize: bool
) -> Callable[[], Converted]:
    """Begin converting, and return a function that waits for the result."""
    if convert := records.convert:
        return lambda: convert(structures)
    if len(structures) < _WORTH_WORKERS or thread_count() == 1:
        return lambda: featurize(structures, records.molblocks, standardize)
    require_rdkit()
    jobs = [
        workers.submit(featurize, structures[start : start + _JOB_MOLECULES], records.molblocks, standardize)
        for start in range(0, len(structures), _JOB_MOLECULES)
    ]
    return lambda: Converted.join([job.result() for job in jobs])
