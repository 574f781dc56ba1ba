"""Molecules: geometry, charge and multiplicity, and the Hartree-Fock start."""

from qmc_mpi.molecule.molecule import Nuclei

__all__ = ["Nuclei"]
