"""The doubts about a run's input, as comments in its settings file, whose resolved values hide them."""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from qmc_mpi.config.identity import ADJUSTABLE, DMC
from qmc_mpi.errors import InputError
from qmc_mpi.storage.atomic import write_text
from qmc_mpi.text_files import read_text

_MARK = "# Doubt about the input: "


def recorded_doubts(config: Path) -> list[str]:
    """Empty if there is no such file."""
    found = []
    with suppress(InputError):
        for quoted in re.findall(rf'^{_MARK}(".*")\s*$', read_text(config), re.MULTILINE):
            with suppress(ValueError):
                found.append(json.loads(quoted))
    return found


def record_doubts(config: Path, warnings: Iterable[str]) -> None:
    """Adds the lasting ones that it lacks."""
    known = recorded_doubts(config)
    new = [text for text in lasting(warnings) if text not in known]
    if new:
        write_text(config, read_text(config).rstrip("\n") + "\n" + as_comments(dict.fromkeys(new)))


def lasting(warnings: Iterable[str]) -> list[str]:
    """Without those about a setting that a later command may change."""
    return [text for text in warnings if text.partition(" ")[0] not in ADJUSTABLE | DMC]


def as_comments(doubts: Iterable[str]) -> str:
    # As JSON, so that no character of a file's name or comment can end the line.
    return "".join(f"{_MARK}{json.dumps(text)}\n" for text in doubts)
