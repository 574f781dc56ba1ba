"""Local values of the energy, of its slopes and of the spin. A script's potential may build on `coulomb`."""

from qmc_mpi.hamiltonian.terms import coulomb

__all__ = ["coulomb"]
