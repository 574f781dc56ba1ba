"""The command line's grammar."""

import argparse
from collections.abc import Sequence
from typing import NoReturn

from qmc_mpi.errors import InputError
from qmc_mpi.version import __version__

_INPUT = "a YAML settings file, an XYZ file, or a preset such as He, H2 or LiH"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See '{self.prog} --help'.")


def parse_arguments(argv: Sequence[str]) -> argparse.Namespace | None:
    """None if --help or --version has been answered."""
    parser = _parser()
    try:
        # argparse leaves over any override that follows an option.
        arguments, rest = parser.parse_known_args(argv)
    except SystemExit:
        return None
    if options := [word for word in rest if word.startswith("-")]:
        parser.error(f"unknown option {options[0]}; a setting is written KEY=VALUE, as in train.steps=50")
    arguments.overrides = [*arguments.overrides, *rest]
    return arguments


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="qmc-mpi",
        description="Ground-state energies of molecules by neural-network quantum Monte Carlo. "
        "The same line runs alone or under mpirun.",
    )
    parser.add_argument("--version", action="version", version=f"qmc-mpi {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, subject: str, about_subject: str) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=summary, description=summary)
        added.add_argument(subject.lower(), metavar=subject, help=about_subject)
        added.add_argument(
            "overrides",
            nargs="*",
            default=[],
            metavar="KEY=VALUE",
            help="a setting, such as evaluate.steps=50",
        )
        return added

    run = command("run", "pretrain, train and evaluate; carry on if DIR holds this same run", "INPUT", _INPUT)
    run.add_argument(
        "-o", "--output", metavar="DIR", help="the run directory (default: runs/NAME, after INPUT)"
    )
    command("evaluate", "measure a trained run again, with its parameters frozen", "DIR", "a run directory")
    inspect = command("inspect", "show what would run; compiles nothing and writes nothing", "INPUT", _INPUT)
    inspect.add_argument("--json", action="store_true", help="print one JSON document")
    return parser
