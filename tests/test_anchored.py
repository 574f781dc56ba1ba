"""The anchored network starts at Hartree-Fock or CASSCF with a pure spin, and trains to a known energy."""

from functools import partial

import jax
import numpy as np
import pytest
from processes import columns, qmc, result
from pyscf import dft, gto, scf
from systems import CHUNKS, molecule, trial

from qmc_mpi import jets
from qmc_mpi.ansatz import build_wavefunction
from qmc_mpi.ansatz.anchoring import anchored_parameters
from qmc_mpi.ansatz.atomic_basis import atoms_by_element, basis_values, neighbourhoods
from qmc_mpi.ansatz.psi import Context
from qmc_mpi.config.method_settings import AnsatzSettings
from qmc_mpi.errors import InputError
from qmc_mpi.hamiltonian.local_energy import Hamiltonian
from qmc_mpi.hamiltonian.spin import local_spin_squared
from qmc_mpi.molecule.active_space import solve_active_space
from qmc_mpi.molecule.hartree_fock import solve_hartree_fock
from qmc_mpi.molecule.spin_projection import StartingState


def uncorrected(found, start):
    """The wavefunction, and its first parameters with the network's corrections at zero."""
    size = AnsatzSettings(name="anchored", width=2, pair_width=2, determinants=start.shares.shape[1])
    wavefunction = build_wavefunction(size, found)
    parameters = anchored_parameters(
        wavefunction.initial_parameters(np.random.default_rng(0), np.float64), found, start, reach=1e-12
    )
    corrections = ("shift", "flow", "factor")
    return wavefunction, {name: x * (not name.startswith(corrections)) for name, x in parameters.items()}


@pytest.mark.parametrize(
    ("source", "ecp", "method"), [("H2O", None, "rhf"), ("NO", "ccecp", "rohf"), ("Na", None, "uhf")]
)
def test_the_first_orbitals_overlap_pyscfs(source, ecp, method):
    found = molecule(source, f"molecule.ecp={ecp or 'null'}")
    start = StartingState.of(solve_hartree_fock(found, method, "auto")[0], 1, projects=False)
    wavefunction, parameters = uncorrected(found, start)
    atoms, basis = (
        list(zip(found.symbols, found.centred_coordinates, strict=True)),
        "ccecp-cc-pvdz" if ecp else "cc-pvdz",
    )
    mole = gto.M(atom=atoms, unit="bohr", basis=basis, ecp=ecp, spin=found.multiplicity - 1, verbose=0)
    grid = dft.Grids(mole).set(level=1).build()

    def up_orbitals(point):
        electrons = point + np.arange(found.n_electrons)[:, None]
        return wavefunction.orbitals(parameters, Context.of(found, np.float64), electrons)[0, 0, : found.n_up]

    ours = np.asarray(jax.jit(jax.vmap(up_orbitals))(grid.coords))
    # One more than is occupied, since NO's odd electron may take either of two orbitals.
    theirs = mole.eval_gto("GTOval", grid.coords) @ scf.RHF(mole).run().mo_coeff[:, : found.n_up + 1]
    overlaps = theirs.T @ (grid.weights[:, None] * ours) / np.sqrt(grid.weights @ ours**2)
    assert np.linalg.norm(overlaps, axis=0).min() > 0.99


@pytest.mark.parametrize(
    ("symbol", "ecp", "shells"),
    [
        ("H", "ccecp", ["1s"]),
        ("O", "ccecp", ["2s", "2px"]),
        ("Si", "ccecp-he", ["2s", "2px"]),
        ("Sc", "ccecp", ["3dxy"]),
    ],
)
def test_the_functions_hold_a_pseudo_atoms_orbitals_and_their_kinetic_energy(symbol, ecp, shells):
    found = molecule("H", f"molecule={{atoms: {symbol} 0 0 0, ecp: {ecp}}}")
    mole = gto.M(atom=f"{symbol} 0 0 0", basis=f"{ecp}-cc-pvdz", ecp=ecp, spin=None, verbose=0)
    grid = dft.Grids(mole).set(atom_grid=(100, 26), prune=None).build()
    roots = np.sqrt(grid.weights)[:, None]
    theirs = roots * mole.eval_gto("GTOval_sph_deriv2", grid.coords)[..., mole.search_ao_label(shells)]

    @jax.jit
    def functions(points):
        jet = basis_values(neighbourhoods(atoms_by_element(found), jets.track(points), found.nuclei(float)))
        return roots * jet.value, roots * jet.laplacian

    values, laplacians = functions(grid.coords)
    fitted = np.linalg.lstsq(values, theirs[0], rcond=1e-2)[0]
    misfits = np.linalg.norm(values @ fitted - theirs[0], axis=0)
    # Ha²: what each of its electrons would add to the local energy's variance.
    variances = ((laplacians @ fitted - theirs[[4, 7, 9]].sum(0)) ** 2).sum(0) / 4
    assert len(misfits) == len(shells)
    assert misfits.max() < 0.03
    assert variances.max() < 0.005 * found.valence_charges[0]


@pytest.mark.parametrize(
    ("atoms", "method", "determinants"),
    [("O 0 0 0; H 0 0 6; H 0 6 0", "puhf", 2), ("Be 0 0 0", "casscf", 4), ("Li 0 0 0; H 0 0 7", "casscf", 2)],
)
def test_the_start_has_one_spin_at_every_position(atoms, method, determinants):
    found = molecule("H", f"molecule={{atoms: {atoms}, unit: bohr, multiplicity: 1}}")
    if method == "puhf":
        start = StartingState.of(solve_hartree_fock(found, method, "sto-6g")[0], determinants, projects=True)
    else:
        start = solve_active_space(found, "auto", None, determinants).state
    assert start.shares.shape[1] == determinants
    wavefunction, parameters = uncorrected(found, start)
    psi = wavefunction.bind(parameters, Context.of(found, np.float64))
    rng = np.random.default_rng(0)
    positions = found.centred_coordinates[rng.integers(len(found.symbols), size=(20, found.n_electrons))]
    spins = jax.jit(jax.vmap(partial(local_spin_squared, psi, turn=0)))(
        positions + rng.normal(size=positions.shape)
    )
    # A UHF core is slightly polarised, which leaves traces of spins beyond those that are projected out.
    assert np.median(np.abs(spins)) < (0.02 if method == "puhf" else 1e-8)


def test_berylliums_active_space_is_its_valence_shell():
    found = solve_active_space(molecule("Be"), "auto", None, 8)
    assert found.description.startswith("CASSCF(2, 4): energy -14.61")
    # The three 2p² determinants have the other sign than 2s², and a fifth of its weight each.
    weights = np.prod([found.state.shares[index, :, index] for index in range(4)], axis=0)
    np.testing.assert_allclose(weights[1:] / weights[0], [-0.19] * 3, atol=0.02)
    with pytest.raises(InputError, match="does not fit"):
        solve_active_space(molecule("Be"), "auto", (3, 4), 8)


@pytest.mark.optimised
def test_the_bare_command_trains_lithium_to_its_exact_energy(tmp_path):
    """Within 3 mHa, which is 93% of the correlation energy."""
    shown = qmc("run", "Li", "train.steps=600", "evaluate.steps=500", "-o", tmp_path, ranks=2).stdout
    assert "Recipe: quick, the default on CPUs." in shown
    assert not (tmp_path / "pretrain.csv").exists()
    found, exact = result(tmp_path), -7.478060324
    assert columns(tmp_path / "train.csv")["energy"][:20].mean() < found["hf_energy"] + 0.03
    assert exact - 4 * found["energy_error"] < found["energy"] < exact + 0.003


def test_it_scans_with_a_pseudopotential_and_takes_dmc(tmp_path):
    tiny = [
        "recipe=quick",
        "ansatz={width: 2, pair_width: 2, virtuals: 2}",
        "sampler={walkers: 64, burn_in: 20}",
    ]
    steps = ["train.steps=4", "evaluate.steps=4", "scan.lengths=[3, 3.2]"]
    qmc("scan", "LiH", "molecule.ecp={Li: ccecp}", *tiny, *steps, "-o", tmp_path, ranks=2)
    last = tmp_path / "forward-001"
    qmc("dmc", last, "dmc={time_step: 0.01, steps: 4, equilibration: 2}", ranks=2)
    found = result(last)
    assert "forward-000" in found["history"][0]
    assert abs(found["dmc"]["energy"] - found["hf_energy"]) < 0.3


@pytest.mark.parametrize("virtuals", [0, 2])
def test_its_forces_are_finite_differences_of_its_local_energy(virtuals):
    found = trial("H2", f"ansatz={{layers: 1, determinants: 1, virtuals: {virtuals}}}", network="anchored")
    electrons, shift = found.positions[0], 1e-5 * np.random.default_rng(0).standard_normal((2, 3))
    slopes = jax.jit(lambda: Hamiltonian(CHUNKS).slopes(found.psi, electrons[None], None).energy[0])()
    pulls = np.linalg.norm(electrons[:, None] - found.nuclei.positions, axis=-1) ** -4

    @jax.jit
    def energy(shift):
        psi = found.psi.at(found.nuclei._replace(positions=found.nuclei.positions + shift))
        return (
            Hamiltonian(CHUNKS)
            .local(psi, (electrons + pulls @ shift / pulls.sum(1)[:, None])[None], None)[0]
            .energy[0]
        )

    np.testing.assert_allclose((slopes * shift).sum(), (energy(shift) - energy(-shift)) / 2, rtol=1e-6)


def test_the_start_keeps_hartree_focks_density_beside_its_jastrow_factor():
    """Helium's mean radius, by quadrature over two radii and the angle between them."""
    found = molecule("He")
    start = StartingState.of(solve_hartree_fock(found, "rhf", "auto")[0], 1, projects=False)
    wavefunction, bare = uncorrected(found, start)
    whole = anchored_parameters(bare, found, start)
    cosines, weights = np.polynomial.legendre.leggauss(8)
    r, s, cosine = np.meshgrid(*[np.geomspace(0.01, 8, 30)] * 2, cosines, indexing="ij")
    places = np.stack([r, 0 * r, 0 * r, s * cosine, s * np.sqrt(1 - cosine**2), 0 * r], -1).reshape(-1, 2, 3)
    log_abs = jax.jit(jax.vmap(wavefunction.log_abs, (None, None, 0)))

    def radius(parameters):
        logs = np.reshape(log_abs(parameters, Context.of(found, np.float64), places), r.shape)
        return np.average(r, weights=np.exp(2 * logs) * (r * s) ** 3 * weights)

    spread = radius(bare | {name: x for name, x in whole.items() if name.startswith("jastrow")}) - radius(
        bare
    )
    assert abs(radius(whole) - radius(bare)) < spread / 5
