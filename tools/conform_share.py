"""One share of the conformance checks on one path: `conform_share.py BACKEND DEVICE PATH I N [CHECK]...`.

Each result is printed as a line of JSON, so that those before a crash or a deadline are kept.
"""

import json
import os
import sys

from isthmus.conformance import Report
from isthmus.conformance.suite import run_once, select
from isthmus.registry import get_backend


def main(name: str, device: str, path: str, share: str, shares: str, *only: str) -> None:
    # Conformance wants the same bits twice, and on a GPU both frameworks' scatters add with atomics.
    if path == "portable" and name == "pyg":
        import torch

        os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
        torch.use_deterministic_algorithms(True)
    elif path == "portable":
        os.environ["XLA_FLAGS"] = f"{os.environ.get('XLA_FLAGS', '')} --xla_gpu_deterministic_ops=true"
    for check in select(only)[int(share) :: int(shares)]:
        result = run_once(check, get_backend(name, device, fused=path == "fused"))
        print(json.dumps(*Report([result]).to_json()["results"]), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
