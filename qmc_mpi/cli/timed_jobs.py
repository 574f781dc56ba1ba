"""The jobs that `compare` and `bench --ranks` start, and the timings that they hand back."""

import json
import re
import shlex
import sys
from argparse import Namespace
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from qmc_mpi.cli.own_program import program
from qmc_mpi.config.settings import Settings
from qmc_mpi.config.soundness import check_reads_no_run
from qmc_mpi.errors import InputError
from qmc_mpi.parallel.local_launch import RANKS, LocalLaunch, local_launch
from qmc_mpi.workflows.requests import Command

DESCRIBING_FIELDS = ("formula", "ansatz", "parameters", "optimizer", "walkers", "precision", "device")


def check_can_be_timed(asker: str, settings: Settings) -> None:
    check_reads_no_run(asker, settings)
    if settings.run.debug:
        raise InputError(f"{asker} cannot use run.debug, since pmap needs jit. Leave it out.")


def launch_for(
    asker: str, command: Command, arguments: Namespace, counts: Sequence[int], *, has_mpi: bool = True
) -> LocalLaunch:
    """For jobs with each of these shard counts. Without `has_mpi`, all of them are pmap's."""
    try:
        launcher = shlex.split(arguments.launcher or "")
    except ValueError as error:
        raise InputError(f"--launcher cannot be read ({error}). Write it as a shell command.") from None
    if launcher and len(counts) > 1 and not any(RANKS in word for word in launcher):
        raise InputError(f"--launcher needs {RANKS} for each count, as in --launcher 'srun -n {RANKS}'.")
    per_node = min(arguments.ranks_per_node or max(counts), max(counts))
    return local_launch(
        asker, program(command.own), launcher, per_node, needs_mpi=has_mpi or per_node < max(counts)
    )


def input_words(command: Command, settings: Settings) -> list[str]:
    """The input and its overrides. They name the recipe and the network, which another node, or the settings
    that are added to them, would otherwise choose anew."""
    chosen = [f"recipe={settings.recipe}", f"ansatz.name={settings.ansatz.name}"]
    return overruled([command.subject, *command.overrides], chosen)


def overruled(given: Sequence[str], own: Sequence[str]) -> list[str]:
    """Without the user's values of the keys that `own` sets, which would be warned of as repeats."""
    keys = {word.partition("=")[0] for word in own}
    return [given[0], *(word for word in given[1:] if word.partition("=")[0] not in keys), *own]


def timed(launch: LocalLaunch, backend: str, shards: int, given: Sequence[str], steps: int) -> dict[str, Any]:
    """The fields of `bench --json`. `given` are the input and its overrides."""
    words = ["bench", *overruled(given, ["sampler.burn_in=2"]), f"--steps={steps}", "--no-phases", "--json"]
    found = _document_in(launch.output(backend, shards, words))
    check_placed(launch, backend, shards, found)
    return found


def check_placed(launch: LocalLaunch, backend: str, shards: int, found: dict[str, Any]) -> None:
    """`found` is the job's result, or its timings."""
    if found["shards"] != shards:
        raise InputError(f"{backend} ran on {found['shards']} shard(s), not {shards}. Check --launcher.")
    launch.note_hosts(found["placement"])


def say(text: str) -> None:
    """Progress, which stays out of a JSON document."""
    print(text, file=sys.stderr, flush=True)


def _document_in(shown: str) -> dict[str, Any]:
    """A launcher may print notices of its own, and put the rank before each line."""
    if start := re.search(r'^(.*)\{\n\1  "', shown, re.MULTILINE):
        lines = (line.removeprefix(start[1]) for line in shown[start.start() :].splitlines())
        with suppress(ValueError):
            return json.JSONDecoder().raw_decode("\n".join(lines))[0]
    raise InputError("the timings did not come back. --launcher must pass its ranks' output on unchanged.")
