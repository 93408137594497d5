"""What a model must know about its data before it can declare parameters."""

from dataclasses import dataclass


@dataclass(frozen=True)
class FeatureSpec:
    """`vocabulary` has the number of categories in each categorical column; `width` counts the real ones."""

    vocabulary: tuple[int, ...] = ()
    width: int = 0

    def __post_init__(self) -> None:
        # Specs are hashed and stored as JSON, so lists and NumPy integers are normalised.
        object.__setattr__(self, "vocabulary", tuple(int(size) for size in self.vocabulary))

    @property
    def dense_width(self) -> int:
        """The number of columns once the categories are one-hot."""
        return self.width + sum(self.vocabulary)


@dataclass(frozen=True)
class Schema:
    """The features of nodes, edges and whole graphs, and the number of outputs for each graph."""

    nodes: FeatureSpec = FeatureSpec()
    edges: FeatureSpec = FeatureSpec()
    globals: FeatureSpec = FeatureSpec()
    outputs: int = 1


@dataclass(frozen=True)
class Encoding:
    """A structural encoding that a model wants in `GraphBatch.encoding`, with `size` columns a node."""

    kind: str
    size: int
