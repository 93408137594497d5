"""Time each backend beside PyG, Jraph and DGL, on this machine.

With no arguments, a short selection runs. It never uses the network.
"""

import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from contextlib import closing
from pathlib import Path

from isthmus.cli.train import _assignment as assignment


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("workloads", metavar="WORKLOAD", nargs="*", help="such as train or attention")
    parser.add_argument("--list", action="store_true", help="print what would run, and stop")
    parser.add_argument(
        "--out", metavar="DIR", type=Path, help="for the reports; default: a new folder in bench-results/"
    )
    parser.add_argument("--keep", action="store_true", help="keep the other cases' results that are in --out")
    parser.add_argument("--device", metavar="D", default="cpu", help="cpu (the default), cuda or cuda:N")
    parser.add_argument("--dgl-python", metavar="PATH", help="the interpreter of an environment that has DGL")

    group = parser.add_argument_group("what runs")
    group.add_argument("--all", action="store_true", help="every size and contender of the workloads")
    for option, metavar, text in (
        ("--size", "S", "a size that --list --all shows, or a pattern"),
        ("--contender", "C", "a contender, or a pattern such as 'pyg*'"),
        ("--backend", "B", "a backend to time; default: pyg and jax"),
    ):
        group.add_argument(
            option, metavar=metavar, action="append", default=[], help=f"{text}; may be repeated"
        )

    group = parser.add_argument_group("your own data and model")
    group.add_argument("--data", metavar="DATA", help="a path, or the name of a data set that is on disk")
    group.add_argument("--model", metavar="M", help="default: graph-transformer")
    group.add_argument(
        "--set",
        metavar="KEY=VALUE",
        type=assignment,
        action="append",
        default=[],
        help="a setting of the model",
    )
    group.add_argument("--batch-size", metavar="N", type=_count, help="graphs in a batch")
    group.add_argument("--graphs", metavar="N", type=_count, help="graphs in one timed pass, at most")
    group.add_argument(
        "--heads", metavar="HxS", type=_heads, help="the kernels' heads and head size, as 4x32"
    )

    group = parser.add_argument_group("method")
    group.add_argument("--rounds", metavar="N", type=_count, default=3, help="turns for each; default: 3")
    group.add_argument(
        "--turn-ms", metavar="N", type=_count, default=300, help="a turn's length; default: 300"
    )


def _count(text: str) -> int:
    if not re.fullmatch(r"[1-9]\d{0,8}", text):
        raise ArgumentTypeError(f"expected a whole number from 1 to 999999999, not {text!r}")
    return int(text)


def _heads(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"([1-9]\d?)x([1-9]\d{0,2})", text)):
        raise ArgumentTypeError(f"expected up to 99 heads of size up to 999, such as 4x32, not {text!r}")
    return int(match[1]), int(match[2])


def run(arguments: Namespace) -> int:
    """Returns 1 if Isthmus failed, any contender disagreed or all of a case's failed."""
    from tqdm import tqdm

    from isthmus_bench import machine, report, selection
    from isthmus_bench.process import Launcher
    from isthmus_bench.report import tables
    from isthmus_bench.runner import Method, run_case

    cases = selection.select(arguments)
    if arguments.list:
        lines = [
            [case.workload, case.size, " ".join(each.name for each in case.contenders)] for case in cases
        ]
        print(tables.plain(tables.Table(("Workload", "Size", "Contenders"), lines, range(0))))
        return 0

    folder = report.destination(arguments.out)
    method = Method(arguments.device, arguments.rounds, arguments.turn_ms / 1000)
    about, results = machine.describe(method), []
    shown = {each.title: each for each in report.read(folder, about)} if arguments.keep else {}
    print(*tables.facts(about), sep="\n")
    style = "{n}/{total} [{elapsed}] {desc}{postfix}"
    with closing(Launcher()) as launcher, tqdm(cases, bar_format=style, leave=False, disable=None) as bar:
        for case in bar:
            bar.set_description_str(f"{case.workload} {case.size}")
            result = run_case(case, method, launcher, bar.set_postfix_str)
            results.append(result)
            shown[result.title] = result
            report.write(folder, list(shown.values()), about)  # Now, so that Ctrl-C loses only one case.
            bar.write(f"\n{result.title}: {tables.caption(result)}\n{tables.plain(tables.details(result))}")
    if len(results) > 1 and (summary := tables.summary(results)).rows:
        print(f"\n{tables.plain(summary)}")
    print(f"\nThe report is {folder / 'report.html'}")
    return int(not all(result.sound for result in results))
