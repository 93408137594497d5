"""The fused kernels under `torch.compile`."""

import pytest
import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import make_boxed_func
from torch.utils._python_dispatch import TorchDispatchMode

import isthmus_pyg
from drop_ins import EDGES, NODES, assert_same, graph, make, usual
from isthmus import IsthmusError
from isthmus_pyg import operators
from random_graphs import assert_close

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

LAYERS = [
    ("TransformerConv", {"edge_dim": 3}),
    ("GATv2Conv", {"edge_dim": 3}),
    ("GINEConv", {}),
    ("SAGEConv", {}),
    ("GCNConv", {}),
]


@pytest.fixture(autouse=True)
def afresh():
    torch.compiler.reset()


def compiled(function, **options):
    """As with the `aot_eager` backend. Also a list that gains the operators of each graph."""
    graphs = []

    def note(graph, _):
        names = (str(node.target) for node in graph.graph.nodes)
        graphs.append([name.split(".")[1] for name in names if name.startswith("isthmus.")])
        return make_boxed_func(graph)

    backend = aot_autograd(fw_compiler=note)
    return torch.compile(function, backend=backend, fullgraph=True, **options), graphs


@pytest.mark.parametrize(("name", "options"), LAYERS)
def test_a_layer_stays_fused_and_compiles_once_for_all_sizes(name, options):
    ours, theirs = make(name, **options)
    call, graphs = compiled(ours, dynamic=True)
    for nodes, edges in ((NODES, EDGES), (51, 77)):
        assert_same(ours, theirs, *usual(ours, nodes, edges), call=call)
    assert graphs == [["forward"], ["backward"]]


def test_dropout_and_attention_weights():
    ours, theirs = make("GATv2Conv", dropout=0.5)
    call, graphs = compiled(ours)
    given = usual(ours)
    first, second = (call(*given, return_attention_weights=True)[1][1] for _ in range(2))
    plain = theirs.eval()(*given, return_attention_weights=True)[1][1]
    assert not torch.equal(first, second)
    assert_close(first, (2 * plain * (first > 0)).detach())
    assert graphs[0] == ["forward"]


def attention_inputs(targets, dtype=torch.float32):
    qkv = [torch.randn(n, 2, 4, dtype=dtype, requires_grad=True) for n in (targets, NODES, NODES)]
    return *qkv, graph(NODES, targets)


@pytest.mark.parametrize("fused", [True, False])
def test_sparse_attention(fused):
    call, graphs = compiled(isthmus_pyg.sparse_attention, dynamic=True)
    for targets in (17, 23):
        *qkv, edge_index = attention_inputs(targets)
        ys = call(*qkv, edge_index, fused=fused), isthmus_pyg.sparse_attention(*qkv, edge_index)
        for found, wanted in zip(
            *((y, *torch.autograd.grad(y.square().sum(), qkv)) for y in ys), strict=True
        ):
            assert_close(found, wanted)
    assert [set(each) for each in graphs] == ([{"forward"}, {"backward"}] if fused else [set(), set()])
    edge_index[0, 9] = -1
    with pytest.raises((IsthmusError, RuntimeError), match="out of range"):
        call(*qkv, edge_index, fused=fused)


@pytest.mark.parametrize(("name", "options"), LAYERS[:2])
def test_the_operators_pass_opcheck(name, options):
    calls = []

    class Note(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, arguments=(), options=None):
            if operator.namespace == "isthmus":
                calls.append((operator, *arguments))
            return operator(*arguments, **options or {})

    ours, _ = make(name, **options)
    x, *rest = usual(ours)

    def run_noted(graph, _):
        def run(arguments):
            with Note():
                return graph(*arguments)

        run._boxed_call = True
        return run

    torch.compile(ours, backend=aot_autograd(fw_compiler=run_noted), fullgraph=True)(
        x, *rest
    ).sum().backward()
    assert [call[0].name() for call in calls] == ["isthmus::forward", "isthmus::backward"]
    for operator, program, dims, tensors in calls:
        receiving = operators._programs[program].receiving if operator.name() == "isthmus::forward" else ()
        tensors = [x.detach().requires_grad_(place in receiving) for place, x in enumerate(tensors)]
        torch.library.opcheck(operator, (program, dims, tensors))


def test_inductor():
    ours, theirs = make("GINEConv")
    assert_same(ours, theirs, *usual(ours), call=torch.compile(ours, fullgraph=True))


def test_an_exported_layer_needs_no_isthmus():
    ours, theirs = make("SAGEConv")
    exported = torch.export.export(ours, given := usual(ours))
    assert "isthmus" not in exported.graph_module.code
    torch.testing.assert_close(exported.module()(*given), theirs(*given))
