"""Conformance and benchmarks for both backends on a GPU, from the source tree, into one results file.

It installs nothing and needs no network. `--device cpu` is a small rehearsal, in Triton's interpreter.
"""

import json
import os
import signal
import subprocess
import sys
import time
import tomllib
import zipfile
from argparse import ArgumentParser
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from importlib.metadata import distributions
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
BACKENDS = ("pyg", "jax")

CONFORMANCE_ENDS, BENCHMARKS_END = 210, 465
"""Seconds from the start. Whatever is still running then is stopped, and reported as unfinished."""

BENCHMARKS = (("attention", "256"), ("train", "256"), ("sparse-attention", "power-law-8x10"))
CONTENDERS = ("isthmus-pyg", "isthmus-jax", "isthmus-*-portable", "pyg", "jraph")

REHEARSAL_SLOWNESS = 4
REHEARSAL_CHECKS = ("segment_sum", "edges-edited-in-place")
REHEARSAL_BENCHMARKS = (("attention", "4"), ("train", "4"))
REHEARSAL_OPTIONS = ("--batch-size", "4", "--graphs", "16", "--set", "layers=1", "--turn-ms", "10")


def stage_site(site: Path, wheels: Path) -> None:
    """Fill `site` with Isthmus's entry points, and with each wheel whose package this Python lacks."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    metadata = site / f"isthmus-{project['version']}.dist-info"
    metadata.mkdir(parents=True)
    (metadata / "METADATA").write_text(
        f"Metadata-Version: 2.1\nName: isthmus\nVersion: {project['version']}\n"
    )
    lines = [
        line
        for group, entries in project["entry-points"].items()
        for line in (f"[{group}]", *(f"{name} = {target}" for name, target in entries.items()))
    ]
    (metadata / "entry_points.txt").write_text("\n".join(lines))
    for wheel in sorted(wheels.glob("*.whl")):
        if not list(distributions(name=wheel.name.partition("-")[0], path=[*sys.path, str(site)])):
            with zipfile.ZipFile(wheel) as archive:
                archive.extractall(site)


class Session:
    def __init__(self, device: str, scratch: Path) -> None:
        self.device, self.rehearsal, self._scratch = device, device == "cpu", scratch
        self._start = time.monotonic()
        self.faults: list[str] = []
        folders = [*(ROOT / name for name in ("core", "backends", "benchmarks", "tests")), scratch / "site"]
        inherited = {key: value for key, value in os.environ.items() if not key.startswith("ISTHMUS_")}
        self._environment = inherited | {
            "PYTHONPATH": os.pathsep.join([*map(str, folders), *filter(None, [os.getenv("PYTHONPATH")])]),
            "ISTHMUS_GPU": "fused",
            "ISTHMUS_CACHE": str(scratch / "cache"),  # With no data, the benchmarks generate their graphs.
            "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
            "TRITON_INTERPRET": str(int(self.rehearsal)),
        }

    def seconds(self) -> float:
        return time.monotonic() - self._start

    def _python(self, label: str, deadline: float, *arguments: object, **environment: str) -> str:
        """The command's output, as far as it got."""
        left = deadline * (REHEARSAL_SLOWNESS if self.rehearsal else 1) - self.seconds()
        with TemporaryFile("w+") as output, TemporaryFile("w+", errors="replace") as log:
            process = subprocess.Popen(
                [sys.executable, *map(str, arguments)],
                stdout=output,
                stderr=log,
                env=self._environment | environment,
                cwd=self._scratch,
                process_group=0,
            )
            try:
                if status := process.wait(max(left, 0)):
                    log.seek(0)
                    self.faults.append(f"{label} ended with status {status}\n{log.read()[-3000:]}".strip())
            except subprocess.TimeoutExpired:
                self.faults.append(f"{label} was unfinished at its deadline")
            finally:
                with suppress(ProcessLookupError):  # With the benchmark's contenders, which are its children.
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()
            output.seek(0)
            return output.read()

    def backends(self) -> list[dict[str, Any]]:
        listing = self._python(
            "isthmus backends", CONFORMANCE_ENDS, "-m", "isthmus.cli", "backends", "--json"
        )
        return [each for each in json.loads(listing or "{}").get("backends", []) if each["name"] in BACKENDS]

    def paths(self, backends: list[dict[str, Any]]) -> list[tuple[str, str]]:
        """Each backend that has the device, with each path that it can take there."""
        paths = []
        for backend in backends:
            name, devices = backend["name"], {each["device"]: each for each in backend.get("devices", [])}
            if not (found := devices.get(self.device)):
                self.faults.append(backend.get("error") or f"{name} finds only {', '.join(devices)}")
                continue
            paths += [(name, path) for path in dict.fromkeys((found["path"], "portable"))]
            if why := found["why_portable"]:
                print(f"{name} has only its portable path: {why}")
                if name == "pyg":  # JAX can do without the kernels, but then nothing would have run them.
                    self.faults.append(f"the Triton kernels didn't run: {why}")
        return paths

    def conformance(self, paths: list[tuple[str, str]]) -> dict[str, Any]:
        # Most of the time goes in compiling, so the checks are shared among processes. JAX compiles most.
        cores, tool = len(os.sched_getaffinity(0)), ROOT / "tools" / "conform_share.py"
        weights = {path: 3 if path[0] == "jax" else 1 for path in paths}
        only = REHEARSAL_CHECKS if self.rehearsal else ()

        def share(name: str, path: str, index: int, count: int) -> list[dict[str, Any]]:
            label, arguments = f"conformance of {name} ({path})", (name, self.device, path, index, count)
            output = self._python(label, CONFORMANCE_ENDS, tool, *arguments, *only, OMP_NUM_THREADS="1")
            return [json.loads(line) for line in output.splitlines() if line[:1] + line[-1:] == "{}"]

        def scenarios() -> list[str]:
            names = ["bfloat16", "bad_indices", *([] if self.rehearsal else ["replay"])]
            script = ROOT / "tests" / "gpu" / "scenarios.py"
            return self._python("the scenarios", CONFORMANCE_ENDS, script, self.device, *names).splitlines()

        shares = [
            (*path, index, count)
            for path, weight in weights.items()
            for count in [max(min(cores, 16) * weight // sum(weights.values()), 1)]
            for index in range(count)
        ]
        with ThreadPoolExecutor(len(shares) + 1) as pool:
            passed = pool.submit(scenarios) if ("pyg", "fused") in paths else None
            results = [each for found in pool.map(share, *zip(*shares, strict=True)) for each in found]
        self.faults += [
            f"{each['check']} failed on {each['backend']} ({each['path']}): {each['detail']}"
            for each in results
            if each["status"] == "failed"
        ]
        counts = Counter(f"{each['backend']} {each['path']} {each['status']}" for each in results)
        return {"counts": dict(counts), "scenarios": passed.result() if passed else [], "results": results}

    def benchmark(self, workload: str, size: str) -> dict[str, Any]:
        folder, label = self._scratch / workload, f"the {workload} benchmark"
        contenders = CONTENDERS if self.rehearsal else (*CONTENDERS, "pyg-compiled")
        options = ["--size", size, "--device", self.device, "--out", str(folder)]
        options += [word for name in contenders for word in ("--contender", name)]
        options += REHEARSAL_OPTIONS if self.rehearsal else ()
        command = "-m", "isthmus.cli", "bench", workload, *options
        output = self._python(label, BENCHMARKS_END, *command, TRITON_INTERPRET="0")
        print(output.partition("The report is")[0], flush=True)  # That folder is temporary.
        return json.loads(file.read_text()) if (file := folder / "results.json").exists() else {}


def main() -> int:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda:0", help="cuda:N, or cpu; default: cuda:0")
    parser.add_argument("--wheels", type=Path, default=ROOT / "wheels", help="from `make gpu-wheels`")
    parser.add_argument("--out", type=Path, default=Path("gpu-check.json"), help="the results file")
    arguments = parser.parse_args()
    if not os.access(arguments.out.parent, os.W_OK) or arguments.out.is_dir():
        parser.error(f"can't write {arguments.out}")
    with TemporaryDirectory() as scratch:
        stage_site(Path(scratch, "site"), arguments.wheels)
        session = Session({"cuda": "cuda:0"}.get(arguments.device, arguments.device), Path(scratch))
        if not (paths := session.paths(backends := session.backends())):
            reasons = "; ".join(session.faults)
            sys.exit(
                f"gpu-check: there is no GPU {session.device}: {reasons}. DEVICE=cpu rehearses without one."
            )
        results: dict[str, Any] = {"device": session.device, "backends": backends, "benchmarks": []}
        try:
            results["conformance"] = session.conformance(paths)
            print(*(f"{what}: {n}" for what, n in results["conformance"]["counts"].items()), sep="\n")
            for case in REHEARSAL_BENCHMARKS if session.rehearsal else BENCHMARKS:
                results["benchmarks"].append(session.benchmark(*case))
        except KeyboardInterrupt:
            session.faults.append("interrupted")
        summary = {
            "passed": not session.faults,
            "faults": session.faults,
            "seconds": round(session.seconds()),
        }
        arguments.out.write_text(json.dumps(summary | results, indent=1))
    verdict = "failed" if session.faults else "passed"
    print(*session.faults, f"gpu-check {verdict} in {summary['seconds']} s; see {arguments.out}", sep="\n")
    return int(bool(session.faults))


if __name__ == "__main__":
    sys.exit(main())
