"""Write a graph model once, and train it in PyTorch Geometric or JAX."""

import argparse
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

from isthmus.errors import IsthmusError

_COMMANDS = ("backends", "train", "evaluate", "predict", "embed", "conform")
_BUILT_IN = {name: f"isthmus.cli.{name}" for name in _COMMANDS}


class _UsageError(IsthmusError):
    pass


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise _UsageError(f"{message} (see `{self.prog} --help`)")


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command. Whatever the user can fix ends in one message and a non-zero status."""
    argv = sys.argv[1:] if argv is None else argv
    try:
        arguments = _parser(argv[0] if argv else None).parse_args(argv)
        return arguments.command_module.run(arguments)
    except (IsthmusError, OSError) as error:
        _tell(f"error: {error}", error)
        return 2 if isinstance(error, _UsageError) else 1
    except KeyboardInterrupt as error:
        _tell("interrupted", error)
        return 130


def _tell(message: str, error: BaseException) -> None:
    print(f"isthmus: {message}", *getattr(error, "__notes__", ()), sep="; ", file=sys.stderr)


def _parser(chosen: str | None) -> argparse.ArgumentParser:
    """A command is a module with a docstring, `configure(parser)` and `run(arguments)`."""
    parser = _Parser(prog="isthmus", description=__doc__)
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    modules = {chosen: _BUILT_IN[chosen]} if chosen in _BUILT_IN else _all_commands()
    for name, module_name in modules.items():
        options = _Parser(add_help=False)
        try:
            module = import_module(module_name)
            if name == chosen:
                module.configure(options)
        except (Exception, SystemExit) as error:  # A broken plugin must harm no other command.
            if name == chosen:
                raise IsthmusError(f"the {name} command failed to load: {error!r}") from error
            commands.add_parser(name, help="Unavailable; run it to see why.")
        else:
            summary = (module.__doc__ or "").partition("\n")[0]
            command = commands.add_parser(name, help=summary, description=module.__doc__, parents=[options])
            command.set_defaults(command_module=module)
    return parser


def _all_commands() -> dict[str, str]:
    from importlib.metadata import entry_points

    plugins = entry_points(group="isthmus.commands")
    return _BUILT_IN | {entry.name: entry.module for entry in plugins if entry.name not in _BUILT_IN}
