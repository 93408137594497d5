"""Write a run's embedding of each graph, with a row for each record."""

from argparse import Namespace

from isthmus.cli.predict import configure, write

__all__ = ["configure", "run"]


def run(arguments: Namespace) -> int:
    return write(arguments, embed=True)
