"""Failures that are reported as a short message, with no traceback."""

from collections.abc import Iterable, Mapping
from difflib import get_close_matches


class QmcError(Exception):
    """A failure whose message names its cause and remedy."""

    exit_status = 1
    # True once every rank is known to raise this error, so that none is left waiting for another.
    on_every_rank = False


class InputError(QmcError):
    """Bad input or set-up."""

    exit_status = 2


class WriteFailed(InputError):
    """The disk is full or read-only, or has gone."""


class Diverged(QmcError):
    """The calculation stopped giving sensible numbers. Raised from reduced values only."""

    on_every_rank = True


class Parted(Diverged):
    """The shards' copies of the state were far apart. A sound one is kept, so the job can go on later."""


class Stopped(QmcError):
    """All ranks stopped early, as asked, and the newest checkpoint holds their work."""

    exit_status = 75  # EX_TEMPFAIL: try again
    on_every_rank = True


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence, with a leading space, that names the closest choice; empty if none is close."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    matches = get_close_matches(word.lower(), by_lower_case, n=1)
    return f" Did you mean '{by_lower_case[matches[0]]}'?" if matches else ""


def refuse_any(feature: str, obstacles: Mapping[str, object]) -> None:
    """Names the first obstacle whose value is true."""
    for name in filter(obstacles.get, obstacles):
        raise InputError(f"{feature} does not work with {name}. Leave that out.")
