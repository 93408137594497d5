"""Data sets: reading, caching, encoding and batching them."""

from isthmus.data.dataset import Dataset, Targets
from isthmus.data.loading import load_dataset
from isthmus.data.store import GraphStore

__all__ = ["Dataset", "GraphStore", "Targets", "load_dataset"]
