"""CCSD(T) with ccECP, extrapolated from triple and quadruple zeta: the references for the quick recipe.

Usage: python benchmarks/basis_limit.py [SYSTEM ...]

Hartree-Fock's energy is that of the larger basis, and the correlation energy is taken to approach its limit
as the inverse cube of the basis's cardinal number.
"""

import sys
from pathlib import Path

from pyscf import cc, gto, scf

from qmc_mpi.config.resolution import read_molecule
from qmc_mpi.config.settings import MoleculeSettings

_EXAMPLES = Path(__file__).parents[1] / "examples"
WITH_CCECP = {
    f"{name}-ccecp": {"preset": name, "ecp": "ccecp"} for name in ("H2O", "NH3", "CH4", "N2", "O", "H")
} | {
    f"CH2-{state}-ccecp": {"file": str(_EXAMPLES / f"ch2-{state}.xyz"), "ecp": "ccecp"}
    for state in ("triplet", "singlet")
}


def energies(name: str, basis: str) -> tuple[float, float]:
    """Hartree-Fock's, and the correlation's."""
    molecule, _ = read_molecule(MoleculeSettings(**WITH_CCECP[name]))
    atoms = list(zip(molecule.symbols, molecule.coordinates, strict=True))
    spin = molecule.multiplicity - 1
    mole = gto.M(atom=atoms, unit="bohr", basis=basis, ecp="ccecp", spin=spin, verbose=0, max_memory=8000)
    field = (scf.UHF if spin else scf.RHF)(mole).run()
    if mole.nelectron == 1:
        return field.e_tot, 0.0
    clusters = cc.CCSD(field).run(conv_tol=1e-6, conv_tol_normt=1e-4)
    assert field.converged and clusters.converged
    return field.e_tot, clusters.e_corr + clusters.ccsd_t()


if __name__ == "__main__":
    for name in sys.argv[1:] or WITH_CCECP:
        (_, triple), (field, quadruple) = (energies(name, f"ccecp-cc-pv{zeta}z") for zeta in "tq")
        limit = field + (4**3 * quadruple - 3**3 * triple) / (4**3 - 3**3)
        print(f"{name}: Hartree-Fock {field:.5f} Ha, CCSD(T) {limit:.5f} Ha", flush=True)
