"""What `shard_map` must know of a kernel: whatever it reads or writes varies over the same mesh axes."""

from collections.abc import Sequence

import jax

from isthmus.graph import Array


def varying_like(arrays: Sequence[Array], given: Sequence[Array]) -> list[Array]:
    """Outside `shard_map` it changes nothing. Inside, a replicated array's gradient is then summed."""

    def axes(x: Array) -> frozenset[str]:
        return jax.typeof(x).manual_axis_type.varying

    every = frozenset[str]().union(*map(axes, given))
    if not every:
        return list(arrays)
    return [jax.lax.pcast(x, tuple(sorted(every - axes(x))), to="varying") for x in arrays]
