"""The drop-in layers, called exactly as PyG's are."""

import isthmus_pyg.nn
from isthmus_bench.baselines.pyg_layers import build, called
from isthmus_bench.job import Job, Task
from isthmus_pyg.paths import get_ops


def layer(job: Job) -> Task:
    ops = get_ops(job.device)

    def ran() -> str:
        return f"fused: {', '.join(sorted(ops.fused))}" if ops.fused else "no fused kernel was called"

    return called(job, build(job, isthmus_pyg.nn), ran)
