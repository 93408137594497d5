import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from isthmus import IsthmusError, make_graph
from isthmus.data import Dataset, lanczos, laplacian, load_dataset
from isthmus.data.encodings import encode
from isthmus.data.threads import thread_count
from isthmus.graph import BatchSize, batch, pad, size_of, unbatch
from isthmus.schema import Encoding

EIGHT = Encoding("laplacian", 8)


def ring(nodes):
    return make_graph(nodes, np.arange(nodes), (np.arange(nodes) + 1) % nodes)


def star(nodes):
    return make_graph(nodes, np.zeros(nodes - 1, int), np.arange(1, nodes))


def scattered(nodes, edges):
    return make_graph(nodes, *np.random.default_rng(edges).integers(nodes, size=(2, edges)))


def union(*graphs):
    joined = batch(graphs)
    return make_graph(size_of(joined).nodes, joined.senders, joined.receivers)


GRAPHS = {
    "benzene": ring(6),
    "salt": make_graph(5, [0, 1, 1], [1, 2, 3]),
    "edgeless": make_graph(30),
    "one edge": make_graph(30, [3], [7]),
    "ring": ring(120),
    "star": star(90),
    "complete": make_graph(40, *np.triu_indices(40, 1)),
    "twins": union(ring(50), make_graph(3), ring(50), star(20)),
    "many components": union(*[ring(5)] * 20),
    "sparse": scattered(150, 200),
    "dense": scattered(150, 3000),
}
each_graph = pytest.mark.parametrize("graph", GRAPHS.values(), ids=GRAPHS)


def pyg_laplacian(graph):
    import torch
    from torch_geometric.utils import get_laplacian, to_scipy_sparse_matrix, to_undirected

    nodes = size_of(graph).nodes
    edges = to_undirected(torch.tensor(np.array([graph.senders, graph.receivers])).long())
    return to_scipy_sparse_matrix(*get_laplacian(edges, None, "sym", torch.float64, nodes), nodes)


def assert_eigenvectors(matrix, values, encoding):
    """Orthonormal vectors with these eigenvalues give each whole eigenspace its right projector."""
    vectors = encoding[:, : len(values)].astype(float)
    assert_allclose(matrix @ vectors, vectors * values, atol=2e-7)
    assert_allclose(vectors.T @ vectors, np.eye(len(values)), atol=1e-6)
    assert not encoding[:, len(values) :].any()


def assert_matches_pyg(graph):
    matrix = pyg_laplacian(graph)
    assert_eigenvectors(matrix, np.linalg.eigvalsh(matrix.toarray())[1:9], graph.encoding)


@each_graph
def test_columns_are_the_low_eigenvectors_of_pygs_laplacian(graph):
    assert_matches_pyg(encode(graph, EIGHT))


@each_graph
@pytest.mark.parametrize("cheap_factors", [np.inf, -1], ids=["inverse", "smoothing"])
def test_the_sparse_solver_gives_the_dense_ones_numbers(graph, cheap_factors, monkeypatch):
    monkeypatch.setattr(lanczos, "_CHEAP_FACTORS", cheap_factors)
    expected = encode(graph, EIGHT).encoding
    monkeypatch.setattr(laplacian, "DENSE_NODES", 1)
    assert_allclose(encode(graph, EIGHT).encoding, expected, atol=1e-6)


@each_graph
def test_another_lapacks_signs_and_bases_change_nothing(graph, monkeypatch):
    eigh = np.linalg.eigh

    def rotated_eigh(matrices):
        rotation = np.linalg.qr(np.random.default_rng(0).normal(size=matrices.shape))[0]
        values, vectors = eigh(rotation.mT @ matrices @ rotation)
        return values, rotation @ vectors

    expected = encode(graph, EIGHT).encoding
    monkeypatch.setattr(np.linalg, "eigh", rotated_eigh)
    assert_allclose(encode(graph, EIGHT).encoding, expected, atol=1e-6)


def test_neighbours_padding_and_size_change_nothing():
    graphs = [make_graph(0), *GRAPHS.values(), make_graph(1), star(6), ring(6)]
    joined = batch(graphs)
    together = encode(pad(joined, BatchSize(*(rows + 5 for rows in size_of(joined)))), EIGHT)
    assert not together.encoding[-5:].any()
    for graph, among_others in zip(graphs, unbatch(together), strict=True):
        assert among_others.encoding.shape == (size_of(graph).nodes, 8)
        assert_array_equal(among_others.encoding, encode(graph, EIGHT).encoding)
        assert_allclose(
            among_others.encoding[:, :3], encode(graph, Encoding("laplacian", 3)).encoding, atol=1e-6
        )


def test_the_numbers_never_change():
    """Saved runs depend on these signs and bases. The ring's first two columns share an eigenvalue."""
    assert_allclose(
        encode(ring(6), EIGHT).encoding[0],
        [0.04083, -0.5759, -0.08386, -0.57123, -0.40825, 0.0, 0.0, 0.0],
        atol=1e-5,
    )


@pytest.mark.parametrize("nodes", [12, laplacian.DENSE_NODES + 1])
def test_direction_repeats_and_self_loops_are_ignored(nodes):
    plain = ring(nodes)
    messy = make_graph(nodes, [*plain.receivers, 0, 0, 1, 5], [*plain.senders, 1, 1, 0, 5])
    assert_allclose(encode(messy, EIGHT).encoding, encode(plain, EIGHT).encoding, atol=1e-6)


def test_the_inverse_takes_over_when_smoothing_is_too_slow(monkeypatch):
    expected = encode(ring(3000), EIGHT).encoding
    monkeypatch.setattr(lanczos, "_CHEAP_FACTORS", -1)
    monkeypatch.setattr(lanczos, "_MAX_CHECKS", 5)
    assert_array_equal(encode(ring(3000), EIGHT).encoding, expected)


def test_large_graphs_with_known_spectra():
    hub, loop = star(100_001), ring(20_000)
    assert_eigenvectors(pyg_laplacian(hub), np.ones(8), encode(hub, EIGHT).encoding)
    angles = 2 * np.pi * np.arange(20_000)[:, None] / 20_000 * np.arange(1, 5)
    waves = np.stack([np.cos(angles), np.sin(angles)], -1) / 100
    overlaps = np.einsum("nfa,nfb->fab", waves, encode(loop, EIGHT).encoding.reshape(-1, 4, 2))
    assert_allclose(np.abs(np.linalg.det(overlaps)), 1, atol=1e-5)


def test_real_molecules(data_root):
    graphs = load_dataset("ogbg-molesol").encoded(EIGHT)
    for graph in unbatch(graphs.take(range(0, len(graphs), 4))):
        assert_matches_pyg(graph)


def test_the_largest_protein(data_root):
    from scipy.sparse.linalg import eigsh

    graphs = load_dataset("DD").graphs
    graph = encode(graphs.take([graphs.n_node.argmax()]), EIGHT)
    assert graph.encoding.shape == (5748, 8)
    matrix = pyg_laplacian(graph).tocsc()
    assert_eigenvectors(matrix, np.sort(eigsh(matrix, 9, sigma=-1e-3)[0])[1:], graph.encoding)


def test_the_cache_is_used_for_the_same_edges_only(cache, monkeypatch):
    rings, stars = (Dataset.from_graphs([shape(20)] * 600) for shape in (ring, star))
    expected = rings.encoded(EIGHT).encoding
    assert not np.allclose(stars.encoded(EIGHT).encoding, expected)
    assert rings.encoded(Encoding("laplacian", 2)).encoding.shape == (12_000, 2)
    monkeypatch.delattr(np.linalg, "eigh")
    assert_array_equal(rings.encoded(EIGHT).encoding, expected)


@pytest.mark.parametrize(
    ("nodes", "encoding", "message"),
    [
        (laplacian.MAX_NODES + 1, EIGHT, "at most 200,000"),
        (3, Encoding("laplacian", 10**9), "0 to 256 columns"),
        (3, Encoding("spectral", 8), "the encodings are laplacian"),
    ],
)
def test_limits_are_refused(nodes, encoding, message):
    with pytest.raises(IsthmusError, match=message):
        encode(make_graph(nodes), encoding)


def test_the_users_thread_count_is_respected(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "7,1")
    assert thread_count() == 7
