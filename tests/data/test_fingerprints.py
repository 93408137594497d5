from dataclasses import dataclass, replace

import haiku as hk
import jraph
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from rdkit import Chem
from rdkit.Chem.rdFingerprintGenerator import GetMorganGenerator

import isthmus
import isthmus_jax
import isthmus_pyg
from isthmus import IsthmusError
from isthmus.data import Dataset, GraphStore
from isthmus.data.fingerprints import fingerprints, packed_fingerprints
from isthmus.data.molecules import featurize
from isthmus.graph import BatchSize, batch, make_graph, pad, unbatch
from isthmus.layers import declare_linear
from isthmus.model import Model


@dataclass(frozen=True)
class OnBits(Model):
    bits: int = 256

    def fingerprint(self):
        return self.bits

    def parameters(self, schema):
        return declare_linear("output", self.bits, schema.outputs)

    def forward(self, ops, scope, graph):
        return ops.linear(graph.batch.fingerprint, scope.linear("output"))


@pytest.fixture(scope="module")
def sample():
    return isthmus.load_dataset("sample")


def bits_of(graphs, bits=2048):
    return np.unpackbits(packed_fingerprints(graphs, bits), axis=1)


def test_the_hash_that_saved_runs_depend_on():
    found = bits_of(featurize(["C", "CC(=O)[O-].[Na+]", "c1ccncc1"]).graphs)
    assert [np.flatnonzero(row).tolist() for row in found] == [
        [638, 1223, 1443],
        [54, 107, 284, 414, 417, 568, 592, 726, 805, 883, 1017, 1120, 1196, 1835, 1843],
        [150, 394, 624, 1048, 1214, 1820, 1852, 1956, 2027],
    ]


def test_environments_are_those_that_rdkit_counts(sample):
    generator = GetMorganGenerator(radius=2, includeRedundantEnvironments=True)
    theirs, ours = {}, {}
    matrix = fingerprints(sample.graphs, np.arange(len(sample)), bits=2**40).tocoo()
    for row, bit in zip(matrix.row, matrix.col, strict=True):
        ours.setdefault(bit, []).append(row)
    for row, smiles in enumerate(sample.smiles()):
        for bit in generator.GetSparseCountFingerprint(Chem.MolFromSmiles(smiles)).GetNonzeroElements():
            theirs.setdefault(bit, []).append(row)
    assert sorted(ours.values()) == sorted(theirs.values())
    folded = np.zeros((len(sample), 2048), bool)
    folded[matrix.row, matrix.col % 2048] = True
    assert_array_equal(bits_of(sample.graphs), folded)


def test_the_order_of_atoms_and_bonds_changes_nothing(sample):
    rng = np.random.default_rng(0)

    def shuffled(one):
        atoms, bonds = rng.permutation(one.n_node[0]), rng.permutation(one.n_edge[0])
        ends = np.argsort(atoms)[[one.senders[bonds], one.receivers[bonds]]]
        return make_graph(
            len(atoms), *ends, nodes=one.nodes.categories[atoms], edges=one.edges.categories[bonds]
        )

    others = GraphStore.from_batch(batch([shuffled(one) for one in unbatch(sample.graphs.take(range(50)))]))
    assert_array_equal(bits_of(others), bits_of(sample.graphs)[:50])


def test_they_are_packed_in_the_store_and_follow_their_graphs(sample):
    graphs, expected = sample.inputs(OnBits()), bits_of(sample.graphs, 256)[[7, 2]]
    assert graphs.fingerprint.nbytes == 32 * len(sample)
    padded = pad(graphs.take([7, 2]), BatchSize(500, 1000, 3))
    assert_array_equal(padded.fingerprint, [*expected, np.zeros(256)])
    assert_array_equal(
        GraphStore.from_batch(padded).select(np.array([1])).take([0]).fingerprint, expected[1:]
    )


def test_the_cache_tells_atoms_and_sizes_apart(sample, monkeypatch):
    monkeypatch.setattr("isthmus.data.dataset._WORTH_CACHING", 0)
    heavier = replace(
        sample, graphs=replace(sample.graphs, node_categories=sample.graphs.node_categories + 1)
    )
    for data, bits in ((sample, 64), (heavier, 64), (sample, 128)):
        assert_array_equal(data.inputs(OnBits(bits)).fingerprint, packed_fingerprints(data.graphs, bits))
    monkeypatch.setattr("isthmus.data.dataset.packed_fingerprints", None)
    assert_array_equal(sample.inputs(OnBits(64)).fingerprint, packed_fingerprints(sample.graphs, 64))


def test_refusals(sample):
    with pytest.raises(IsthmusError, match="graphs doesn't hold molecules"):
        isthmus.fit(Dataset.from_graphs([make_graph(n) for n in range(30)], np.arange(30) / 7), OnBits())
    for bits in (100, -8, 2**20):
        with pytest.raises(IsthmusError, match="a multiple of 8 bits, up to 16,384"):
            sample.inputs(OnBits(bits))
    ops, weights = isthmus.get_backend("reference").ops, OnBits().init(sample.schema)
    with pytest.raises(IsthmusError, match=r"256 bits, but the batch's have 0; .*inputs\(model\)"):
        OnBits().apply(ops, sample.schema, weights, sample.graphs.take([0]))


@pytest.mark.parametrize("backend", ["pyg", "jax"])
def test_a_run_reads_them_everywhere(sample, backend):
    options = {"backend": isthmus.get_backend(backend, fused=False), "progress": False, "lr": 0.03}
    run = isthmus.fit(sample, OnBits(), epochs=3, **options)
    assert run.evaluate(sample, "reference").score == pytest.approx(run.metrics["test"], rel=1e-4)
    smiles = sample.smiles()[:5]
    assert_array_equal(run.embed(smiles, "reference"), bits_of(sample.graphs, 256)[:5])
    predicted = run.predict(["nonsense", *smiles], "reference")[1:]
    assert_allclose(predicted, run.predict(sample, "reference")[:5], rtol=1e-5)
    assert np.isnan(run.predict(["nonsense"], "reference")).all()
    tuned = isthmus.fit(sample, start=run, steps=1, **options)
    assert tuned.model == OnBits()
    assert not np.array_equal(tuned.weights["output.weight"], run.weights["output.weight"])


def test_the_native_modules_read_them(sample):
    model, schema = OnBits(), sample.schema
    graphs, weights = sample.inputs(model).take(range(4)), model.init(schema)
    expected = graphs.fingerprint @ weights["output.weight"] + weights["output.bias"]
    data = isthmus_pyg.to_pyg(graphs, schema)
    assert_allclose(isthmus_pyg.GraphModule(model, schema, fused=False)(data).detach(), expected, atol=1e-5)
    assert_array_equal(isthmus_pyg.from_pyg(data, schema).fingerprint, graphs.fingerprint)
    net = hk.transform_with_state(
        lambda graph: isthmus_jax.GraphModule(model, schema, fused=False)(graph, training=False, padded=True)
    )
    graph = jraph.pad_with_graphs(isthmus_jax.to_jraph(graphs), 256, 512, 5)
    assert_allclose(net.apply(*net.init(None, graph), None, graph)[0][:4], expected, atol=1e-5)
