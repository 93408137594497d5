"""Run by `make test-torch-scatter`."""

import pytest

import isthmus
from isthmus.models import GraphTransformer
from random_graphs import SCHEMA, assert_close, random_batch

torch_scatter = pytest.importorskip("torch_scatter")


def test_the_portable_path_calls_it(monkeypatch):
    calls, real = [], torch_scatter.segment_csr
    monkeypatch.setattr(torch_scatter, "segment_csr", lambda *a, **k: calls.append(a) or real(*a, **k))
    model = GraphTransformer(layers=1)
    found, wanted = (
        backend.compile(lambda ops, w, batch: model.apply(ops, SCHEMA, w, batch)[0])(
            model.init(SCHEMA), random_batch()
        )
        for backend in (isthmus.get_backend("pyg", "cpu", fused=False), isthmus.get_backend("reference"))
    )
    assert len(calls) == 3  # The softmax's total, the messages and the readout.
    assert_close(found, wanted)
