import numpy as np
import pytest
import torch

import isthmus
from isthmus.ops import Linear
from isthmus.precision import in_bfloat16
from random_graphs import random_batch


@pytest.mark.parametrize("name", ["pyg", "jax"])
def test_linear_maps_multiply_as_autocast_does(name):
    rng = np.random.default_rng(0)
    x, weight, bias = (rng.standard_normal(shape, np.float32) for shape in ((5, 64), (64, 3), 3))

    def objective(ops, weights, x):
        y = ops.fuse(lambda ops, *given: ops.linear(*given), x, Linear(**weights))
        return ops.sum(y.reshape((-1,)), 0), {"y": y}

    backend = isthmus.get_backend(name, "cpu")
    call = backend.gradient(in_bfloat16(objective, backend))
    _, results, gradients = backend.get(call({"weight": weight, "bias": bias}, x))
    with torch.autocast("cpu", torch.bfloat16):
        product = (torch.tensor(x) @ torch.tensor(weight)).float().numpy()
    np.testing.assert_allclose(results["y"] - bias, product, rtol=2**-7, atol=1e-5)
    assert np.abs(results["y"] - (x @ weight + bias)).max() > 1e-3
    assert {each.dtype for each in (results["y"], *gradients.values())} == {np.dtype(np.float32)}


def test_a_run_in_bfloat16_stays_near_float32_and_keeps_float32_weights():
    graphs = [random_batch(seed, sizes=[3 + seed % 9]) for seed in range(40)]
    options = {"labels": np.arange(40) % 2, "epochs": 2, "backend": "pyg", "progress": False}
    runs = [isthmus.fit(graphs, settings={"precision": each}, **options) for each in ("bfloat16", "float32")]
    half, full = ([epoch["loss"] for epoch in run.metrics["epochs"]] for run in runs)
    assert half != full
    np.testing.assert_allclose(half, full, rtol=0.03)
    weights = np.concatenate([each.ravel() for each in runs[0].members[0].weights.values()])
    assert weights.dtype == np.float32
    assert (weights.view(np.uint32) & 0xFFFF).astype(bool).mean() > 0.9
