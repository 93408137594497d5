"""Write a run's predictions for a data set, with a row for each record."""

from argparse import ArgumentParser, Namespace

from isthmus.cli import options


def configure(parser: ArgumentParser) -> None:
    options.add_run(parser)
    options.add_data(parser)
    parser.add_argument("--out", metavar="FILE.csv", required=True, help="the file to write")
    options.add_backend(parser)


def run(arguments: Namespace) -> int:
    import numpy as np

    from isthmus.training import load_run

    predictions = load_run(arguments.run).predict(arguments.data, arguments.backend, out=arguments.out)
    failed = np.isnan(predictions).any(1).sum()
    note = f"; {failed:,} have no prediction, and say why" if failed else ""
    print(f"Wrote {len(predictions):,} rows to {arguments.out}{note}")
    return 0
