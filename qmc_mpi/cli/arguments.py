"""The command line's grammar."""

import argparse
import io
from collections.abc import Sequence
from contextlib import redirect_stdout, suppress
from typing import Any, NoReturn

from qmc_mpi.config.foreign import foreign_key_hint
from qmc_mpi.errors import InputError
from qmc_mpi.version import __version__

_INPUT = "a YAML settings file, a geometry (XYZ, coord, PDB, SDF, ...), or a preset such as He, H2 or LiH"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See '{self.prog} --help'.")


def parse_arguments(argv: Sequence[str]) -> argparse.Namespace | str:
    """The arguments, or the answer to --help or --version. Prints nothing, since every rank calls it."""
    parser = _parser()
    try:
        with redirect_stdout(io.StringIO()) as answer:
            # argparse leaves over any override that follows an option.
            arguments, rest = parser.parse_known_args(argv)
    except SystemExit:
        return answer.getvalue()
    if options := [word for word in rest if word.startswith("-")]:
        if hint := foreign_key_hint(options[0].partition("=")[0]):
            raise InputError(f"there is no option {options[0].partition('=')[0]}. {hint}")
        parser.error(f"unknown option {options[0]}; a setting is written KEY=VALUE, as in train.steps=50")
    arguments.overrides = [*arguments.overrides, *rest]
    if arguments.command == "bench" and not arguments.ranks:
        for name in filter(vars(arguments).get, ("weak", "output", "launcher", "ranks_per_node")):
            parser.error(
                f"--{name.replace('_', '-')} belongs to a sweep; add the counts, as in --ranks 1,2,4"
            )
    return arguments


def _count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number")
    return int(text)


def _positive_count(text: str) -> int:
    if _count(text) == 0:
        raise argparse.ArgumentTypeError("it must be 1 or more")
    return int(text)


def _counts(text: str) -> list[int]:
    return sorted({_positive_count(word.strip()) for word in text.split(",")})


def _positive_number(text: str) -> float:
    with suppress(ValueError):
        if 0 < float(text) < 1e9:
            return float(text)
    raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds above 0")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="qmc-mpi",
        description="Ground-state energies of molecules by neural-network quantum Monte Carlo. "
        "The same line runs alone or under mpirun.",
    )
    parser.add_argument("--version", action="version", version=f"qmc-mpi {__version__}")
    parser.set_defaults(subject="", output=None)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(
        name: str, summary: str, subject: str = "", about_subject: str = ""
    ) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=summary, description=summary)
        if subject:
            added.add_argument("subject", metavar=subject, help=about_subject)
        added.add_argument(
            "overrides", nargs="*", default=[], metavar="KEY=VALUE", help="a setting, such as run.device=cpu"
        )
        return added

    run = command("run", "pretrain, train and evaluate; carry on if DIR holds this same run", "INPUT", _INPUT)
    command(
        "resume", "carry on, or extend, from what DIR holds", "DIR", "a run, a scan, a relaxation or a tree"
    )
    command("evaluate", "measure a trained run again, with its parameters frozen", "DIR", "a run directory")
    command("dmc", "diffusion Monte Carlo on a trained run's wavefunction", "DIR", "a run directory")
    scan = command(
        "scan", "a run for every frame of a geometry, or for each length of a bond", "INPUT", _INPUT
    )
    relax = command("relax", "find the geometry of lowest energy, with error bars", "INPUT", _INPUT)
    campaign = command(
        "campaign",
        "a run for every input and every combination of the varied settings",
        "INPUT",
        f"{_INPUT}; more may follow",
    )
    status = command(
        "status",
        "which runs are waiting, running, stopped, failed or finished",
        "DIR",
        "a run or a tree of them",
    )
    inspect = command("inspect", "show what would run; compiles nothing and writes nothing", "INPUT", _INPUT)
    doctor = command("doctor", "check this launch: ranks, devices, MPI, an allreduce and a solve")
    batch = command("batch", "print a job script for a scheduler, or hand it in")
    bench = command("bench", "time the training step, or sweep over rank counts", "INPUT", _INPUT)
    compare = command(
        "compare", "start the same job on mpi and on pmap: agreement and speed", "INPUT", _INPUT
    )
    for writer in (run, batch):
        writer.add_argument(
            "-o", "--output", metavar="DIR", help="the run directory (default: runs/NAME, after INPUT)"
        )
    scan.add_argument("-o", "--output", metavar="DIR", help="the scan's directory (default: runs/NAME-scan)")
    relax.add_argument("-o", "--output", metavar="DIR", help="its directory (default: runs/NAME-relax)")
    campaign.add_argument("-o", "--output", metavar="DIR", help="the folder of the runs' directories")
    campaign.add_argument("--only", metavar="N", help="plan all runs, and carry out the Nth, from 1")
    for varier in (campaign, batch):
        varier.add_argument(
            "--vary",
            action="append",
            default=[],
            metavar="KEY=A,B",
            help="a campaign's values of a setting, as in run.seed=0..2",
        )
    inspect.add_argument(
        "--ranks", type=_positive_count, default=1, metavar="N", help="of the job (default: 1)"
    )
    for printer in (status, inspect, doctor, bench, compare):
        printer.add_argument("--json", action="store_true", help="print one JSON document")
    _add_batch_options(batch)
    _add_report(commands)
    _add_timing_options(bench, compare, batch)
    return parser


def _add_report(commands: Any) -> None:
    summary = "tables, plots and an HTML page of runs, finished or not"
    add = commands.add_parser("report", help=summary, description=summary).add_argument
    add("subject", metavar="DIR", help="a run directory, or a folder of them")
    add("overrides", nargs="*", default=[], metavar="DIR", help="more runs, to overlay and compare")
    add("-o", "--output", metavar="FOLDER", help="default: DIR/report, or ./report for several DIRs")
    add("--sum", action="append", default=[], metavar="TEXT", help="of energies, as in 'N2 - 2 N'")
    add(
        "--format",
        action="append",
        default=[],
        type=str.lower,
        choices=("svg", "pdf"),
        help="write the plots so too, beside PNG",
    )


def _add_timing_options(
    bench: argparse.ArgumentParser, compare: argparse.ArgumentParser, batch: argparse.ArgumentParser
) -> None:
    count: dict[str, Any] = {"type": _positive_count, "metavar": "N"}
    for timer in (bench, compare):
        add = timer.add_argument
        add("--steps", **count, default=20, help="how many to time (default: 20)")
        add("--launcher", metavar="COMMAND", help="starts the ranks (default: mpirun -n {ranks})")
        add("--ranks-per-node", **count, help="of the jobs that it starts (default: all on one node)")
    for sweeper in (bench, batch):
        add = sweeper.add_argument
        add("--ranks", type=_counts, metavar="N,N", help="bench each of these counts, on mpi and on pmap")
        add("--weak", action="store_true", help="give each of those ranks sampler.walkers walkers")
    bench.add_argument("-o", "--output", metavar="FOLDER", help="for a sweep (default: NAME-scaling)")
    bench.add_argument("--no-phases", action="store_true", help="do not compile and time the step's parts")
    compare.add_argument("--shards", **count, default=2, help="ranks for mpi, devices for pmap (default: 2)")
    compare.add_argument("--pairs", **count, default=5, help="timed launches of each, in turns (default: 5)")
    batch.add_argument("--steps", **count, help="as for bench and compare")
    batch.add_argument("--pairs", **count, help="as for compare")
    batch.add_argument("--json", action="store_true", help="as for bench, compare and doctor")


def _add_batch_options(batch: argparse.ArgumentParser) -> None:
    batch.usage = "%(prog)s [run|resume|evaluate|dmc|scan|relax|campaign|doctor|bench|compare] INPUT "
    batch.usage += "--scheduler NAME [options] [KEY=VALUE ...]"
    batch.epilog = "The job is 'run INPUT', unless another subcommand comes first: 'batch evaluate DIR ...'."
    add = batch.add_argument
    add("--scheduler", required=True, type=str.lower, choices=("slurm", "pbs", "lsf"))
    add("--nodes", type=_positive_count, default=1, metavar="N", help="default: 1")
    add("--gpus-per-node", type=_count, default=0, metavar="N", help="default: none")
    add(
        "--ranks-per-node",
        type=_positive_count,
        metavar="N",
        help="default: one a GPU, or one for pmap or CPUs",
    )
    add("--cores", type=_positive_count, default=1, metavar="N", help="of each rank (default: 1)")
    add(
        "--memory",
        metavar="SIZE",
        help="of each node, as in 64G; 'site' asks for none (default: an estimate)",
    )
    add("--time", metavar="DURATION", help="as in 90m, 12h or 12:00:00")
    add(
        "--step-seconds",
        type=_positive_number,
        metavar="S",
        help="a measured step's time, to see if the job fits --time",
    )
    add("--account")
    add("--partition", "--queue")
    add("--name", help="of the job and its log (default: after INPUT)")
    add(
        "--directive",
        action="append",
        default=[],
        metavar="TEXT",
        help="one more, as in --directive=--qos=long",
    )
    add(
        "--setup",
        action="append",
        default=[],
        metavar="LINE",
        help="shell code to run first, as in 'module load cuda'",
    )
    add("--launcher", choices=("srun", "mpirun"), help="default: srun for Slurm, else mpirun")
    add("--bind-gpus", action="store_true", help="have srun bind one card to each task")
    add(
        "--max-restarts",
        type=_count,
        metavar="N",
        help="how often a Slurm job may requeue itself (default: 20)",
    )
    add("--submit", action="store_true", help="hand the script in, instead of printing it")
