"""What both backends' operations share when a batch is spread over several workers."""

from abc import abstractmethod
from typing import Any

from isthmus.graph import Array
from isthmus.ops import NORM_EPSILON, NORM_MOMENTUM, Norm, Ops, Statistics


class WorkerOps(Ops):
    """Mixed in ahead of one worker's `Ops`, whichever path that takes.

    The job's loss is the sum of the workers' losses, so the gradient of a sum over workers is the sum of
    the workers' gradients.
    """

    @abstractmethod
    def sum_over_workers(self, x: Array) -> Array: ...

    @abstractmethod
    def in_own_row(self, x: Array) -> Array:
        """`[workers, *x.shape]`: `x` in this worker's row, and zeros in the others."""

    def origin(self, x: Array) -> Array:
        """A point near `x` to measure from. It has no gradient, and the same bits wherever it is used."""
        return self.stop_gradient(x)

    def execute(self, request: Any, arrays: list[Array]) -> Any:
        """The BatchNorm kernel sees one worker's rows, so a block with one runs operation by operation."""
        program = request.program([False] * len(arrays))
        if program is None or "batch_norm" in program.operations:
            return None
        return super().execute(request, arrays)  # type: ignore[misc]

    def batch_norm(self, x: Array, norm: Norm, mask: Array, training: bool) -> tuple[Array, Statistics]:
        """One collective each way, where the definition takes six in all.

        Each worker sums about its own mean, and those sums are then moved to the common one.
        """
        if not training:
            return super().batch_norm(x, norm, mask, training)
        real, width = mask[:, None], x.shape[1]

        def average(total: Array, count: Array) -> Array:
            return total / self.where(count > 0, count, 1.0)

        own_count = self.sum(self.cast(real, x), 0)
        own_mean = self.origin(average(self.sum(self.where(real, x, 0.0), 0), own_count))
        centred = self.where(real, x - own_mean, 0.0)
        own = self.concat([own_mean, self.sum(centred, 0), self.sum(centred * centred, 0), own_count], 0)
        table = self.sum_over_workers(self.in_own_row(own))

        means, counts = self.stop_gradient(table[:, :width]), self.stop_gradient(table[:, -1:])
        sums, squares = table[:, width : 2 * width], table[:, 2 * width : -1]
        count = self.sum(counts, 0)
        rough = self.origin(average(self.sum(counts * means, 0), count))
        offsets = means - rough
        moved = sums + counts * offsets
        rest = average(self.sum(moved, 0), count)
        variance = average(self.sum(squares + offsets * (sums + moved), 0), count) - rest * rest
        variance = self.where(variance < 0, 0.0, variance)

        unbiased = average(variance * count, count - 1)
        running = Statistics._make(
            self.stop_gradient(self.where(count > 1, old + NORM_MOMENTUM * (new - old), old))
            for old, new in zip(norm.running, (rough + rest, unbiased), strict=True)
        )
        scale = norm.scale / self.sqrt(variance + NORM_EPSILON)
        shift = norm.shift + (own_mean - rough - rest) * scale
        return self.where(real, centred * scale + shift, 0.0), running
