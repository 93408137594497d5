"""PyG's layers on the fused kernels, with the same arguments, `state_dict` and results."""

from isthmus_pyg.nn.gatv2 import GATv2Conv
from isthmus_pyg.nn.gcn import GCNConv
from isthmus_pyg.nn.gine import GINEConv
from isthmus_pyg.nn.sage import SAGEConv
from isthmus_pyg.nn.transformer import TransformerConv

__all__ = ["GATv2Conv", "GCNConv", "GINEConv", "SAGEConv", "TransformerConv"]
