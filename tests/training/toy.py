"""Small synthetic data and a small model defined outside the package, for the tests of training."""

import csv
from dataclasses import dataclass

import numpy as np

from isthmus import Model, layers, make_graph
from isthmus.data import Dataset
from isthmus.training import fit

TINY_TRANSFORMER = {"width": 16, "heads": 2, "layers": 1, "encoding_size": 2}


@dataclass(frozen=True)
class Pool(Model):
    """Embeds the nodes, and sums them."""

    width: int = 8
    hidden: tuple[int, ...] = (8,)

    def parameters(self, schema):
        head = layers.declare_mlp("head", (self.width, *self.hidden, schema.outputs))
        return layers.declare_input("input", schema.nodes, self.width) | head

    def forward(self, ops, scope, graph):
        x = layers.embed_input(ops, scope, "input", graph.schema.nodes, graph.batch.nodes)
        return layers.mlp(ops, ops.segment_sum(x, graph.node_graph), layers.mlp_layers(scope, "head"))


def ring(kinds):
    """A cycle whose nodes have these categories."""
    here = np.arange(len(kinds))
    there = np.roll(here, 1)
    return make_graph(len(kinds), np.r_[here, there], np.r_[there, here], nodes=np.asarray(kinds))


def rings(count=40, seed=0):
    rng = np.random.default_rng(seed)
    return [ring(rng.integers(0, 4, rng.integers(8, 14))) for _ in range(count)]


def excess(graphs):
    """A number that a model can learn: how many more nodes are of the two high kinds than of the low."""
    return np.array([np.where(graph.nodes.categories > 1, 1.0, -1.0).sum() for graph in graphs])


def toy_data(label=lambda excess: (excess > 0).astype(int), count=40, seed=0, **options):
    graphs = rings(count, seed)
    return Dataset.from_graphs(graphs, label(excess(graphs)), **options)


RINGS = ["c1ccccc1", "c1ccncc1", "C1CCCCC1", "c1ccsc1", "C1CCNCC1", "C1CCOC1", "C1CC1", "c1cncnc1", "C1CCC1"]


def assay(path, extra=""):
    """A CSV of 63 molecules on 9 scaffolds. `length` grows with the side chain; `capped` has bounds."""
    rows = [f"N{'C' * n}{core},{n}.5,{n if n < 4 else '>4'}" for core in RINGS for n in range(1, 8)]
    path.write_text("\n".join(["smiles,length,capped", *rows, extra]))
    return path


def same_bits(first, second):
    def bits(run):
        return [{name: value.tobytes() for name, value in member.weights.items()} for member in run.members]

    return bits(first) == bits(second) and first.metrics["test"] == second.metrics["test"]


def quick_fit(data, model=None, **options):
    defaults = {"backend": "pyg", "progress": False, "report": False} | (
        {} if "steps" in options else {"epochs": 2}
    )
    return fit(data, model or (None if "start" in options else Pool()), **defaults | options)


def read_csv(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def losses_of(run):
    return [epoch["loss"] for epoch in run.metrics["epochs"]]
