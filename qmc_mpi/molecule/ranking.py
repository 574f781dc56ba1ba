"""CIS(D): a second-order correction to the roots of CIS (Head-Gordon and others, 1994).

CIS, and a CI of few orbitals, put N2's lowest singlet level third. Training cannot mend a wrong order.
"""

import numpy as np
from pyscf import ao2mo

from qmc_mpi.molecule.diffuse_field import Field

_MOST_INTEGRALS = 6e7
# Hartree. Below these, the closed shell is nearly degenerate, or a root is with a double excitation.
_LEAST_EXCITATION, _LEAST_DENOMINATOR = 0.08, 0.1


def corrected_excitations(
    field: Field, fock: np.ndarray, energies: np.ndarray, amplitudes: np.ndarray
) -> np.ndarray | None:
    """For a closed shell's singlets (root, hole, particle). None where it is too dear, or would fail."""
    (of_holes, to_holes), (of_particles, to_particles) = (
        np.linalg.eigh(x.T @ fock @ x) for x in (field.full, field.empty)
    )
    gaps, (h, p) = of_particles - of_holes[:, None], amplitudes.shape[1:]
    is_sound = energies.min() > _LEAST_EXCITATION and 2 * gaps.min() - energies.max() > _LEAST_DENOMINATOR
    if not is_sound or h * p**3 > _MOST_INTEGRALS:
        return None
    holes, particles = field.full @ to_holes, field.empty @ to_particles

    def integrals(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        found = ao2mo.general(field.mole, (holes, particles, first, second), compact=False)
        return found.reshape(h, p, first.shape[1], second.shape[1])

    def adapted(pairs: np.ndarray) -> np.ndarray:
        """(i, a, j, b), summed over the spins."""
        return 2 * pairs - pairs.swapaxes(1, 3)

    coulomb, among_holes, among_particles = (
        integrals(*x) for x in ((holes, particles), (holes, holes), (particles, particles))
    )
    denominators = np.add.outer(gaps, gaps)
    doubles = adapted(-coulomb / denominators)
    lost_by_particles, lost_by_holes = (
        np.tensordot(doubles, coulomb, (axes, axes)) for axes in ((0, 2, 3), (1, 2, 3))
    )

    def corrected(energy: float, root: np.ndarray) -> float:
        half = (among_particles @ root.T).swapaxes(2, 3) - among_holes @ root
        coupling = (half + half.transpose(2, 3, 0, 1)) / 2**0.5
        relaxation = -(coupling * adapted(coupling) / (denominators - energy)).sum()
        # The ground state's pair correlation that the excitation blocks.
        blocked = -(root * (root @ lost_by_particles + lost_by_holes @ root)).sum()
        blocked += (np.tensordot(root, doubles) * np.tensordot(root, adapted(coulomb))).sum()
        return energy + relaxation + blocked

    return np.array([*map(corrected, energies, to_holes.T @ amplitudes @ to_particles)])
