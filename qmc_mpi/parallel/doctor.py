"""Goes through a launch as a run would, one check at a time, and keeps what it finds."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from qmc_mpi.config.run_settings import RunSettings
from qmc_mpi.errors import InputError
from qmc_mpi.parallel.backend import Backend
from qmc_mpi.parallel.hardware import Hardware, rank_map
from qmc_mpi.parallel.launch import this_launch
from qmc_mpi.parallel.mpi_library import installed_mpi
from qmc_mpi.parallel.placement import Seat, crowding
from qmc_mpi.parallel.self_tests import (
    check_allreduce,
    check_cholesky,
    core_share,
    describe_core_share,
    on_segfault,
)
from qmc_mpi.parallel.start import build_backend, numerics, start_devices, take_seat
from qmc_mpi.parallel.team import Team
from qmc_mpi.version import installed_versions

Findings = dict[str, Any]

_CRASH = (
    "the allreduce crashed with a segmentation fault on rank {rank}. On a GPU this means that MPI was given "
    "device memory but is not CUDA-aware: set run.cuda_aware_mpi=false, or load a CUDA-aware MPI and run "
    "ci/setup. On a CPU, rebuild with ci/setup against this machine's MPI."
)
_FAILURE_REMEDY = "Check that the card is free of other jobs, and that the nodes can reach one another."


class Examination:
    def __init__(self, team: Team) -> None:
        self._team = team
        self._checks: list[dict[str, Any]] = []
        self._seat: Seat | None = None
        self._hardware: Hardware | None = None
        self._backend: Backend | None = None
        self._ranks = rank_map(team, None, None)

    def findings(self) -> Findings:
        launch, library = this_launch(), installed_mpi()
        return {
            "ok": all(check["ok"] for check in self._checks),
            "versions": installed_versions(),
            "launcher": launch.launcher if launch else None,
            "mpi_library": library.version if library else None,
            "backend": self._backend.name if self._backend else None,
            "gpu_transport": self._backend.gpu_transport if self._backend else None,
            "ranks": self._ranks,
            "checks": self._checks,
        }

    def note(self, name: str, detail: object, *, ok: bool = True) -> None:
        self._checks.append({"name": name, "ok": ok, "detail": str(detail)})

    def run(self, settings: RunSettings, show: Callable[[Findings], None]) -> None:
        """Every process must call this. `show` is called only if a crash ends the process."""
        team = self._team
        self.note("launch", f"{team.size} process(es) found one another")
        # Nothing can follow a failure of these.
        with suppress(InputError):
            self._start(settings)
        self._ranks = rank_map(team, self._hardware, self._seat)
        if self._backend is None:
            return
        # These make a job slow, and not wrong.
        self.note(
            "cores", crowding(self._ranks, self._backend.shards) or describe_core_share(core_share(team))
        )

        def give_up(detail: str) -> None:
            # The others are left waiting. The lowest rank that failed speaks, and its abort ends them all.
            time.sleep(min(team.rank, 10))
            self.note("allreduce", detail, ok=False)
            show(self.findings())
            team.abort(InputError.exit_status)
            os._exit(InputError.exit_status)

        with numerics(settings):
            crash = partial(give_up, _CRASH.format(rank=team.rank))
            with suppress(InputError), self._noting_failure("allreduce"), on_segfault(crash):
                try:
                    self.note("allreduce", check_allreduce(self._backend))
                except RuntimeError as error:
                    give_up(f"it failed on rank {team.rank} ({error!s:.300}). {_FAILURE_REMEDY}")
            with suppress(InputError), self._noting_failure("cholesky"):
                self.note("cholesky", team.everywhere(check_cholesky))

    def _start(self, settings: RunSettings) -> None:
        team = self._team
        with self._noting_failure("pinning"):
            self._seat = take_seat(team, settings)
            sharing = [rank for rank, count in enumerate(team.gather(self._seat.card_sharers)) if count > 1]
            self.note(
                "pinning", f"ranks {sharing} share cards, as allowed" if sharing else "no ranks share a card"
            )
        with self._noting_failure("devices"):
            self._hardware = start_devices(team, settings, self._seat)
            warnings = [warning for found in team.gather(self._hardware.warnings) for warning in found]
            self.note("devices", warnings[0] if warnings else self._hardware.description, ok=not warnings)
        with self._noting_failure("backend"):
            self._backend = build_backend(team, settings, self._hardware)
            matches = "; mpi4jax was built for the MPI that is loaded" if self._backend.name == "mpi" else ""
            self.note("backend", self._backend.name + matches)

    @contextmanager
    def _noting_failure(self, name: str) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            self.note(name, error, ok=False)
            raise
