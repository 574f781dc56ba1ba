"""What a sampler must provide, and the one that the settings name."""

from dataclasses import dataclass
from typing import Protocol

import jax

from qmc_mpi.ansatz.psi import Psi
from qmc_mpi.config.method_settings import SamplerSettings
from qmc_mpi.sampling.mala import Mala
from qmc_mpi.sampling.metropolis import Metropolis, Sweep
from qmc_mpi.sampling.scaled import OneAtATime, ScaledMetropolis
from qmc_mpi.sampling.sweeps import Sweeps
from qmc_mpi.sampling.walkers import Walkers


class Sampler(Protocol):
    @property
    def target_acceptance(self) -> float:
        """The move width adapts towards it."""

    @property
    def proposals(self) -> int:
        """How many of a sweep's moves count towards the acceptance."""

    def sweep(self, psi: Psi, key: jax.Array, walker: Walkers, width: jax.Array) -> Sweep:
        """Moves one walker, and keeps ψ² exact."""


@dataclass(frozen=True)
class ThenLeaps:
    """Another sampler's moves, followed by jumps and spin exchanges."""

    first: Sampler
    jumps: int
    exchanges: int

    @property
    def target_acceptance(self) -> float:
        return self.first.target_acceptance

    @property
    def proposals(self) -> int:
        return self.first.proposals

    def sweep(self, psi: Psi, key: jax.Array, walker: Walkers, width: jax.Array) -> Sweep:
        moved, leaping = self.first.sweep(psi, key, walker, width), Metropolis(0, self.jumps, self.exchanges)
        if not leaping.leaps(psi, walker).attempts:
            return moved
        return leaping.sweep(psi, key, moved.walkers, width)._replace(accepted=moved.accepted)


def build_sampler(settings: SamplerSettings, n_electrons: int) -> Sampler:
    if settings.name == "sweep":
        return Sweeps(settings.moves, n_electrons, settings.jumps, settings.exchanges)
    if settings.name == "mala":
        return ThenLeaps(Mala(settings.moves), settings.jumps, settings.exchanges)
    kind = {"metropolis": Metropolis, "scaled": ScaledMetropolis, "single": OneAtATime}[settings.name]
    return kind(settings.moves, settings.jumps, settings.exchanges)
