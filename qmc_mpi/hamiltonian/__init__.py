"""The local energy Hψ/ψ of one walker, in hartree."""

import jax

from qmc_mpi.hamiltonian.kinetic import LAPLACIANS, LogAbs
from qmc_mpi.hamiltonian.potential import potential_energy
from qmc_mpi.molecule import Nuclei


def local_energy(
    log_abs: LogAbs, nuclei: Nuclei, electrons: jax.Array, laplacian: str = "forward"
) -> jax.Array:
    """`log_abs` maps positions (N, 3) to log|ψ|; for the forward Laplacian it must accept a jet."""
    gradient, trace = LAPLACIANS[laplacian](log_abs, electrons)
    return -0.5 * (trace + gradient @ gradient) + potential_energy(nuclei, electrons)
