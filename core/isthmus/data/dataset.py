"""A data set: graphs, labels, and what both mean."""

import csv
import io
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from importlib.util import find_spec

import numpy as np
from numpy.typing import ArrayLike

from isthmus.data.cache import Arrays, cached, digest
from isthmus.data.encodings import compute_encoding
from isthmus.data.fingerprints import packed_fingerprints
from isthmus.data.molecules import FEATURIZER, canonical_smiles
from isthmus.data.options import ReadOptions
from isthmus.data.parents import parent_groups, scaffold_groups
from isthmus.data.store import GraphStore
from isthmus.data.targets import Targets, parse_labels
from isthmus.errors import IsthmusError
from isthmus.graph import GraphBatch, batch, check_range, validate
from isthmus.model import Model
from isthmus.schema import Encoding, FeatureSpec, Schema

__all__ = ["SPLITS", "Dataset", "Targets", "check_splits", "table_of"]

SPLITS = ("train", "valid", "test")

_WORTH_CACHING = 10_000
"""With fewer nodes than this, an encoding takes milliseconds and earns no file in the cache."""


@dataclass(frozen=True, eq=False)
class Dataset:
    """Graphs with a row of labels each.

    `labels` is float32 [graphs, columns]: NaN where one is missing, and the class index for a class.
    `featurizer` says what the features mean; a run applies only to data with the same one. `splits` has
    the official graph indices, if any. Graphs with equal `groups` stay on one side of any other split.
    `relations` is like `labels`: -1 where the true value is at most the label, +1 at least, and 0 exact.
    Records of the input count from 1; `unusable` has the number, text and reason of those with no graph.
    """

    name: str
    graphs: GraphStore
    schema: Schema
    labels: np.ndarray = field(repr=False)
    targets: Targets
    featurizer: str
    splits: dict[str, np.ndarray] | None = field(default=None, repr=False)
    groups: np.ndarray | None = field(default=None, repr=False)
    table: bytes | np.ndarray = field(default=b"", repr=False)  # The input's own columns, as UTF-8 CSV.
    options: ReadOptions = field(default_factory=ReadOptions, repr=False)
    relations: np.ndarray | None = field(default=None, repr=False)
    unusable: list[tuple[int, str, str]] = field(default_factory=list, repr=False)
    notes: tuple[str, ...] = field(default=(), repr=False)  # What to tell the user before training.
    records: np.ndarray | None = field(default=None, repr=False)  # `rows`, if any record was left out.
    canonical: Sequence[str] | None = field(default=None, repr=False)  # `smiles()`, if reading gave them.

    @classmethod
    def from_graphs(
        cls,
        graphs: GraphBatch | Sequence[GraphBatch],
        labels: ArrayLike | None = None,
        *,
        task: str | None = None,
        names: Sequence[str] | None = None,
        name: str = "graphs",
        schema: Schema | None = None,
        featurizer: str = "custom",
        splits: Mapping[str, ArrayLike] | None = None,
        groups: ArrayLike | None = None,
        columns: Mapping[str, Sequence[object]] | None = None,
    ) -> "Dataset":
        """A data set of graphs in memory. `parse_labels` explains `labels`, `task` and `names`.

        Give a `schema` if later data may hold categories that these graphs lack.
        """
        joined = graphs if isinstance(graphs, GraphBatch) else batch(graphs)
        store = GraphStore.from_batch(joined)
        if schema is not None:
            validate(joined, schema)
        parsed, targets = parse_labels(np.zeros((len(store), 0)) if labels is None else labels, task, names)
        numbered = None if groups is None else np.unique(groups, return_inverse=True)[1]
        columns = {"graph": range(len(store))} if columns is None else columns
        for what, rows in (("labels", parsed), ("groups", numbered), *columns.items()):
            if rows is not None and len(rows) != len(store):
                raise IsthmusError(f"{what} has {len(rows):,} rows, but there are {len(store):,} graphs")
        return cls(
            name,
            store,
            replace(schema, outputs=targets.outputs) if schema else store.smallest_schema(targets.outputs),
            parsed,
            targets,
            featurizer,
            splits=None if splits is None else named_splits(splits, len(store)),
            groups=numbered,
            table=table_of(columns),
        )

    def __len__(self) -> int:
        return len(self.graphs)

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the graphs, labels and splits, whatever file or name they came from."""
        meaning = json.dumps([self.featurizer, self.targets.task, self.targets.classes])
        return digest(meaning, *(a for name, a in self._contents().items() if name != "fingerprint"))

    @property
    def rows(self) -> np.ndarray:
        """Each graph's record number in the input."""
        return np.arange(1, len(self) + 1) if self.records is None else self.records

    def smiles(self) -> list[str] | None:
        """Each graph's canonical SMILES, or None if the data has none or RDKit is missing."""
        return None if self._smiles is None else list(self._smiles)

    def parents(self) -> np.ndarray | None:
        """`groups`, which for molecules with an official split are worked out only when asked for."""
        molecules = self.featurizer.startswith(FEATURIZER)
        return parent_groups(self.graphs) if self.groups is None and molecules else self.groups

    def scaffolds(self) -> np.ndarray | None:
        """A number for each molecule's scaffold, shared within each of `groups`. Other graphs have none."""
        parents = self.parents() if self.featurizer.startswith(FEATURIZER) else None
        return None if parents is None else scaffold_groups(self.graphs, parents)

    @cached_property
    def _smiles(self) -> Sequence[str] | None:
        if self.canonical is not None or not self.featurizer.startswith(FEATURIZER):
            return self.canonical
        cells = {name.lower(): cells for name, cells in self.columns().items()}.get("smiles")
        return list(map(canonical_smiles, cells)) if cells and find_spec("rdkit") else None

    def columns(self) -> dict[str, list[str]]:
        """The input's own columns, with a cell for each graph."""
        rows = filter(None, csv.reader(io.StringIO(bytes(self.table).decode(), newline="")))
        return {name: cells for name, *cells in zip(*rows, strict=True)}

    def inputs(self, model: Model, cache: bool = True) -> GraphStore:
        """The graphs with whatever encoding and fingerprints the model reads."""
        graphs, bits = self.encoded(model.encoding(), cache), model.fingerprint()
        if not bits:
            return graphs
        if not self.featurizer.startswith(FEATURIZER):
            raise IsthmusError(
                f"the model reads Morgan fingerprints, but {self.name} doesn't hold molecules; "
                "choose a model without fingerprints"
            )
        sources = graphs.node_categories, graphs.edge_categories
        packed = self._derived(
            "fingerprint", lambda: packed_fingerprints(self.graphs, bits), cache, str(bits), *sources
        )
        return replace(graphs, fingerprint=packed)

    def encoded(self, encoding: Encoding | None, cache: bool = True) -> GraphStore:
        """The graphs with this encoding, which is computed once and then mapped from the cache."""
        graphs = self.graphs
        if encoding is None:
            return graphs
        found = self._derived("encoding", lambda: compute_encoding(graphs, encoding), cache, repr(encoding))
        return replace(graphs, encoding=found)

    def _derived(
        self, name: str, compute: Callable[[], np.ndarray], cache: bool, *sources: str | np.ndarray
    ) -> np.ndarray:
        """An array that is a function of the graphs' edges and of `sources`."""
        graphs = self.graphs
        if not cache or len(graphs.encoding) < _WORTH_CACHING:
            return compute()
        key = digest(*sources, graphs.n_node, graphs.n_edge, graphs.senders, graphs.receivers)
        return cached(f"{name}s", key, lambda: {name: compute()})[name]

    def to_arrays(self) -> Arrays:
        """What a folder's reader fills in, in the form that the cache stores."""
        about = [self.name, asdict(self.schema), asdict(self.targets), self.featurizer, self.fingerprint]
        table = np.frombuffer(self.table, np.uint8)
        return self._contents() | {"about": np.array([json.dumps(about)]), "table": table}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> "Dataset":
        """The inverse of `to_arrays`. It copies nothing."""
        rest = dict(arrays)
        name, schema, targets, featurizer, fingerprint = json.loads(rest.pop("about").item())
        labels, groups, table = rest.pop("labels"), rest.pop("groups", None), rest.pop("table")
        splits = {split: rest.pop(split) for split in SPLITS if split in rest} or None
        specs = [FeatureSpec(**schema[kind]) for kind in ("nodes", "edges", "globals")]
        schema = Schema(specs[0], specs[1], specs[2], schema["outputs"])
        graphs = GraphStore(**rest)
        dataset = cls(name, graphs, schema, labels, Targets(**targets), featurizer, splits, groups, table)
        vars(dataset)["fingerprint"] = fingerprint  # Hashing again would read every page.
        return dataset

    def _contents(self) -> Arrays:
        given = {"labels": self.labels, "groups": self.groups, "relations": self.relations}
        present = {name: array for name, array in given.items() if array is not None}
        return self.graphs.arrays() | present | (self.splits or {})


def table_of(columns: Mapping[str, Sequence[object]]) -> bytes:
    """These columns as a `Dataset.table`."""
    text = io.StringIO()
    csv.writer(text).writerows([columns, *zip(*columns.values(), strict=True)])
    return text.getvalue().encode()


def check_splits(splits: Mapping[str, np.ndarray], graphs: int) -> None:
    """Raise unless each index is a graph's, and in one place only. Messages use the keys."""
    uses = np.zeros(graphs, np.int64)
    for what, indices in splits.items():
        check_range(indices, graphs, what)
        uses += np.bincount(indices, minlength=graphs)
        if (uses > 1).any():
            raise IsthmusError(f"{what}: graph {np.argmax(uses > 1)} is listed twice in the splits")


def named_splits(given: Mapping[str, ArrayLike], graphs: int) -> dict[str, np.ndarray]:
    if "train" not in given or not set(given) <= set(SPLITS):
        raise IsthmusError(f"splits must be train and, if wanted, valid and test, not {', '.join(given)}")
    splits = {}
    for split in SPLITS:
        indices = np.asarray(given.get(split, ()))
        if indices.ndim != 1 or (indices.size and indices.dtype.kind not in "iu"):
            raise IsthmusError(f"the {split} split must be a list of graph indices")
        splits[split] = indices.astype(np.int64)
    check_splits(splits, graphs)
    return splits
