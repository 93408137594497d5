"""The suite can fail: it catches each of these realistic faults, for the right reason."""

import dataclasses
import json
import re
import shlex

import numpy as np
import pytest
import torch
from torch_geometric.utils import scatter

from isthmus import ops as spec
from isthmus import registry
from isthmus.cli import main
from isthmus.conformance import conform
from isthmus.ops import Edges, Ops, Statistics
from isthmus.reference import ReferenceBackend, ReferenceOps
from isthmus_pyg.backend import PygBackend
from isthmus_pyg.ops import TorchOps
from isthmus_pyg.trainer import TorchTrainer

FAULTS = []


def plant(operation, check, evidence, base=ReferenceOps):
    """Registers a replacement for `operation`, which `check` must catch with `evidence` in its message."""

    def register(fault):
        backend = backend_with(type("Faulty", (base,), {operation: fault}))
        FAULTS.append(pytest.param(backend, check, evidence, id=fault.__name__))
        return fault

    return register


def backend_with(ops_class):
    class Faulty(ReferenceBackend if issubclass(ops_class, ReferenceOps) else PygBackend):
        def __init__(self, device=None, fused=True):
            super().__init__("cpu", fused=False)
            self.ops = ops_class()

    return Faulty


@plant("edges", "sparse_attention/values", "directed")
def senders_and_receivers_swapped(self, senders, receivers, sources, targets):
    return Edges(self.segments(receivers, sources), self.segments(senders, targets))


@plant("sparse_attention", "sparse_attention/values", "directed")
def missing_scale(self, q, k, v, edges, bias=None):
    return Ops.sparse_attention(self, q * q.shape[2] ** 0.5, k, v, edges, bias)


@plant("sparse_attention", "sparse_attention/values", "a bias on each edge")
def edge_bias_ignored(self, q, k, v, edges, bias=None):
    return Ops.sparse_attention(self, q, k, v, edges)


@plant("sparse_attention", "model/graph-transformer/values", "outputs")
def heads_interleaved(self, q, k, v, edges, bias=None):
    q, k, v = (x.reshape(len(x), x.shape[2], x.shape[1]).transpose(0, 2, 1) for x in (q, k, v))
    return Ops.sparse_attention(self, q, k, v, edges).transpose(0, 2, 1).reshape(q.shape)


@plant("segment_softmax", "sparse_attention/values", "near ±1e4")
def softmax_overflows(self, x, segments):
    return np.exp(x) / self.gather(self.segment_sum(np.exp(x), segments), segments)


@plant("segment_max", "segment_max/values", "is -inf, but should be 0")
def empty_maximum_is_minus_infinity(self, x, segments):
    peak = np.full((segments.size, *x.shape[1:]), -np.inf)
    np.maximum.at(peak, segments.ids, x)
    return peak


@plant("segment_max", "segment_max/values", "is 0, but should be -")
def maximum_starts_from_zero(self, x, segments):
    return np.maximum(ReferenceOps.segment_max(self, x, segments), 0)


@plant("segment_mean", "segment_mean/values", "is nan, but should be 0")
def empty_mean_divides_by_zero(self, x, segments):
    return (self.segment_sum(x, segments).T / self.segment_count(segments, x)).T


@plant("segment_count", "segment_mean/values", "a hub")
def degree_overflows_16_bits(self, segments, like):
    return np.bincount(segments.ids, minlength=segments.size).astype(np.uint16).astype(like.dtype)


@plant("segment_sum", "segment_sum/values", "many rows")
def last_rows_of_a_large_input_dropped(self, x, segments):
    rows = len(x) // 64 * 64 or len(x)
    return ReferenceOps.segment_sum(self, x[:rows], segments._replace(ids=segments.ids[:rows]))


@plant("segment_sum", "segment_sum/values", "other bits", TorchOps)
def sum_in_a_racy_order(self, x, segments):
    order = vars(self).setdefault("rng", np.random.default_rng(0)).permutation(len(x))
    return TorchOps.segment_sum(self, x[order], self.segments(segments.ids[order], segments.size))


@plant("relu", "relu/values", "NaN in x")
def relu_hides_nan(self, x):
    return np.where(x > 0, x, 0)


@plant("relu", "relu/values", "changed its input", TorchOps)
def relu_in_place(self, x):
    return x.relu_()


@plant("linear", "linear/values", "result")
def half_precision_product(self, x, layer, residual=None, relu=False):
    return Ops.linear(self, x.astype(np.float16).astype(x.dtype), layer, residual, relu)


@plant("segment_count", "segment_count/values", "wrong dtype")
def integer_count(self, segments, like):
    return np.bincount(segments.ids, minlength=segments.size)


@plant("checked", "gather/values", "raised no error")
def negative_index_wraps(self, indices, limit, what):
    return Ops.checked(self, indices % limit if indices.min(initial=0) < 0 else indices, limit, what)


@plant("embed", "embed/values", "3 in categories")
def category_spills_into_the_next_table(self, categories, embedding):
    table, vocabulary = embedding
    rows = self.checked(categories + np.cumsum([0, *vocabulary[:-1]]), len(table), "category")
    return table[rows].sum(1)


@plant("segments", "edges-edited-in-place", "the second result")
def stale_sort(self, ids, size):
    return vars(self).setdefault("sorts", {}).setdefault(id(ids), Ops.segments(self, ids.copy(), size))


@plant("sparse_attention", "edges-edited-in-place", "the first result")
def output_buffer_reused(self, q, k, v, edges, bias=None):
    buffer = vars(self).setdefault("buffer", np.empty(q.shape))
    buffer[:] = Ops.sparse_attention(self, q, k, v, edges, bias)
    return buffer


@plant("batch_norm", "model/graph-transformer/invariance", "padded")
@plant("batch_norm", "batch_norm/values", "masked rows")
def padding_leaks_into_batch_norm(self, x, norm, mask, training):
    y, running = Ops.batch_norm(self, x, norm, mask | True, training)
    return y * mask[:, None], running


@plant("batch_norm", "batch_norm/values", "NaN in the masked rows")
def mask_applied_by_multiplying(self, x, norm, mask, training):
    y, running = Ops.batch_norm(self, x, norm, mask, training)
    mean = (x * mask[:, None]).sum(0) / mask.sum()
    return y, running._replace(mean=0.9 * norm.running.mean + 0.1 * mean)


@plant("batch_norm", "batch_norm/values", "variance")
def biased_running_variance(self, x, norm, mask, training):
    y, running = Ops.batch_norm(self, x, norm, mask, training)
    return y, Statistics(running.mean, 0.9 * norm.running.variance + 0.1 * x[mask].var(0))


@plant("batch_norm", "batch_norm/values", "mean 1e4")
def variance_from_raw_moments_in_float32(self, x, norm, mask, training):
    y, running = Ops.batch_norm(self, x, norm, mask, training)
    if training and mask.sum() > 1:
        real = x[mask].astype(np.float32)
        variance = (real * real).mean(0) - real.mean(0) ** 2
        y[mask] = (real - real.mean(0)) / np.sqrt(variance + 1e-5) * norm.scale + norm.shift
    return y, running


@plant("fuse", "fuse/dense/values", "a constant off")
def block_cached_without_its_constants(self, block, *arguments):
    first = vars(self).setdefault("blocks", {}).setdefault(block, arguments)
    return block(
        self, *(old if isinstance(old, bool) else new for old, new in zip(first, arguments, strict=True))
    )


@plant("segment_max", "segment_max/gradients", "exactly 0", TorchOps)
def pyg_scatter_halves_the_gradient_at_zero(self, x, segments):
    return scatter(x, segments.ids, dim_size=segments.size, reduce="max")


@plant("relu", "relu/gradients", "exact zeros", TorchOps)
def relu_has_a_gradient_at_zero(self, x):
    return torch.where(x < 0, 0, x)


@plant("segment_softmax", "model/graph-transformer/training", "the gradient of", TorchOps)
@plant("segment_softmax", "model/graph-transformer/gradients", "the gradient of", TorchOps)
@plant("segment_softmax", "sparse_attention/gradients", "the gradient of", TorchOps)
def softmax_gradient_ignores_the_denominator(self, x, segments):
    return Ops.segment_softmax(self, x.detach(), segments) * (x - x.detach()).exp()


@plant("linear", "linear/gradients", "the gradient of bias", TorchOps)
def bias_gradient_off_by_a_thousandth(self, x, layer, residual=None, relu=False):
    bias = layer.bias + 1e-3 * (layer.bias - layer.bias.detach())
    return Ops.linear(self, x, layer._replace(bias=bias), residual, relu)


@plant("stop_gradient", "stop_gradient/gradients", "the gradient of", TorchOps)
def gradient_not_stopped(self, x):
    return x


@plant("segment_mean", "segment_mean/gradients", "is nan", TorchOps)
def nan_gradient_behind_a_where(self, x, segments):
    count = self.segment_count(segments, x)[:, None]
    return Ops.segment_mean(self, x, segments) + torch.where(count < 0, x.sum() / count, 0)


def only_failure(backend, check):
    [failure] = conform(backend, only=[check]).failures
    return failure.explain()


@pytest.mark.parametrize(("backend", "check", "evidence"), FAULTS)
def test_a_fault_in_an_operation_is_caught(backend, check, evidence):
    assert evidence in only_failure(backend, check)


class DefaultDecay(TorchTrainer):
    def __init__(self, backend, objective, weights, trainable, optimizer, state):
        optimizer = dataclasses.replace(optimizer, weight_decay=optimizer.weight_decay or 1e-2)
        super().__init__(backend, objective, weights, trainable, optimizer, state)


class ResumesAtStepZero(TorchTrainer):
    def __init__(self, backend, objective, weights, trainable, optimizer, state):
        super().__init__(backend, objective, weights, trainable, optimizer, state and state._replace(step=0))
        self._steps = state.step if state else 0


class RateOneStepLate(TorchTrainer):
    def step(self, inputs, rate):
        late, self.rate = getattr(self, "rate", rate), rate
        return super().step(inputs, late)


class SharesItsWeights(TorchTrainer):
    def weights(self):
        return {name: weight.detach().numpy() for name, weight in self._weights.items()}


class ForgetsStatistics(TorchTrainer):
    def __init__(self, backend, objective, *rest):
        super().__init__(backend, lambda *arguments: (objective(*arguments)[0], {}), *rest)


@pytest.mark.parametrize(
    ("trainer_class", "check", "evidence"),
    [
        (DefaultDecay, "optimizer/adam", "after step 0"),
        (ResumesAtStepZero, "optimizer/adamw", "from step 4"),
        (RateOneStepLate, "optimizer/adam", "after step 3"),
        (SharesItsWeights, "optimizer/adam", "after step 0"),
        (ForgetsStatistics, "model/graph-transformer/training", "norm.mean"),
    ],
)
def test_a_fault_in_a_trainer_is_caught(trainer_class, check, evidence):
    class Faulty(backend_with(TorchOps)):
        def trainer(self, objective, weights, trainable, optimizer, state=None):
            return trainer_class(self, objective, weights, trainable, optimizer, state)

    assert evidence in only_failure(Faulty, check)


def test_compiling_every_step_is_caught():
    class Retraces(backend_with(TorchOps)):
        static_shapes = True

    assert "compiled the step 14 times" in only_failure(Retraces, "trainer/batch-sizes")


@pytest.mark.parametrize(
    ("home", "name", "fault", "check"),
    [
        (spec, "NORM_MOMENTUM", 0.01, "batch_norm/values"),
        (spec, "NORM_EPSILON", 1e-3, "batch_norm/values"),
        (ReferenceOps, "edges", senders_and_receivers_swapped, "spmm/values"),
        (ReferenceOps, "segment_max", empty_maximum_is_minus_infinity, "segment_min/values"),
    ],
)
def test_a_fault_in_the_reference_itself_is_caught(home, name, fault, check, monkeypatch):
    monkeypatch.setattr(home, name, fault)
    assert "by its definition" in only_failure("reference", check)


def test_a_fault_on_the_fused_path_alone_is_caught_there():
    class TwoPaths(ReferenceBackend):
        def __init__(self, device, fused):
            super().__init__(device, fused)
            self.used = frozenset()
            if fused:
                self.ops = ReferenceOps()
                self.ops.relu = self.relu_kernel

        def why_not_fused(self):
            return None

        def fused_operations(self):
            return self.used

        def relu_kernel(self, x):
            self.used = frozenset({"relu"})
            return np.abs(x)

    results = conform(TwoPaths, only=["exp/values", "relu/values"]).results
    assert [(result.path, result.status) for result in results] == [
        ("fallback", "passed"),
        ("portable", "passed"),
        ("fused", "failed"),
        ("portable", "passed"),
    ]


def test_a_failure_shows_its_input_and_a_command_that_repeats_it(monkeypatch, capsys):
    faulty = backend_with(type("Faulty", (ReferenceOps,), {"segment_max": empty_maximum_is_minus_infinity}))
    monkeypatch.setattr(registry, "backend_class", lambda name: faulty)
    assert main(["conform", "reference", "--only", "segment_max", "--only", "exp"]) == 1
    report = capsys.readouterr().out
    failure = report[report.index("segment_max/values failed") :]
    assert "1 passed, 1 failed, 2 unsupported" in report
    assert "ids = [3, 1, 3, 3, 1, 2, 3]" in failure

    _, *command = shlex.split(re.search("rerun: (.*)", failure)[1])
    assert main(command) == 1
    assert capsys.readouterr().out.endswith(failure)
    assert main([*command, "--json"]) == 1
    [result] = json.loads(capsys.readouterr().out, parse_constant=pytest.fail)["results"]
    assert (result["status"], result["error"]) == ("failed", None)
