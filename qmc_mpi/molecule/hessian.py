"""Hartree-Fock's second derivatives by the nuclei, which steer a relaxation."""

import numpy as np
from pyscf import lib
from threadpoolctl import threadpool_limits

from qmc_mpi.molecule.bases import Basis
from qmc_mpi.molecule.molecule import Molecule
from qmc_mpi.molecule.pyscf_bridge import bound_scf

_SHIFT = 5e-3  # bohr


def hartree_fock_hessian(molecule: Molecule, basis: Basis) -> np.ndarray:
    """(3M, 3M), in hartree per bohr².

    A singlet's is RHF's: UHF's goes soft where the spins part, and would make the steps too long.
    """
    field, *_ = bound_scf(molecule, "rhf" if molecule.multiplicity == 1 else "uhf", basis)
    size = 3 * len(molecule.symbols)
    with lib.with_omp_threads(1), threadpool_limits(1):
        if molecule.n_down:
            return field.Hessian().kernel().transpose(0, 2, 1, 3).reshape(size, size)
        # PySCF's response equations need electrons of both spins.
        gradient, here = field.nuc_grad_method().as_scanner(), np.array(molecule.coordinates)
        sides = [
            [gradient(field.mol.set_geom_(here + sign * shift, inplace=False))[1].ravel() for sign in (1, -1)]
            for shift in _SHIFT * np.eye(size).reshape(size, -1, 3)
        ]
    found = np.array([ahead - behind for ahead, behind in sides]) / (2 * _SHIFT)
    return (found + found.T) / 2
