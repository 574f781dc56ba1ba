"""A start of several determinants: the leading configurations of a CASSCF solution."""

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np
from pyscf import lib, mcscf, mp, scf
from pyscf.fci.cistring import gen_occslst
from scipy.linalg import eigh
from threadpoolctl import threadpool_limits

from qmc_mpi.errors import InputError
from qmc_mpi.molecule.bases import Basis
from qmc_mpi.molecule.molecule import Molecule
from qmc_mpi.molecule.pyscf_bridge import gaussian_orbitals, run_scf
from qmc_mpi.molecule.spin_projection import StartingState

# A natural orbital is active if its occupation is this far from 0 and from 2.
_LEAST_FRACTION = 0.01
_MOST_CHOSEN, _MOST_ORBITALS = 8, 14
_LEAST_COEFFICIENT = 1e-3


class ActiveStart(NamedTuple):
    state: StartingState
    description: str


def solve_active_space(
    molecule: Molecule, basis: Basis, size: tuple[int, int] | None, most: int
) -> ActiveStart:
    """`size` is the active space's electrons and orbitals. At most `most` determinants are kept."""
    if molecule.n_electrons < 2:
        raise InputError("pretrain.method=casscf needs two electrons or more. Leave it out.")
    unrestricted, _ = run_scf(molecule, "uhf", basis)
    mole = unrestricted.mol
    with lib.with_omp_threads(1), threadpool_limits(1):
        occupations, natural = _natural_orbitals(unrestricted)
        core, count = checked_size(size, molecule, mole.nao) if size else _chosen(occupations, molecule)
        electrons = molecule.n_up - core, molecule.n_down - core
        solver = mcscf.CASSCF(scf.RHF(mole), count, electrons)
        solver.chkfile, solver.natorb = None, True
        spin = (molecule.multiplicity - 1) / 2
        solver.fix_spin_(ss=spin * (spin + 1)).kernel(natural)
    weights, picks = leading_determinants(solver.ci, core, count, electrons, most)
    pool = gaussian_orbitals(mole, solver.mo_coeff[:, : core + count], solver.mo_coeff[:, :0])
    description = (
        f"CASSCF({sum(electrons)}, {count}): energy {solver.e_tot:.6f} Ha"
        f"{'' if solver.converged else ', not converged'}. The start takes {len(picks)} determinant(s), with "
        f"{weights @ weights:.1%} of its weight."
    )
    return ActiveStart(StartingState.of_determinants(pool, weights, picks, molecule.n_up), description)


def leading_determinants(
    vector: np.ndarray, core: int, count: int, electrons: tuple[int, int], most: int
) -> tuple[np.ndarray, np.ndarray]:
    """Their coefficients, and (determinant, N) their orbitals, for `count` active ones after the `core`."""
    up, down = (np.asarray(gen_occslst(range(count), each)) for each in electrons)
    coefficients = np.reshape(vector, (len(up), len(down)))
    kept = _leading(coefficients, up, down, most)
    picks = [[*range(core), *core + up[a], *range(core), *core + down[b]] for a, b in kept]
    return np.array([coefficients[pair] for pair in kept]), np.array(picks, int)


def _natural_orbitals(unrestricted: Any) -> tuple[np.ndarray, np.ndarray]:
    """Of MP2, the fullest first. They show both broken bonds and near degeneracies."""
    density, overlap = sum(mp.UMP2(unrestricted).run().make_rdm1(ao_repr=True)), unrestricted.get_ovlp()
    occupations, orbitals = eigh(overlap @ density @ overlap, overlap)
    return occupations[::-1], orbitals[:, ::-1]


def _chosen(occupations: np.ndarray, molecule: Molecule) -> tuple[int, int]:
    """The numbers of core orbitals and of active ones."""
    fractions = np.minimum(occupations, 2 - occupations)
    notable = [index for index in np.argsort(-fractions)[:_MOST_CHOSEN] if fractions[index] > _LEAST_FRACTION]
    core = min(max(molecule.n_down - 1, 0), *notable, molecule.n_down)
    return int(core), int(min(max([molecule.n_up, *notable]) + 1, len(occupations)) - core)


def checked_size(size: tuple[int, int], molecule: Molecule, functions: int) -> tuple[int, int]:
    (core, is_odd), count = divmod(molecule.n_electrons - size[0], 2), size[1]
    if is_odd or not 0 <= core <= molecule.n_down or not molecule.n_up <= core + count <= functions:
        raise InputError(
            f"pretrain.active_space={list(size)} does not fit {molecule.n_up} up and {molecule.n_down} down "
            f"electrons in {functions} orbitals. Give its electrons and then its orbitals. "
            "The electrons outside it must be pairs."
        )
    if count > _MOST_ORBITALS:
        raise InputError(
            f"pretrain.active_space has over {_MOST_ORBITALS} orbitals, which takes too long. Lower it."
        )
    return core, count


def _leading(coefficients: np.ndarray, up: np.ndarray, down: np.ndarray, most: int) -> list[tuple[int, int]]:
    """A spatial configuration's determinants are kept or dropped together, which keeps the spin pure."""
    groups = defaultdict(list)
    for a, b in np.argwhere(np.abs(coefficients) > _LEAST_COEFFICIENT).tolist():
        groups[tuple(sorted([*up[a], *down[b]]))].append((a, b))
    kept: list[tuple[int, int]] = []
    for group in sorted(groups.values(), key=lambda pairs: -sum(coefficients[x] ** 2 for x in pairs)):
        if len(kept) + len(group) <= most:
            kept += group
        elif not kept:
            raise InputError(
                f"the start's leading configuration has {len(group)} determinants. Raise ansatz.determinants."
            )
    return kept
