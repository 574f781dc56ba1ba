"""Molecules: geometry, charge and multiplicity, and the Hartree-Fock start."""

from qmc_mpi.molecule.molecule import Molecule, Nuclei

__all__ = ["Molecule", "Nuclei"]
