"""The `compare` command: one job on mpi and on pmap, with their agreement and their speed."""

import csv
import json
import math
import os
import tempfile
from argparse import Namespace
from pathlib import Path
from statistics import median
from typing import Any

from qmc_mpi.cli.bench import heading, milliseconds
from qmc_mpi.cli.timed_jobs import (
    DESCRIBING_FIELDS,
    check_can_be_timed,
    check_placed,
    input_words,
    launch_for,
    overruled,
    say,
    timed,
)
from qmc_mpi.config.settings import Settings
from qmc_mpi.errors import InputError, QmcError
from qmc_mpi.estimators.state_columns import of_all_states
from qmc_mpi.parallel.local_launch import BACKENDS, LocalLaunch
from qmc_mpi.parallel.team import Team
from qmc_mpi.storage.journal import show
from qmc_mpi.workflows.requests import Command, as_a_new_run

# Hartree. Rounding leaves about 1e-12 after these few steps; in a long run it would change a move.
TOLERANCE = 1e-8
_AGREEMENT_STEPS = 10
_SPEED_FIELDS = ("seconds_per_step", "walker_steps_per_second", "peak_memory_mb", "total_memory_mb")


def compare(team: Team, command: Command, arguments: Namespace) -> None:
    launch, settings = team.on_leader(lambda: _checked(command, arguments))
    given = input_words(command, settings)
    # Another node is likelier to share this folder than TMPDIR.
    beside = os.getcwd() if arguments.launcher and os.access(".", os.W_OK) else None
    with tempfile.TemporaryDirectory(prefix="qmc-mpi-compare-", dir=beside) as folder:
        found = {"shards": arguments.shards} | _agreement(launch, arguments.shards, given, settings, folder)
    # At once, since the timings take far longer.
    if arguments.json:
        say(_verdict(found))
    else:
        show(_verdict(found) + "\n")
    found |= _speed(launch, given, arguments)
    show((json.dumps(found, indent=2) if arguments.json else _describe(found)) + "\n")
    if not found["agree"]:
        raise QmcError(
            f"mpi and pmap differ by over {TOLERANCE:g} Ha. Run 'qmc-mpi doctor' under the launcher. "
            "If it passes, check that the energies are sane: a diverging run magnifies rounding."
        )


def _checked(command: Command, arguments: Namespace) -> tuple[LocalLaunch, Settings]:
    settings = as_a_new_run(command).settings
    if settings.sampler.walkers < arguments.shards:
        raise InputError(f"sampler.walkers is {settings.sampler.walkers}, fewer than --shards. Raise it.")
    check_can_be_timed("compare", settings)
    return launch_for("compare", command, arguments, [arguments.shards]), settings


def _agreement(
    launch: LocalLaunch, shards: int, given: list[str], settings: Settings, folder: str
) -> dict[str, Any]:
    short = [
        f"sampler.burn_in={min(settings.sampler.burn_in, _AGREEMENT_STEPS)}",
        f"pretrain.steps={min(settings.pretrain.steps, _AGREEMENT_STEPS)}",
        f"train.steps={_AGREEMENT_STEPS}",
        "evaluate={steps: 0, target_error: null, walkers: null, checkpoint: null}",
        "run={precision: float64, budget: null, walltime: null}",
    ]
    energies = {}
    for backend in BACKENDS:
        say(f"{backend}: {_AGREEMENT_STEPS} training steps in float64")
        directory = Path(folder, backend)
        launch.output(backend, shards, ["run", *overruled(given, short), f"--output={directory}"])
        if not (directory / "result.json").exists():
            raise InputError(
                f"{backend} left no result in {folder}. --launcher must start its command, on machines that "
                "share that folder."
            )
        check_placed(launch, backend, shards, json.loads((directory / "result.json").read_text()))
        with (directory / "train.csv").open() as table:
            energies[backend] = [of_all_states(row, "energy") for row in csv.DictReader(table)]
    steps = [*zip(*energies.values(), strict=True)]
    gaps = [abs(float(ours) - float(theirs)) for step in steps for ours, theirs in zip(*step, strict=True)]
    largest = max(gaps) if all(map(math.isfinite, gaps)) else None
    return {
        "agree": largest is not None and largest <= TOLERANCE,
        "energy_difference": largest,
        "tolerance": TOLERANCE,
        "agreement_steps": len(steps),
    }


def _speed(launch: LocalLaunch, given: list[str], arguments: Namespace) -> dict[str, Any]:
    runs: dict[str, list[dict[str, Any]]] = {backend: [] for backend in BACKENDS}
    ratios = []
    for pair in range(arguments.pairs):
        # Neither always goes first, in case the machine is warming up.
        for backend in BACKENDS[:: -1 if pair % 2 else 1]:
            runs[backend].append(timed(launch, backend, arguments.shards, given, arguments.steps))
        ratios.append(runs["mpi"][-1]["seconds_per_step"] / runs["pmap"][-1]["seconds_per_step"])
        say(f"pair {pair + 1} of {arguments.pairs}: mpi takes {ratios[-1]:.2f} times pmap's time")
    warnings = [text for each in runs.values() for run in each for text in run["warnings"]]
    flags = {backend: each[0]["compiler_flags"] for backend, each in runs.items()}
    if not (has_same_flags := flags["mpi"] == flags["pmap"]):
        apart = " ".join(sorted({*flags["mpi"]} ^ {*flags["pmap"]}))
        warnings.append(f"Only one backend got {apart}, so the times are not comparable.")
    return {
        **{name: runs["mpi"][0][name] for name in DESCRIBING_FIELDS},
        **{
            backend: {name: median(run[name] for run in each) for name in _SPEED_FIELDS}
            | {"processes": each[0]["ranks"], "compiler_flags": flags[backend]}
            for backend, each in runs.items()
        },
        "same_compiler_flags": has_same_flags,
        "time_ratio": median(ratios),
        "time_ratios": ratios,
        "warnings": list(dict.fromkeys(warnings)),
    }


def _verdict(found: dict[str, Any]) -> str:
    gap = found["energy_difference"]
    outcome = "are not all finite" if gap is None else f"differ by {gap:.1e} Ha at most"
    return (
        f"They {'agree' if found['agree'] else 'DISAGREE'}: over {found['agreement_steps']} training steps "
        f"in float64, the energies of mpi and pmap {outcome}."
    )


def _describe(found: dict[str, Any]) -> str:
    ratios, flags = found["time_ratios"], " ".join(found["mpi"]["compiler_flags"]) or "XLA's defaults"
    sides = [found[backend] for backend in BACKENDS]
    rows = {
        "": BACKENDS,
        "Processes": [str(side["processes"]) for side in sides],
        "Step": [milliseconds(side["seconds_per_step"]) for side in sides],
        "Walker-steps a second": [f"{side['walker_steps_per_second']:,.0f}" for side in sides],
        "Peak memory a process": [f"{side['peak_memory_mb']:,.0f} MB" for side in sides],
        "  of all processes": [f"{side['total_memory_mb']:,.0f} MB" for side in sides],
    }
    lines = [
        f"{heading(found)}, on {found['shards']} {found['device']} shard(s)",
        *(f"{name:22}{ours:>12}{theirs:>12}" for name, (ours, theirs) in rows.items()),
        f"mpi takes {found['time_ratio']:.2f} times pmap's time: the median of {len(ratios)} pair(s), "
        f"from {min(ratios):.2f} to {max(ratios):.2f}.",
        *[f"Both got the same compiler flags: {flags}"] * found["same_compiler_flags"],
        *(f"WARNING: {text}" for text in found["warnings"]),
    ]
    return "\n".join(lines)
