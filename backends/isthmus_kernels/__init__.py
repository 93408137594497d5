"""Fused kernels that both backends call.

`fused` turns a call of an operation, or of a whole block of them, into a `program`: `recorder` notes
the kernels of its forward and backward passes, and `plan` orders them for `cpu.runner`.
"""

import os
from collections.abc import Callable


def why_unavailable(device: str, start: Callable[[], str | None]) -> str | None:
    """Why no kernel can run on this device, or None. `start` loads a backend's runner, or gives a reason."""
    if not device.startswith("cpu"):
        return f"there are no fused kernels for {device}"
    if os.name != "posix":
        return "the fused kernels need Linux or macOS"
    try:
        import numba

        return "NUMBA_DISABLE_JIT is set" if numba.config.DISABLE_JIT else start()
    except (ImportError, OSError, RuntimeError) as error:  # The last is Numba's when it has nowhere to cache.
        return f"Numba can't load the kernels: {error}"
