"""Check that a backend computes what the spec says, on its fused and its portable path."""

import json
from argparse import ArgumentParser, Namespace
from functools import partial


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("backend", metavar="BACKEND", help="a name that `isthmus backends` lists")
    parser.add_argument("--device", help="such as cpu or cuda:0 (default: the backend's best)")
    parser.add_argument(
        "--only",
        action="append",
        default=[],
        metavar="CHECK",
        help="run only these checks, such as segment_max, gradients or linear/values; may be repeated",
    )
    parser.add_argument("--json", action="store_true", help="print JSON instead of a table")


def run(arguments: Namespace) -> int:
    from tqdm import tqdm

    from isthmus.conformance import conform

    progress = partial(tqdm, unit="check", leave=False, disable=None)
    report = conform(arguments.backend, arguments.device, only=arguments.only, progress=progress)
    if arguments.json:
        print(json.dumps(report.to_json(), indent=2))
    else:
        failures = (f"{result.explain()}\n  rerun: {result.rerun()}" for result in report.failures)
        print(report, *failures, sep="\n\n")
    return 1 if report.failures else 0
