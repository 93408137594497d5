"""The built-in models, one to a file."""

from isthmus.models.gated_gcn import GatedGCN
from isthmus.models.gatv2 import GATv2
from isthmus.models.gcn import GCN
from isthmus.models.gin import GIN
from isthmus.models.gps import GPS
from isthmus.models.graph_network import GraphNetwork
from isthmus.models.graph_transformer import GraphTransformer
from isthmus.models.sage import GraphSAGE

__all__ = ["GCN", "GIN", "GPS", "GATv2", "GatedGCN", "GraphNetwork", "GraphSAGE", "GraphTransformer"]
