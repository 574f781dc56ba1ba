"""Catches ranks that would run different jobs or different code."""

import hashlib
from contextlib import suppress
from pathlib import Path
from typing import Any

from qmc_mpi import version
from qmc_mpi.config.settings import Settings
from qmc_mpi.errors import InputError
from qmc_mpi.parallel.team import Team
from qmc_mpi.workflows.requests import REQUESTS, Command

# Each process may have its own.
_PERSONAL = ("run.process_id", "run.coordinator", "run.connect_timeout")


def check_ranks_agree(team: Team, command: Command | None) -> None:
    """Every process must call this, with the command that it read itself, or None if it could not."""
    if team.size > 1:
        _check(team, _facts(command))


def check_settings_agree(team: Team, settings: Settings, directory: Path) -> None:
    """The same for a script. Every process must call this."""
    if team.size > 1:
        _check(team, _facts(None) | {"settings": _shared(settings) | {"the directory": str(directory)}})


def _check(team: Team, own: dict[str, dict[str, Any]]) -> None:
    reference = team.broadcast(own)
    team.everywhere(lambda: _compare(reference, own, team.rank))


def _shared(settings: Settings) -> dict[str, Any]:
    return {key: value for key, value in settings.flat().items() if key not in _PERSONAL}


def _facts(command: Command | None) -> dict[str, dict[str, Any]]:
    versions = version.installed_versions()
    versions.pop("pyscf", None)  # only the leader uses it
    versions["python"] = versions["python"].rpartition(".")[0]
    # Two checkouts can have one release number.
    sources = sorted(Path(version.__file__).parent.rglob("*.py"))
    versions["qmc_mpi's source"] = hashlib.sha256(b"".join(map(Path.read_bytes, sources))).hexdigest()[:12]
    facts: dict[str, dict[str, Any]] = {
        "versions": versions,
        "command": {"the command": command.name if command else "not understood"},
    }
    if command and command.name in (*REQUESTS, "campaign"):
        shared = [word for word in command.overrides if not word.startswith(_PERSONAL)]
        facts["overrides"] = {"the list of overrides": " ".join(shared)}
    if command and command.name in REQUESTS:
        # Only the leader has to see the input: others may be on hosts that lack it.
        with suppress(InputError):
            facts["settings"] = _shared(REQUESTS[command.name](command)[0].settings)
    return facts


def _compare(leader: dict[str, dict[str, Any]], own: dict[str, dict[str, Any]], rank: int) -> None:
    how_set = "settings" if "settings" in leader and "settings" in own else "overrides"
    remedies = {
        "versions": "Use one installation on every node.",
        "command": "Give every rank the same command line.",
        how_set: "Give every rank the same settings, and check that every node sees the same input file.",
    }
    for group, remedy in remedies.items():
        there, here = leader.get(group, {}), own.get(group, {})
        for key in there:
            if key in here and there[key] != here[key]:
                raise InputError(
                    f"the ranks read different {'versions' if group == 'versions' else 'settings'}: {key} is "
                    f"{there[key]!s:.80} on rank 0, but {here[key]!s:.80} on rank {rank}. {remedy}"
                )
