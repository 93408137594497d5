"""Changes a few of an `Ops`'s methods, whichever backend and path it belongs to."""

from functools import lru_cache
from typing import Any

from isthmus.ops import Ops


def mixed_in(mixin: type, ops: Ops) -> Any:
    """`ops` with `mixin`'s methods ahead of its own. The two share their attributes, `fused` among them."""
    mixed: Any = object.__new__(_subclass(mixin, type(ops)))
    mixed.__dict__ = ops.__dict__
    return mixed


@lru_cache(64)
def _subclass(mixin: type, base: type) -> type:
    return type(mixin.__name__, (mixin, base), {})


class TrustingOps(Ops):
    """For batches that core has validated. A GPU would have to stop and wait for each index check."""

    def checked(self, indices: Any, limit: int, what: str) -> Any:
        return indices
