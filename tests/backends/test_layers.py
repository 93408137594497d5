"""The drop-in layers against PyG's own, with the same weights."""

import copy
import pickle

import pytest
import torch
import torch_geometric.nn as pyg
from torch.autograd import forward_ad
from torch_geometric import EdgeIndex
from torch_geometric.utils import to_torch_csr_tensor

from drop_ins import EDGES, NAMES, NODES, WIDTH, assert_same, graph, make, results, usual
from isthmus import IsthmusError
from isthmus_pyg import get_ops, nn
from isthmus_pyg.fused import FusedTorchOps
from random_graphs import assert_close

BACKWARDS = {"flow": "target_to_source"}
ATTENTION = [
    {},
    {"heads": 1, "bias": False},
    {"concat": False},
    {"edge_dim": 3},
    {"edge_dim": 3, "concat": False, **BACKWARDS},
    {"dropout": 1.0},
]
OPTIONS = {
    "TransformerConv": [*ATTENTION, {"beta": True}, {"beta": True, "concat": False}, {"root_weight": False}],
    "GATv2Conv": [
        *ATTENTION,
        {"add_self_loops": False, "negative_slope": 0.5},
        {"share_weights": True, "residual": True},
        {"edge_dim": 3, "fill_value": 0.5},
    ],
    "GINEConv": [{}, {"eps": 0.3, "train_eps": True}, {"edge_dim": 3, **BACKWARDS}, {"deep": True}],
    "SAGEConv": [
        {},
        {"aggr": "sum", "bias": False},
        {"out_channels": 20, "normalize": True, **BACKWARDS},
        {"root_weight": False},
        {"project": True},
    ],
    "GCNConv": [
        {},
        {"improved": True, "bias": False},
        {"out_channels": 20, **BACKWARDS},
        {"add_self_loops": False},
        {"normalize": False},
        {"cached": True},
    ],
}


def grid(*names):
    cases = [(name, options) for name in names for options in OPTIONS[name]]
    return pytest.mark.parametrize(("name", "options"), cases, ids=str)


@pytest.fixture
def fused_only(monkeypatch):
    """Fail if a drop-in layer calls PyG's forward, or a block of its runs operation by operation."""

    def refuse():
        pytest.fail("the layer took the portable path")

    def fuse(ops, block, *arguments):
        result = ops._attempt(block, arguments)
        return refuse() if result is None else result

    def only_for_pyg(kind):
        forward = kind.forward
        return lambda layer, *a, **k: forward(layer, *a, **k) if type(layer) is kind else refuse()

    for kind in (getattr(pyg, name) for name in NAMES):
        monkeypatch.setattr(kind, "forward", only_for_pyg(kind))
    monkeypatch.setattr(FusedTorchOps, "fuse", fuse)


@grid(*NAMES)
def test_outputs_and_gradients(name, options, fused_only):
    ours, theirs = make(name, **options)
    assert repr(ours) == repr(theirs)
    for edges in (EDGES, 0):
        assert_same(ours, theirs, *usual(ours, edges=edges))
        ours.reset_parameters()
        theirs.reset_parameters()
        theirs.load_state_dict(ours.state_dict())


@grid("TransformerConv", "GATv2Conv", "GINEConv", "SAGEConv")
@pytest.mark.parametrize("targets", [17, 45])
def test_bipartite_graphs(name, options, targets, fused_only):
    ours, theirs = make(name, **options)
    x, _, *rest = usual(ours)
    if "flow" in options and name != "TransformerConv":
        targets = NODES  # PyG takes no other.
    edge_index = graph(NODES, targets)
    if name == "GATv2Conv" and "edge_dim" in options:
        edge_index %= min(NODES, targets)  # PyG's own loops can be filled no further.
    edge_index = edge_index.flip(0) if "flow" in options else edge_index
    assert_same(ours, theirs, (x, torch.randn(targets, WIDTH)), edge_index, *rest)


@pytest.mark.parametrize("name", ["GINEConv", "SAGEConv"])
def test_targets_without_features(name, fused_only):
    ours, theirs = make(name)
    x, _, *rest = usual(ours)
    edge_index = graph(NODES, 17)
    assert_same(ours, theirs, (x, None), edge_index, *rest, size=(NODES, 17))
    assert_same(ours, theirs, (x, None), edge_index, *rest)
    assert_same(ours, theirs, (x, None), EdgeIndex(edge_index, sparse_size=(NODES, 17)), *rest)


@grid("TransformerConv", "GATv2Conv")
def test_attention_weights_come_in_pygs_order(name, options, fused_only):
    ours, theirs = make(name, **options)
    assert_same(ours, theirs, *usual(ours), return_attention_weights=True)


@grid("GCNConv")
def test_edge_weights_and_their_gradients(name, options, fused_only):
    ours, theirs = make(name, **options)
    assert_same(ours, theirs, *usual(ours), torch.rand(EDGES) + 0.1)


@pytest.mark.parametrize("name", NAMES)
def test_an_edge_index_is_read_afresh_on_each_call_whatever_its_type(name, fused_only):
    ours, theirs = make(name)
    x, edge_index, *rest = usual(ours)
    before = ours(x, edge_index, *rest)
    edge_index.numpy()[0] = edge_index[0].flip(0)  # Not even its version counter changes.
    assert not torch.allclose(ours(x, edge_index, *rest), before)
    for index in (edge_index, edge_index.t().contiguous().t(), EdgeIndex(edge_index)):
        assert_same(ours, theirs, x, index, *rest)
    torch.testing.assert_close(ours(x, edge_index.int(), *rest), ours(x, edge_index, *rest))
    for end, bad in ((0, -1), (0, NODES), (1, -1), (1, NODES)):
        wrong = edge_index.clone()
        wrong[end, 7] = bad
        with pytest.raises((IsthmusError, RuntimeError), match=r"out of (range|bounds)"):
            ours(x, wrong, *rest)


def test_a_cached_gcn_keeps_its_first_graph_as_pygs_does(fused_only):
    ours, theirs = make("GCNConv", cached=True)
    x, edge_index = usual(ours)
    for index in (edge_index, edge_index[:, :9]):
        assert_same(ours, theirs, x, index)


@pytest.mark.parametrize("name", ["TransformerConv", "GATv2Conv"])
def test_dropout_follows_the_seed_and_is_pygs_but_for_the_mask(name, monkeypatch, fused_only):
    ours, theirs = make(name, dropout=0.3, edge_dim=3)
    given = usual(ours, edges=2000)

    def seeded(*arguments, **options):
        torch.manual_seed(0)
        return ours(*arguments, **options)

    assert torch.equal(seeded(*given), seeded(*given))
    assert not torch.equal(seeded(*given), ours(*given))
    edge_index = seeded(*given, return_attention_weights=True)[1][0]
    torch.manual_seed(0)
    mask = get_ops().dropout(torch.ones(edge_index.shape[1], ours.heads), ours._dropout(edge_index))
    assert (mask == 0).float().mean() == pytest.approx(0.3, abs=0.03)
    with monkeypatch.context() as patch:
        patch.setattr(torch.nn.functional, "dropout", lambda x, **_: x * mask)
        assert_same(ours, theirs, *given, call=seeded, return_attention_weights=True)
    assert_same(ours.eval(), theirs.eval(), *given)


@pytest.mark.parametrize("name", NAMES)
def test_second_derivatives(name):
    def penalty(layer):
        x, *rest = given
        x = x.clone().requires_grad_()
        (slope,) = torch.autograd.grad(layer(x, *rest).square().sum(), x, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), [x, *layer.parameters()], materialize_grads=True)

    ours, theirs = make(name)
    given = usual(ours)
    found, wanted = (torch.cat([each.flatten() for each in penalty(layer)]) for layer in (ours, theirs))
    assert_close(found, wanted.detach())


@pytest.mark.parametrize("name", NAMES)
def test_what_no_kernel_covers_is_pygs_to_the_bit(name):
    def check(change=lambda layer: None, call=lambda layer: layer(*given), **options):
        layers = make(name, **options)
        for layer in layers:
            change(layer)
        torch.testing.assert_close(*map(call, layers), rtol=0, atol=0)

    def autocast(layer):
        with torch.autocast("cpu"):
            return layer(*given)

    def explain(layer):
        layer.explain, layer._edge_mask = True, torch.linspace(-1, 1, EDGES)
        layer._loop_mask = edge_index[0] != edge_index[1]

    def hook_linears(layer):
        for child in layer.children():
            child.register_forward_hook(lambda _, __, y: 2 * y)

    def forward_mode(layer):
        with forward_ad.dual_level():
            return forward_ad.unpack_dual(layer(forward_ad.make_dual(x, x), edge_index, *rest)).tangent

    x, edge_index, *rest = given = usual(make(name)[0])
    check(torch.nn.Module.double, lambda layer: layer(x.double(), edge_index, *(e.double() for e in rest)))
    check(call=autocast)
    check(call=forward_mode)
    check(call=lambda layer: torch.func.grad(lambda x: layer(x, edge_index, *rest).sum())(x))
    check(aggr="max")
    if name in ("GINEConv", "SAGEConv"):
        with pytest.raises(ValueError, match="expected size"):
            make(name)[0](*given, size=(NODES, 17))
    check(explain)
    check(hook_linears)
    check(lambda layer: layer.register_message_forward_hook(lambda _, __, y: 2 * y))
    check(lambda layer: setattr(layer, "update", lambda y: 2 * y))
    if name in ("GCNConv", "SAGEConv"):
        check(call=lambda layer: layer(x, to_torch_csr_tensor(edge_index, size=NODES)))
        check(call=lambda layer: layer(torch.stack([x, -x]), edge_index))


def test_a_subclass_is_fused_unless_it_changes_message_passing():
    class Named(nn.SAGEConv):
        pass

    class Doubled(Named):
        def message(self, x_j):
            return 2 * x_j

    ours, _ = make("SAGEConv", root_weight=False, bias=False)
    for kind, factor in ((Named, 1), (Doubled, 2)):
        layer = kind(WIDTH, ours.out_channels, root_weight=False, bias=False)
        layer.load_state_dict(ours.state_dict())
        y = layer(*(given := usual(ours)))
        torch.testing.assert_close(y, factor * ours(*given))
        assert ("Fused" in y.grad_fn.name()) == (kind is Named)


@pytest.mark.parametrize("name", NAMES)
def test_copies_and_inference(name, fused_only):
    ours, _ = make(name)
    wanted = ours(*(given := usual(ours)))
    wanted.relu_().sum().backward()
    for layer in (copy.deepcopy(ours), pickle.loads(pickle.dumps(ours))):
        assert type(layer) is type(ours)
        with torch.inference_mode():
            assert torch.equal(layer(*given).relu(), wanted)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")
def test_torchscript():
    ours, theirs = make("GCNConv")
    x, edge_index = usual(ours)
    for scripted in (torch.jit.script(ours), torch.jit.trace(ours, (-x, edge_index.flip(0)))):
        torch.testing.assert_close(scripted(x, edge_index), theirs(x, edge_index))


def test_lazy_sizes_and_to_hetero():
    class Network(torch.nn.Module):
        def __init__(self, layers):
            super().__init__()
            self.first = layers.SAGEConv((-1, -1), WIDTH)
            self.second = layers.GATv2Conv((-1, -1), 4, heads=2, add_self_loops=False)

        def forward(self, x, edge_index):
            return self.second(self.first(x, edge_index).relu(), edge_index)

    x = {"user": torch.randn(NODES, 5), "item": torch.randn(17, 7)}
    edges = {("user", "buys", "item"): graph(NODES, 17), ("item", "suits", "user"): graph(17, NODES)}
    ours, theirs = (pyg.to_hetero(Network(layers), (list(x), list(edges))) for layers in (nn, pyg))
    ours(x, edges)
    theirs.load_state_dict(ours.state_dict())
    torch.testing.assert_close(ours(x, edges), theirs(x, edges))
    assert "Fused" in ours.first["user__buys__item"]((x["user"], x["item"]), graph(NODES, 17)).grad_fn.name()


@pytest.mark.parametrize("name", NAMES)
def test_a_batch_of_gradients(name):
    ours, theirs = make(name)
    x, *rest = usual(ours)
    found, wanted = (
        torch.autograd.functional.jacobian(lambda x, layer=layer: layer(x, *rest)[:3], x, vectorize=True)
        for layer in (ours, theirs)
    )
    assert_close(found, wanted)


def test_gine_allows_a_residual_in_place():
    def residual(layer):
        return lambda x, *rest: (h := x * 2)[:, :5].add_(layer(h, *rest))

    ours, theirs = make("GINEConv")
    arguments = usual(ours)
    found, wanted = (results(layer, residual(layer), arguments, {}) for layer in (ours, theirs))
    assert_close(found[-1], wanted[-1])
