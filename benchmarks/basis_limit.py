"""CCSD(T) with ccECP, extrapolated from triple and quadruple zeta: the references for the quick recipe.

Usage: python benchmarks/basis_limit.py [SYSTEM ...]

Hartree-Fock's energy is that of the larger basis, and the correlation energy is taken to approach its limit
as the inverse cube of the basis's cardinal number. For benzene only MP2 is extrapolated, and CCSD(T) corrects
it in triple zeta's leading natural orbitals.
"""

import sys
from pathlib import Path

from pyscf import cc, gto, mp, scf

from qmc_mpi.config.resolution import read_molecule
from qmc_mpi.config.settings import MoleculeSettings

_EXAMPLES = Path(__file__).parents[1] / "examples"
WITH_CCECP = {
    f"{name}-ccecp": {"preset": name, "ecp": "ccecp"} for name in ("H2O", "NH3", "CH4", "N2", "O", "H")
} | {
    f"CH2-{state}-ccecp": {"file": str(_EXAMPLES / f"ch2-{state}.xyz"), "ecp": "ccecp"}
    for state in ("triplet", "singlet")
}


def _mole(settings: dict[str, str], basis: str) -> gto.Mole:
    molecule, _ = read_molecule(MoleculeSettings(**settings))
    atoms = list(zip(molecule.symbols, molecule.coordinates, strict=True))
    spin = molecule.multiplicity - 1
    return gto.M(atom=atoms, unit="bohr", basis=basis, ecp="ccecp", spin=spin, verbose=0, max_memory=8000)


def benzene_energies(basis: str, *, corrects: bool) -> tuple[float, float, float]:
    """Hartree-Fock's, MP2's correlation and CCSD(T)'s correction to it, all with fitted densities."""
    mole = _mole({"file": str(_EXAMPLES / "benzene.xyz"), "ecp": "ccecp"}, basis)
    field = scf.RHF(mole).density_fit("cc-pvqz-ri").run()
    second_order = mp.MP2(field).kernel(with_t2=False)[0]
    if not corrects:
        return field.e_tot, second_order, 0.0
    clusters = cc.FNOCCSD(field, nvir_act=150).run(conv_tol=1e-5, conv_tol_normt=1e-3)
    assert field.converged and clusters.converged
    return field.e_tot, second_order, clusters.e_corr + clusters.delta_emp2 + clusters.ccsd_t() - second_order


def energies(name: str, basis: str) -> tuple[float, float]:
    """Hartree-Fock's, and the correlation's."""
    mole = _mole(WITH_CCECP[name], basis)
    field = (scf.UHF if mole.spin else scf.RHF)(mole).run()
    if mole.nelectron == 1:
        return field.e_tot, 0.0
    clusters = cc.CCSD(field).run(conv_tol=1e-6, conv_tol_normt=1e-4)
    assert field.converged and clusters.converged
    return field.e_tot, clusters.e_corr + clusters.ccsd_t()


if __name__ == "__main__":
    for name in sys.argv[1:] or [*WITH_CCECP, "benzene-ccecp"]:
        if name == "benzene-ccecp":
            _, triple, correction = benzene_energies("ccecp-cc-pvtz", corrects=True)
            field, quadruple, _ = benzene_energies("ccecp-cc-pvqz", corrects=False)
        else:
            (_, triple), (field, quadruple) = (energies(name, f"ccecp-cc-pv{zeta}z") for zeta in "tq")
            correction = 0.0
        limit = field + (4**3 * quadruple - 3**3 * triple) / (4**3 - 3**3) + correction
        print(f"{name}: Hartree-Fock {field:.5f} Ha, CCSD(T) {limit:.5f} Ha", flush=True)
