"""Attention and aggregation in PyG, torch-scatter and DGL. Each imports only its own library."""

from typing import Any

import torch
from torch import Tensor


class Pyg:
    name = "PyG scatter"
    heads_last = False  # Whether rows are laid out `[head_size, heads]`.

    def __init__(self) -> None:
        from torch_geometric import utils

        self._library = utils

    def index(self, senders: Tensor, receivers: Tensor, nodes: int) -> Any:
        """Whatever the library builds once a batch."""
        return senders, receivers

    def attend(self, graph: Any, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        senders, receivers = graph
        scores = (q.index_select(0, receivers) * k.index_select(0, senders)).sum(2) * q.shape[2] ** -0.5
        shares = self._library.softmax(scores, receivers, num_nodes=q.shape[0])
        return self._library.scatter(shares[..., None] * v.index_select(0, senders), receivers, 0, q.shape[0])

    def aggregate(self, graph: Any, x: Tensor) -> Tensor:
        senders, receivers = graph
        return self._library.scatter(x.index_select(0, senders), receivers, 0, x.shape[0])


class PygSpmm(Pyg):
    name = "PyG EdgeIndex.matmul"

    def index(self, senders: Tensor, receivers: Tensor, nodes: int) -> Any:
        from torch_geometric import EdgeIndex

        edges = EdgeIndex(torch.stack([receivers, senders]), sparse_size=(nodes, nodes))
        return edges.sort_by("row").values.fill_cache_()

    def aggregate(self, graph: Any, x: Tensor) -> Tensor:
        return graph.matmul(x)


class TorchScatter(Pyg):
    name = "torch-scatter CSR"

    def __init__(self) -> None:
        import torch_scatter

        self._library = torch_scatter

    def index(self, senders: Tensor, receivers: Tensor, nodes: int) -> Any:
        receivers, order = receivers.sort()
        offsets = torch.searchsorted(receivers, torch.arange(nodes + 1, device=receivers.device))
        return senders[order], offsets

    def attend(self, graph: Any, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        senders, offsets = graph
        gather, reduce = self._library.gather_csr, self._library.segment_csr
        scores = (gather(q, offsets) * k.index_select(0, senders)).sum(2) * q.shape[2] ** -0.5
        shares = (scores - gather(reduce(scores.detach(), offsets, reduce="max"), offsets)).exp()
        shares = shares / gather(reduce(shares, offsets), offsets)
        return reduce(shares[..., None] * v.index_select(0, senders), offsets)

    def aggregate(self, graph: Any, x: Tensor) -> Tensor:
        senders, offsets = graph
        return self._library.segment_csr(x.index_select(0, senders), offsets)


class Dgl(Pyg):
    heads_last = True

    def __init__(self) -> None:
        import dgl
        import dgl.sparse

        self._library, self.name = dgl.sparse, f"DGL {dgl.__version__} sparse on torch {torch.__version__}"

    def index(self, senders: Tensor, receivers: Tensor, nodes: int) -> Any:
        return self._library.from_coo(receivers, senders, shape=(nodes, nodes))

    def attend(self, graph: Any, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        scores = self._library.bsddmm(graph, q * q.shape[1] ** -0.5, k.transpose(0, 1))
        return self._library.bspmm(scores.softmax(), v)

    def aggregate(self, graph: Any, x: Tensor) -> Tensor:
        return graph @ x


KERNELS = {"pyg": Pyg, "pyg-spmm": PygSpmm, "torch-scatter": TorchScatter, "dgl": Dgl}
