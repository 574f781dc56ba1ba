"""What a job asks of the scheduler, checked so that nothing in it can break out of a directive."""

import math
import re
from dataclasses import dataclass

from qmc_mpi.config.fields import duration_seconds
from qmc_mpi.errors import InputError

_MEGABYTES = {"m": 1, "g": 2**10, "t": 2**20}


@dataclass(frozen=True, kw_only=True)
class Resources:
    name: str
    nodes: int
    ranks_per_node: int
    gpus_per_node: int
    cores_per_rank: int
    bind_gpus: bool = False  # the scheduler, not qmc-mpi, gives each rank its card
    memory: str | None = None  # of a node
    time: str | None = None
    account: str | None = None
    partition: str | None = None
    directives: tuple[str, ...] = ()
    tasks: int | None = None  # of a job array, numbered from 1

    def __post_init__(self) -> None:
        # Directives are not shell, and each scheduler quotes them in its own way: plain names need none.
        for option in ("name", "account", "partition"):
            value = getattr(self, option)
            if value is not None and not re.fullmatch(r"\w[\w.,:@/+-]*", value, re.ASCII):
                raise InputError(
                    f"--{option} cannot be {value!r}. Use letters, digits and . , : @ / + - _ only."
                )
        for directive in self.directives:
            check_one_line("--directive", directive)

    @property
    def ranks(self) -> int:
        return self.nodes * self.ranks_per_node

    @property
    def megabytes(self) -> int | None:
        if self.memory is None:
            return None
        match = re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?([mgt])i?b?", self.memory.strip().lower(), re.ASCII)
        if not match or not float(match[1]):
            raise InputError(
                f"--memory cannot be {self.memory!r}. Give a node's memory with a unit, as in 64G."
            )
        return math.ceil(float(match[1]) * _MEGABYTES[match[2]])

    @property
    def seconds(self) -> int | None:
        """The time limit, rounded up to whole minutes."""
        if self.time is None:
            return None
        try:
            return 60 * math.ceil(duration_seconds(self.time) / 60)
        except ValueError as error:
            raise InputError(f"--time cannot be {self.time!r}: {error}.") from None

    @property
    def clock_time(self) -> str | None:
        """HH:MM, rounded up."""
        seconds = self.seconds
        return None if seconds is None else f"{seconds // 3600:02d}:{seconds // 60 % 60:02d}"

    @property
    def warning_seconds(self) -> int:
        """How long before the limit the job is told to stop: a tenth of it, and five minutes at most."""
        return min(300, self.seconds // 10) if self.seconds else 120


def check_one_line(option: str, text: str) -> None:
    if not text.replace("\t", " ").isprintable():
        raise InputError(f"{option} takes one line, not {text[:60]!r}. Repeat the option for each line.")
