"""Triton kernels for attention and aggregation. Importing this file doesn't import Triton.

`kernels` holds them, `launches` balances and sequences them, and `ops` gives each operation its gradient.
"""

import os
from collections.abc import Callable

from isthmus.errors import IsthmusError

SWITCH = "ISTHMUS_GPU"


def switched_on() -> bool:
    value = os.environ.get(SWITCH) or "portable"
    if value not in ("portable", "fused"):
        raise IsthmusError(f"{SWITCH} must be portable or fused, not {value!r}")
    return value == "fused"


def interpreted() -> bool:
    return os.environ.get("TRITON_INTERPRET") == "1"


def serves(device: str) -> bool:
    """Whether the fused kernels for `device` are these. Triton's interpreter makes them a CPU's too."""
    return device.startswith(("cuda", "gpu")) or (interpreted() and switched_on())


def why_unavailable(start: Callable[[], str | None] = lambda: None) -> str | None:
    """Why the kernels can't run, or None. `start` loads what a backend launches with, or gives a reason."""
    if not switched_on():
        return f"the Triton kernels have never run on a real GPU; {SWITCH}=fused tries them"
    try:
        from isthmus_kernels.gpu import kernels  # noqa: F401

        return start()
    except ImportError as error:
        return f"the gpu extra is missing or broken: {error}"
