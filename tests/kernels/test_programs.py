import numpy as np
import pytest
import torch

import isthmus
from isthmus.models import GraphNetwork, GraphTransformer
from isthmus.ops import Linear
from isthmus_kernels.operations.dense import LARGEST_WEIGHT
from isthmus_pyg import buffers, fused
from random_graphs import SCHEMA, assert_close, random_batch


@pytest.fixture
def launches(monkeypatch):
    """The program of each forward or backward launch on `pyg`."""
    seen, run = [], fused.run
    monkeypatch.setattr(fused, "run", lambda program, *rest: seen.append(program) or run(program, *rest))
    return seen


@pytest.mark.parametrize(
    ("model", "operations"),
    [
        (GraphTransformer(layers=1), {"linear", "sparse_attention", "batch_norm"}),
        (GraphNetwork(), {"linear", "gather", "segment_sum"}),
    ],
)
def test_a_layer_is_one_launch_whatever_the_batch_size(model, operations, launches):
    apply = isthmus.get_backend("pyg", "cpu").compile(
        lambda ops, w, batch: model.apply(ops, SCHEMA, w, batch)
    )
    for sizes in ((5, 9, 30), (40, 3, 3, 12)):
        apply(model.init(SCHEMA), random_batch(sizes=sizes))
    first, second = (program for program in launches if operations <= program.operations)
    assert first is second


def test_a_block_that_reads_its_row_count_is_not_recorded_with_a_wrong_one():
    def block(ops, x):
        return x + x if x.shape[0] == 3 else ops.relu(x)

    ops = isthmus.get_backend("pyg", "cpu").ops
    assert ops.fuse(block, -torch.ones(3, 2)).sum() == -12
    assert ops.fuse(block, -torch.ones(4, 2)).sum() == 0


def test_mismatched_shapes_never_reach_a_kernel(launches):
    ops = isthmus.get_backend("pyg", "cpu").ops
    segments = ops.segments(torch.tensor([0, 4]), 5)
    launches.clear()
    with pytest.raises(ValueError, match="expected 5 rows"):
        ops.gather(torch.ones(2, 3), segments)
    with pytest.raises(RuntimeError):
        ops.linear(torch.ones(2, 3), Linear(torch.ones(4, 3)))
    assert not launches


def test_a_large_weight_goes_to_blas(launches):
    x, weight = torch.ones(3, 512), torch.ones(512, LARGEST_WEIGHT // 512 + 1)
    assert_close(isthmus.get_backend("pyg", "cpu").ops.linear(x, Linear(weight)), x @ weight)
    assert not launches


def test_a_buffer_is_reused_only_once_every_view_of_it_is_gone():
    buffers.release_buffers()
    first = buffers.empty((1000, 100), "float32")
    address, view = first.data_ptr(), np.asarray(first[5:].detach())
    del first
    second = buffers.empty((1000, 100), "float32")
    assert second.data_ptr() != address
    del view
    assert buffers.empty((990, 100), "float32").data_ptr() == address
