"""Write a run's predictions for a data set, with a row for each record."""

from argparse import ArgumentParser, Namespace

from isthmus.cli import options


def configure(parser: ArgumentParser) -> None:
    options.add_run(parser)
    options.add_data(parser)
    parser.add_argument("--out", metavar="FILE.csv", required=True, help="the file to write")
    parser.add_argument("--overwrite", action="store_true", help="replace that file whatever it holds")
    parser.add_argument(
        "--shard", metavar="I/N", help="do only part I, from 0, of N; `cat` joins the parts' files in order"
    )
    options.add_backend(parser)


def run(arguments: Namespace) -> int:
    return write(arguments, embed=False)


def write(arguments: Namespace, embed: bool) -> int:
    import numpy as np

    from isthmus.registry import get_backend
    from isthmus.training import load_run

    how = {"out": arguments.out, "embed": embed, "shard": arguments.shard, "overwrite": arguments.overwrite}
    trained, rows, failed = load_run(arguments.run), 0, 0
    backend = get_backend(arguments.backend, arguments.device)
    for chunk in trained.stream(arguments.data, backend, progress=True, **how, **options.reading(arguments)):
        rows, failed = rows + chunk.shape[1], failed + np.isnan(chunk[0, :, 0]).sum()
    note = f"; {failed:,} have no {'embedding' if embed else 'prediction'}, and say why" if failed else ""
    print(f"Wrote {rows:,} rows to {arguments.out}{note}")
    if trained.options.log and trained.targets.task == "regression" and not embed:
        print(f"The predictions are on the scale that the run learned, that of --log {trained.options.log}.")
    return 0
