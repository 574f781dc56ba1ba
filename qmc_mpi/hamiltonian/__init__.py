"""The local energy Hψ/ψ of one walker, in hartree."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax

from qmc_mpi import jets
from qmc_mpi.hamiltonian.kinetic import LAPLACIANS, LogAbs
from qmc_mpi.hamiltonian.potential import potential_energy
from qmc_mpi.molecule import Nuclei


class LocalValues(NamedTuple):
    sign: Any
    log_abs: Any
    gradient: Any  # (N, 3), of log|ψ|
    energy: Any


def local_energy(
    log_abs: LogAbs, nuclei: Nuclei, electrons: jax.Array, laplacian: str = "forward"
) -> jax.Array:
    """`log_abs` maps positions (N, 3) to log|ψ|; for the forward Laplacian it must accept a jet.

    A pseudopotential's terms are not in it: see `Pseudopotentials.energies`.
    """
    return _energy(nuclei, electrons, *LAPLACIANS[laplacian](log_abs, electrons))


def local_values(
    amplitude: Callable[[jets.Value], Any], nuclei: Nuclei, electrons: jax.Array, laplacian: str = "forward"
) -> LocalValues:
    """The same energy, with all else that its one pass gives. `amplitude` gives sign and log|ψ|."""
    if laplacian == "forward":
        sign, jet = amplitude(jets.track(electrons))
        log_abs, gradient, trace = jet.value, jet.gradient, jet.laplacian
    else:
        sign, log_abs = amplitude(electrons)
        gradient, trace = LAPLACIANS[laplacian](lambda moved: amplitude(moved)[1], electrons)
    energy = _energy(nuclei, electrons, gradient, trace)
    return LocalValues(sign, log_abs, gradient.reshape(electrons.shape), energy)


def _energy(nuclei: Nuclei, electrons: jax.Array, gradient: jax.Array, trace: jax.Array) -> jax.Array:
    return -0.5 * (trace + gradient @ gradient) + potential_energy(nuclei, electrons)
