"""What stands in for `Ops` while a block is recorded."""

from itertools import accumulate
from math import prod
from typing import Any

from isthmus.ops import Linear
from isthmus_kernels.cpu import dense
from isthmus_kernels.operations.attention import AttentionOperations
from isthmus_kernels.operations.dense import DenseOperations
from isthmus_kernels.tape import Value, require, require_floats


class Recorder(DenseOperations, AttentionOperations):
    """A block that asks it for an operation that it lacks is unfusable."""

    def fuse(self, block: Any, *arguments: Any) -> Any:
        return block(self, *arguments)

    def split(self, vector: Linear, shapes: tuple[tuple[int, ...], ...]) -> tuple[Value, ...]:
        """Consecutive pieces of a vector of weights. Neither this nor `join` has a gradient."""
        *starts, size = accumulate(map(prod, shapes), initial=0)
        require_floats(vector.weight, size)
        require(all(shapes))
        pieces = tuple(self.new(*shape) for shape in shapes)
        for piece, start in zip(pieces, starts, strict=True):
            self.call(dense.copy, None, vector.weight, piece, start, 0, prod(piece.shape))
        return pieces

    def join(self, pieces: tuple[Linear, ...]) -> Value:
        *starts, size = accumulate((prod(piece.weight.shape) for piece in pieces), initial=0)
        vector = self.new(size)
        for (piece, _), start in zip(pieces, starts, strict=True):
            require_floats(piece)
            self.call(dense.copy, None, piece, vector, 0, start, prod(piece.shape))
        return vector
