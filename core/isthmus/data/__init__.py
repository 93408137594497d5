"""Data sets: reading, caching, encoding and batching them."""

from isthmus.data.dataset import Dataset, Targets
from isthmus.data.loading import Chunk, load_dataset, stream_dataset
from isthmus.data.options import ReadOptions
from isthmus.data.store import GraphStore

__all__ = ["Chunk", "Dataset", "GraphStore", "ReadOptions", "Targets", "load_dataset", "stream_dataset"]
