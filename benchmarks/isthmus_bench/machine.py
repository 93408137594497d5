"""The hardware and versions that results were measured with."""

import os
import platform
import re
import subprocess
from datetime import UTC, datetime
from importlib.metadata import distributions
from pathlib import Path
from shutil import which
from typing import Any

from isthmus_bench.runner import Method

_PACKAGES = (
    *("isthmus", "numpy", "scipy", "numba", "torch", "torch-geometric", "torch-scatter", "triton"),
    *("jax", "jraph", "dm-haiku", "optax", "ogb", "rdkit"),
)


def describe(method: Method) -> dict[str, Any]:
    installed = {each.name.lower().replace("_", "-"): each.version for each in distributions() if each.name}
    versions = {name: installed[name] for name in _PACKAGES if name in installed}
    usable = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1)
    return {
        "processor": _processor(),
        "cores": len(usable),
        "system": f"{platform.system()} {platform.machine()}",
        "device": "cpu" if method.device == "cpu" else f"{method.device} ({_gpus()})",
        "rounds": method.rounds,
        "turn_seconds": method.seconds,
        "date": datetime.now(UTC).date().isoformat(),
        "versions": {"Python": platform.python_version()} | versions,
        "environment": {
            key: value for key, value in os.environ.items() if re.match(r"OMP_|.*_THREADS$|ISTHMUS_GPU$", key)
        },
    }


def _processor() -> str:
    listing = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", listing.read_text()) if listing.exists() else None
    return named[1] if named else platform.processor() or platform.machine()


def _gpus() -> str:
    if not which("nvidia-smi"):
        return "unknown GPU"
    query = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]
    return ", ".join(subprocess.run(query, capture_output=True, text=True).stdout.splitlines())
