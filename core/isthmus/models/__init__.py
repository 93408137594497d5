"""The built-in models, one to a file."""

from isthmus.models.graph_network import GraphNetwork
from isthmus.models.graph_transformer import GraphTransformer

__all__ = ["GraphNetwork", "GraphTransformer"]
