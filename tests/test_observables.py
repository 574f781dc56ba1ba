"""Observables against PySCF's for the same determinant, and on any number of shards."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from ase.io.cube import read_cube
from ase.units import Bohr
from processes import CHEMISTRY_JOB, PLANTED, TRIAL_FUNCTIONS, columns, python, qmc, result
from pyscf import gto, scf
from systems import CHUNKS, molecule, psi_from, trial

from qmc_mpi.config.settings import EvaluateSettings
from qmc_mpi.errors import InputError
from qmc_mpi.estimators.density import Grid
from qmc_mpi.estimators.observables import estimate_observables, observable_doubts
from qmc_mpi.hamiltonian.local_energy import Hamiltonian
from qmc_mpi.hamiltonian.spin import local_spin_squared
from qmc_mpi.storage.run_directory import CUBE_TITLE, RunDirectory

LONG = [pytest.mark.accuracy, pytest.mark.timeout(1800)]
WATER = "O 0.3 0.1 -0.2; H 1.5 1.4 0.1; H -1.2 1.1 0.3"


def assert_within_error(name, found, expected, largest_error):
    value, error = np.array(found["value"]), np.array(found["error"])
    print(f"{name}: {value.round(4).tolist()} +/- {error.max():.4f}, PySCF {np.round(expected, 4).tolist()}")
    assert error.max() < largest_error
    assert (np.abs(value - expected) <= 4 * error + 1e-6).all()


@pytest.mark.parametrize(
    ("atoms", "charge", "spin", "ecp", "forces", "steps", "largest_error"),
    [
        # An ion far from the origin, whose dipole shows the frame.
        pytest.param(
            "Be 3 1 -2; H 4.2 2.1 -0.9", 1, 0, "ccecp", True, 300, 0.02, marks=pytest.mark.optimised
        ),
        pytest.param("Li 3 1 -2; H 4.2 2.1 -0.5", 0, 0, None, True, 2000, 0.05, marks=LONG),
        pytest.param(WATER, 0, 0, None, False, 500, 0.05, marks=LONG),
        pytest.param(WATER, 0, 0, "ccecp", False, 500, 0.02, marks=LONG),
        pytest.param("B 0 0 0", 0, 1, None, False, 2000, 0.05, marks=LONG),
        pytest.param("Br 0 0 0", 0, 1, "ccecp", False, 500, 0.02, marks=LONG),
    ],
    ids=["BeH+-ccecp", "LiH", "water", "water-ccecp", "boron", "Br-ccecp"],
)
def test_a_determinant_gives_pyscfs_values(tmp_path, atoms, charge, spin, ecp, forces, steps, largest_error):
    """At fixed coefficients, the slope of a stationary determinant's energy is Hartree-Fock's gradient."""
    basis = "ccecp-cc-pvdz" if ecp else "cc-pvdz"
    given = {"atoms": atoms, "unit": "bohr", "charge": charge, "multiplicity": spin + 1, "ecp": ecp}
    asked = ["dipole", "energy_terms", *["forces"] * forces]
    settings = [
        f"molecule={json.dumps(given)}",
        "sampler.walkers=256",
        "sampler.burn_in=300",
        "train.steps=0",
    ]
    settings += [f"evaluate={json.dumps({'steps': steps, 'observables': asked})}", "run.precision=float64"]
    # A tight core keeps the moves short.
    settings += ["sampler.moves=60"] * (atoms.startswith(("O ", "B ")) and not ecp)
    python(TRIAL_FUNCTIONS, "determinant", "run", "H", *settings, "-o", tmp_path, timeout=1700)
    mole = gto.M(atom=atoms, unit="bohr", charge=charge, spin=spin, basis=basis, ecp=ecp, verbose=0)
    solver, found = scf.UHF(mole).run(), result(tmp_path)
    observed, terms = found["observables"], found["observables"]["energy_terms"]

    energy = {"value": found["energy"], "error": found["energy_error"]}
    assert_within_error("\nenergy", energy, solver.e_tot, largest_error)
    assert_within_error("dipole", observed["dipole"], solver.dip_moment(unit="au", verbose=0), 0.05)
    assert_within_error("S^2", observed["spin_squared"], solver.spin_square()[0], 0.01)
    for name, integral in [("kinetic", "int1e_kin")] + [("pseudopotential", "ECPscalar")] * bool(ecp):
        term = {key: terms[key][name] for key in ("value", "error")}
        assert_within_error(name, term, (solver.make_rdm1() * mole.intor(integral)).sum(), 30 * largest_error)
    assert ("virial_ratio" in terms["value"]) == (ecp is None)
    if forces:
        assert_within_error("forces", observed["forces"], -solver.Gradients().kernel(), largest_error)


def test_the_warped_slope_of_a_network_is_a_finite_difference_and_is_faded_at_a_node():
    found = trial("He", "molecule={preset: H2, multiplicity: 3}", "ansatz.layers=1")
    electrons = found.positions[0]

    @jax.jit
    def slopes(electrons):
        by_walker = Hamiltonian(CHUNKS).slopes(found.psi, electrons[None], None)
        return jax.tree.map(lambda rows: rows[0], by_walker)

    @jax.jit
    def energy(nuclei, electrons):
        return Hamiltonian(CHUNKS).local(found.psi.at(nuclei), electrons[None], None)[0].energy[0]

    pulls = np.linalg.norm(electrons[:, None] - found.nuclei.positions, axis=-1) ** -4
    shift = 1e-5 * np.random.default_rng(0).standard_normal((2, 3))
    ahead, behind = (
        energy(
            found.nuclei._replace(positions=found.nuclei.positions + x),
            electrons + pulls @ x / pulls.sum(1)[:, None],
        )
        for x in (shift, -shift)
    )
    np.testing.assert_allclose((slopes(electrons).energy * shift).sum(), (ahead - behind) / 2, rtol=1e-6)
    assert slopes(electrons).fading == 1

    # Two electrons of one spin have a node where they meet.
    near, nearer = (slopes(electrons[0] + np.array([[0, 0, 0], [d, d, 0]])) for d in (1e-3, 1e-5))
    assert float(nearer.fading) == pytest.approx(1e-4 * float(near.fading), rel=0.1)


def test_another_programs_density_is_kept(tmp_path):
    (tmp_path / "density.cube").write_text("mine")
    for _ in range(2):
        RunDirectory(tmp_path).write_density(CUBE_TITLE, b"")
    assert [path.read_text() for path in sorted(tmp_path.glob("*.cube"))] == ["mine", CUBE_TITLE]


def test_the_local_spin_is_exact_for_pure_states():
    def orbitals(electrons):
        return jnp.exp(-jnp.linalg.norm(electrons, axis=1)[:, None] * jnp.array([1.0, 0.4]))

    def spin(psi, electrons, n_up):
        signed = psi_from(lambda x: (jnp.sign(psi(orbitals(x))), jnp.log(abs(psi(orbitals(x))))), n_up=n_up)
        return local_spin_squared(signed, electrons, 1)

    electrons = jnp.asarray(np.random.default_rng(0).standard_normal((4, 3)))
    assert spin(lambda a: a[0, 0] * a[1, 1] + a[0, 1] * a[1, 0], electrons[:2], 1) == pytest.approx(
        0, abs=1e-12
    )
    assert spin(jnp.linalg.det, electrons[:2], 1) == pytest.approx(2)
    assert spin(jnp.linalg.det, electrons[:2], 2) == 2
    assert spin(lambda a: jnp.linalg.det(a[:2]) * a[2, 0], electrons[:3], 2) == pytest.approx(0.75)
    assert spin(lambda a: jnp.linalg.det(a[:2]) * jnp.linalg.det(a[2:]), electrons, 2) == pytest.approx(
        0, abs=1e-9
    )


@pytest.mark.parametrize(("value", "kinds"), [(0.77, []), (0.9, ["spin_contamination"])])
def test_a_mixed_spin_is_warned_of(value, kinds):
    series, atom = {"spin_squared": value + np.tile([np.nan, 0.01, -0.01], 20)}, molecule("Li")
    doubts = observable_doubts(estimate_observables((), series, atom, is_coulombs=True), series, atom)
    assert [doubt.kind for doubt in doubts] == kinds


def test_the_penalty_purifies_the_spin_and_stays_out_of_the_energy(tmp_path):
    """The singlet and the triplet of two far hydrogen atoms have nearly one energy, and UHF mixes them."""
    settings = [
        "molecule={atoms: H 0 0 0; H 0 0 5, unit: bohr}",
        "ansatz={layers: 1, width: 8, determinants: 2}",
    ]
    settings += [
        "sampler={walkers: 64, moves: 4, exchanges: 1, burn_in: 20}",
        "pretrain={steps: 100, method: uhf}",
    ]
    plain, penalised = tmp_path / "0", tmp_path / "1"
    for directory in (plain, penalised):
        training = f"train={{steps: 150, spin_penalty: {directory.name}}}"
        qmc("run", "H", *settings, training, "evaluate.steps=50", "-o", directory)
    assert "spin_contamination" in result(plain)["warning_kinds"]
    assert result(penalised)["observables"]["spin_squared"]["value"] < 0.05
    # The first step is measured before any update.
    first, other = (columns(directory / "train.csv") for directory in (penalised, plain))
    assert first["spin_squared"][0] > 0.01
    assert first["energy"][0] == pytest.approx(other["energy"][0], abs=1e-4)


def test_ase_reads_the_density_in_the_inputs_frame(chemistry_run):
    with (chemistry_run / "density.cube").open() as file:
        cube = read_cube(file)
    observed, spacing = result(chemistry_run)["observables"], cube["spacing"][0, 0] / Bohr
    electrons = cube["data"] * spacing**3
    assert electrons.sum() == pytest.approx(observed["density"]["value"], rel=1e-5) == 2
    np.testing.assert_allclose(cube["atoms"].positions / Bohr, [[0, 0, 0], [0, 0, 3.015]], atol=1e-6)
    centre = cube["origin"] / Bohr + spacing * (np.indices(electrons.shape) * electrons).sum((1, 2, 3)) / 2
    # Four standard errors of rounding 132 positions to voxels.
    np.testing.assert_allclose([0, 0, 3.015] - 2 * centre, observed["dipole"]["value"], atol=0.2 * spacing)
    assert (chemistry_run / "density.png").read_bytes().startswith(b"\x89PNG")


def test_a_grid_past_the_limit_is_refused():
    with pytest.raises(InputError, match="density_spacing"):
        Grid.around(molecule("He"), EvaluateSettings(density_spacing=1e-3))


def test_neither_the_shards_nor_a_stop_change_them(chemistry_run, tmp_path):
    python(PLANTED, "SIGUSR1@evaluate:3:1", "run", *CHEMISTRY_JOB, "-o", tmp_path, ranks=3, status=75)
    qmc("resume", tmp_path, "run.backend=pmap", "run.local_devices=2")
    for table in ("train.csv", "evaluate.csv"):
        for name in ("energy", "spin_squared"):
            np.testing.assert_allclose(
                *(columns(x / table)[name] for x in (tmp_path, chemistry_run)), atol=1e-9
            )
    found, expected = (result(folder)["observables"] for folder in (tmp_path, chemistry_run))
    assert list(found) == ["spin_squared", "forces", "dipole", "energy_terms", "density"]
    for name in found:
        for key in ("value", "error"):
            pair = [
                list(x.values()) if isinstance(x, dict) else x
                for x in (found[name][key], expected[name][key])
            ]
            np.testing.assert_allclose(*pair, atol=1e-8, equal_nan=False)
    assert (tmp_path / "density.cube").read_text() == (chemistry_run / "density.cube").read_text()
