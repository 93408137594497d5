"""Fused kernels that both backends call.

`fused` turns a call of an operation, or of a whole block of them, into a `program`: `recorder` notes
the kernels of its forward and backward passes, and `plan` orders them for `cpu.runner`.
"""

import os


def why_unavailable(device: str) -> str | None:
    """Why no kernel can run on this device, or None if they can. It is safe to ask without Numba."""
    if not device.startswith("cpu"):
        return f"there are no fused kernels for {device}"
    if os.name != "posix":
        return "the fused kernels need Linux or macOS"
    try:
        import numba
    except ImportError as error:
        return f"Numba failed to import: {error}"
    return "NUMBA_DISABLE_JIT is set" if numba.config.DISABLE_JIT else None
