"""List the backends: their versions, devices and kernels, or what each one lacks."""

import json
import sys
from argparse import ArgumentParser, Namespace
from typing import Any

from isthmus.cli import options
from isthmus.errors import IsthmusError


def configure(parser: ArgumentParser) -> None:
    options.add_json(parser)


def run(arguments: Namespace) -> int:
    from isthmus import registry

    backends = [_inspect(name) for name in registry.backend_names()]
    clashes = registry.name_clashes(registry.BACKENDS) + registry.name_clashes(registry.MODELS)
    if arguments.json:
        print(json.dumps({"backends": backends, "name_clashes": clashes}, indent=2))
    else:
        print(*map(_as_text, backends), sep="\n")
        for clash in clashes:
            print(f"warning: {clash}", file=sys.stderr)
    return 0


def _inspect(name: str) -> dict[str, Any]:
    from isthmus.registry import backend_class
    from isthmus.training.provenance import versions_of

    try:
        found = backend_class(name)
        devices = [
            {"device": backend.device, "path": backend.path, "why_portable": backend.why_portable}
            for backend in map(found, found.devices())
        ]
        return {"name": name, "available": True, "versions": versions_of(found.packages), "devices": devices}
    except (Exception, SystemExit) as error:  # A plugin can fail in any way, and must hide no other.
        reason = str(error) if isinstance(error, IsthmusError) else f"it failed to start: {error!r}"
        return {"name": name, "available": False, "error": reason}


def _as_text(backend: dict[str, Any]) -> str:
    if not backend["available"]:
        return f"{backend['name']:<11} unavailable: {backend['error']}"
    versions = ", ".join(f"{package} {version}" for package, version in backend["versions"].items())
    lines = [f"{backend['name']:<11} {versions}"]
    for device in backend["devices"]:
        kernels = f"portable path ({why})" if (why := device["why_portable"]) else "fused kernels"
        lines.append(f"{'':<11} {device['device']}: {kernels}")
    return "\n".join(lines)
