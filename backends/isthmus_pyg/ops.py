"""The portable path: PyTorch's operations and PyG's scatter, on any device and in any precision."""

from collections.abc import Sequence
from importlib.util import find_spec

import numpy as np
import torch
from torch import Tensor

from isthmus.ops import Linear, Ops, Segments


class TorchOps(Ops):
    """Where torch-scatter is installed, segments are sorted once and summed by its `segment_csr`."""

    def __init__(self, torch_scatter: bool = True) -> None:
        self.uses_torch_scatter = torch_scatter and find_spec("torch_scatter") is not None

    def constant(self, value: np.ndarray, like: Tensor) -> Tensor:
        return torch.tensor(value, dtype=like.dtype, device=like.device)

    def cast(self, x: Tensor, like: Tensor) -> Tensor:
        return x.to(like.dtype)

    def exp(self, x: Tensor) -> Tensor:
        return x.exp()

    def log(self, x: Tensor) -> Tensor:
        return x.log()

    def sqrt(self, x: Tensor) -> Tensor:
        return x.sqrt()

    def where(self, condition: Tensor, chosen: Tensor | float, otherwise: Tensor | float) -> Tensor:
        return torch.where(condition, chosen, otherwise)

    def sum(self, x: Tensor, axis: int) -> Tensor:
        return x.sum(axis)

    def concat(self, arrays: Sequence[Tensor], axis: int) -> Tensor:
        return torch.cat(list(arrays), axis)

    def stop_gradient(self, x: Tensor) -> Tensor:
        return x.detach()

    def owners(self, counts: Tensor, total: int) -> Tensor:
        return torch.repeat_interleave(counts, output_size=total)

    def take(self, x: Tensor, indices: Tensor) -> Tensor:
        return x.index_select(0, indices.long())

    def segments(self, ids: Tensor, size: int) -> Segments:
        ids = super().segments(ids, size).ids.long()
        if not self.uses_torch_scatter:
            return Segments(ids, size)
        ordered, order = ids.sort(stable=True)
        offsets = torch.searchsorted(ordered, torch.arange(size + 1, device=ids.device))
        return Segments(ids, size, (offsets, order))

    def segment_sum(self, x: Tensor, segments: Segments) -> Tensor:
        # Imported here because PyG takes seconds to load, and the fused path never needs it.
        if self.uses_torch_scatter and x.numel():
            from torch_scatter import segment_csr

            offsets, order = segments.sort
            return segment_csr(self.take(x, order), offsets.long(), reduce="sum")
        from torch_geometric.utils import scatter

        return scatter(x, segments.ids.long(), dim_size=segments.size, reduce="sum")

    def segment_max(self, x: Tensor, segments: Segments) -> Tensor:
        # PyG's scatter starts from zeros, which then tie with a maximum of zero and take half its gradient.
        spread = (-1,) + (1,) * (x.dim() - 1)
        ids = segments.ids.long()
        start = x.new_zeros((segments.size, *x.shape[1:])).index_fill_(0, ids, -torch.inf)
        return start.scatter_reduce(0, ids.view(spread).expand_as(x), x, "amax")

    def relu(self, x: Tensor) -> Tensor:
        return x.relu()

    def sigmoid(self, x: Tensor) -> Tensor:
        return x.sigmoid()

    def softplus(self, x: Tensor) -> Tensor:
        return torch.nn.functional.softplus(x, threshold=40)  # Above 40 it is `x`, even in float64.

    def log_softmax(self, x: Tensor) -> Tensor:
        return x.log_softmax(1)

    def linear(self, x: Tensor, layer: Linear, residual: Tensor | None = None, relu: bool = False) -> Tensor:
        y = torch.nn.functional.linear(x, layer.weight.T, layer.bias)
        y = y if residual is None else y + residual
        return y.relu() if relu else y

    def _attend_within(self, q: Tensor, k: Tensor, v: Tensor, ids: Tensor) -> Tensor:
        # Graphs within a factor of two in size are padded together, so a large one costs the rest nothing.
        counts = ids.unique_consecutive(return_counts=True)[1]
        starts, levels, y = counts.cumsum(0) - counts, counts.log2().ceil(), torch.zeros_like(v)
        for level in levels.unique():
            sizes = counts[levels == level, None]
            places = torch.arange(int(sizes.max()), device=ids.device)
            real = places < sizes
            rows = starts[levels == level, None] + places * real
            own, keys, values = (self.take(x, rows.flatten()).unflatten(0, rows.shape) for x in (q, k, v))
            scores = torch.einsum("gihd,gjhd->ghij", own, keys).masked_fill(~real[:, None, None], -torch.inf)
            attended = torch.einsum("ghij,gjhd->gihd", scores.softmax(3), values)
            y = y.index_copy(0, rows[real], attended[real].to(y.dtype))
        return y
