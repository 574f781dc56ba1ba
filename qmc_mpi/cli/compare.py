"""The `compare` command: one job on mpi and on pmap, with their agreement and their speed."""

import csv
import json
import math
import re
import shlex
import sys
import tempfile
from argparse import Namespace
from contextlib import suppress
from pathlib import Path
from statistics import median
from typing import Any

from qmc_mpi.cli.bench import heading, milliseconds
from qmc_mpi.cli.own_program import program
from qmc_mpi.config.settings import Settings
from qmc_mpi.errors import InputError, QmcError
from qmc_mpi.parallel.local_launch import BACKENDS, LocalLaunch, local_launch
from qmc_mpi.parallel.team import Team
from qmc_mpi.storage.journal import show
from qmc_mpi.workflows.requests import Command, as_a_new_run

# Hartree. Rounding leaves about 1e-12 after these few steps; in a long run it would change a move.
TOLERANCE = 1e-8
_AGREEMENT_STEPS = 10
_SPEED_FIELDS = ("seconds_per_step", "walker_steps_per_second", "peak_memory_mb", "total_memory_mb")


def compare(team: Team, command: Command, arguments: Namespace) -> None:
    launch, settings = team.on_leader(lambda: _checked(command, arguments))
    given = [arguments.subject, *arguments.overrides]
    found = {"shards": arguments.shards} | _agreement(launch, given, settings)
    found |= _speed(launch, [*given, f"--steps={arguments.steps}"], arguments.pairs)
    show((json.dumps(found, indent=2) if arguments.json else _describe(found)) + "\n")
    if not found["agree"]:
        raise QmcError(
            f"mpi and pmap differ by over {TOLERANCE:g} Ha. Run 'qmc-mpi doctor' under the launcher. "
            "If it passes, check that the energies are sane: a diverging run magnifies rounding."
        )


def _checked(command: Command, arguments: Namespace) -> tuple[LocalLaunch, Settings]:
    try:
        launcher = shlex.split(arguments.launcher or "")
    except ValueError as error:
        raise InputError(f"--launcher cannot be read ({error}). Write it as a shell command.") from None
    settings = as_a_new_run(command).settings
    if settings.sampler.walkers < arguments.shards:
        raise InputError(f"sampler.walkers is {settings.sampler.walkers}, fewer than --shards. Raise it.")
    if settings.run.debug:
        raise InputError("compare cannot use run.debug, since pmap needs jit. Leave it out.")
    return local_launch(arguments.shards, program(command.own), launcher), settings


def _overruled(given: list[str], own: list[str]) -> list[str]:
    """Without the user's values of the keys that `own` sets, which would be warned of as repeats."""
    keys = {word.partition("=")[0] for word in own}
    return [given[0], *(word for word in given[1:] if word.partition("=")[0] not in keys), *own]


def _agreement(launch: LocalLaunch, given: list[str], settings: Settings) -> dict[str, Any]:
    short = [
        # Stated, since the next settings would otherwise choose FermiNet.
        f"recipe={settings.recipe}",
        f"ansatz.name={settings.ansatz.name}",
        f"sampler.burn_in={min(settings.sampler.burn_in, _AGREEMENT_STEPS)}",
        f"pretrain.steps={min(settings.pretrain.steps, _AGREEMENT_STEPS)}",
        f"train.steps={_AGREEMENT_STEPS}",
        "evaluate={steps: 0, target_error: null, walkers: null, checkpoint: null}",
        "run={precision: float64, budget: null, walltime: null}",
    ]
    energies = {}
    with tempfile.TemporaryDirectory(prefix="qmc-mpi-compare-") as folder:
        for backend in BACKENDS:
            _say(f"{backend}: {_AGREEMENT_STEPS} training steps in float64")
            directory = Path(folder, backend)
            launch.output(backend, ["run", *_overruled(given, short), f"--output={directory}"])
            if not (directory / "result.json").exists():
                raise InputError(
                    f"{backend} left no result in {folder}. --launcher must start its command, on this "
                    "machine or on one that shares TMPDIR."
                )
            if (shards := json.loads((directory / "result.json").read_text())["shards"]) != launch.shards:
                raise InputError(
                    f"{backend} ran on {shards} shard(s), not {launch.shards}. Check --launcher."
                )
            with (directory / "train.csv").open() as table:
                energies[backend] = [float(row["energy"]) for row in csv.DictReader(table)]
    gaps = [abs(ours - theirs) for ours, theirs in zip(*energies.values(), strict=True)]
    largest = max(gaps) if all(map(math.isfinite, gaps)) else None
    return {
        "agree": largest is not None and largest <= TOLERANCE,
        "energy_difference": largest,
        "tolerance": TOLERANCE,
        "agreement_steps": len(gaps),
    }


def _speed(launch: LocalLaunch, given: list[str], pairs: int) -> dict[str, Any]:
    runs: dict[str, list[dict[str, Any]]] = {backend: [] for backend in BACKENDS}
    for pair in range(pairs):
        # Neither always goes first, in case the machine is warming up.
        for backend in BACKENDS[:: -1 if pair % 2 else 1]:
            _say(f"{backend}: timing, pair {pair + 1} of {pairs}")
            shown = launch.output(
                backend, ["bench", *_overruled(given, ["sampler.burn_in=2"]), "--no-phases", "--json"]
            )
            runs[backend].append(_document_in(shown))
    times = ([run["seconds_per_step"] for run in runs[backend]] for backend in BACKENDS)
    ratios = [ours / theirs for ours, theirs in zip(*times, strict=True)]
    first = runs["mpi"][0]
    warnings = [text for each in runs.values() for run in each for text in run["warnings"]]
    cores = {(rank["host"], core) for rank in first["placement"] for core in rank["core_ids"]}
    if len(cores) < launch.shards:
        warnings.append(f"{launch.shards} shards share {len(cores)} core(s), so the times say little.")
    described = ("formula", "ansatz", "parameters", "optimizer", "walkers", "precision", "device")
    return {
        **{name: first[name] for name in described},
        **{
            backend: {name: median(run[name] for run in each) for name in _SPEED_FIELDS}
            for backend, each in runs.items()
        },
        "time_ratio": median(ratios),
        "time_ratios": ratios,
        "warnings": list(dict.fromkeys(warnings)),
    }


def _document_in(shown: str) -> dict[str, Any]:
    """A launcher may print notices of its own, and put the rank before each line."""
    if start := re.search(r'^(.*)\{\n\1  "', shown, re.MULTILINE):
        lines = (line.removeprefix(start[1]) for line in shown[start.start() :].splitlines())
        with suppress(ValueError):
            return json.JSONDecoder().raw_decode("\n".join(lines))[0]
    raise InputError("the timings did not come back. --launcher must pass its ranks' output on unchanged.")


def _say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def _describe(found: dict[str, Any]) -> str:
    gap, ratios = found["energy_difference"], found["time_ratios"]
    outcome = "are not all finite" if gap is None else f"differ by {gap:.1e} Ha at most"
    sides = [found[backend] for backend in BACKENDS]
    rows = {
        "": BACKENDS,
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
        f"They {'agree' if found['agree'] else 'DISAGREE'}: over {found['agreement_steps']} training steps "
        f"in float64, the energies {outcome}.",
        *(f"WARNING: {text}" for text in found["warnings"]),
    ]
    return "\n".join(lines)
