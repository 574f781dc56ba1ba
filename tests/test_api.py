"""The Python API, against the command line and against PySCF's and ASE's own objects."""

import json

import ase
import numpy as np
import pytest
from processes import RIG_JOB, ROOT, TINY_RUN, assert_same_energies, columns, python, result
from pyscf import gto
from pyscf.pbc import gto as periodic

import qmc_mpi
from qmc_mpi.api.building import calculation_of
from qmc_mpi.config.loading import load
from qmc_mpi.config.own_parts import OwnParts

SCRIPT = ROOT / "tests/scripts/with_api.py"


def seen_by_ranks(case, folder, ranks=None, job=RIG_JOB[1:], **options):
    python(SCRIPT, case, folder, *job, ranks=ranks, **options)
    return [json.loads((folder / f"rank-{rank}.json").read_text()) for rank in range(ranks or 1)]


def test_importing_and_help_load_nothing_slow():
    code = """
import sys, qmc_mpi
from qmc_mpi.cli import main
main(["--help"])
assert not {"numpy", "pydantic", "jax", "mpi4py", "matplotlib"} & sys.modules.keys()
qmc_mpi.make_molecule("He"), qmc_mpi.make_settings(), qmc_mpi.run, qmc_mpi.load_result
assert not {"jax", "mpi4py", "pyscf", "ase.io"} & sys.modules.keys()
from qmc_mpi import *
from jax._src import xla_bridge
assert not xla_bridge.backends_are_initialized() and "mpi4py" not in sys.modules
"""
    assert "report" in python("-c", code).stdout


def test_a_molecule_comes_from_pyscf_ase_text_or_a_file():
    mole = gto.M(atom="O 0 0 0; H1 0 0 0.97", charge=1, spin=2)
    atoms = ase.Atoms("OH", [(0, 0, 0), (0, 0, 0.97)], charges=[1, 0], magmoms=[2, 0])
    typed = qmc_mpi.make_molecule("O 0 0 0; H 0 0 0.97", charge=np.int64(1), multiplicity=3)
    for found in (typed, *map(qmc_mpi.make_molecule, (mole, atoms, typed))):
        assert (found.symbols, found.charge, (found.n_up, found.n_down)) == (("O", "H"), 1, mole.nelec)
        assert found.nuclear_repulsion == pytest.approx(mole.energy_nuc(), abs=1e-8)
    assert qmc_mpi.make_molecule(mole, charge=-1).multiplicity == 1
    assert qmc_mpi.make_molecule(ROOT / "examples/water.xyz") == qmc_mpi.make_molecule(
        ROOT / "examples/water.yaml"
    )
    with pytest.warns(UserWarning, match="molecule.unit=bohr"):
        qmc_mpi.make_molecule("Li 0 0 0; H 0 0 3.015")


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: ase.Atoms("He", cell=[9, 9, 9], pbc=[True, False, False]), "a wire"),
        (lambda: periodic.M(atom="He 0 0 0", a=np.diag([4, 4, 30]), dimension=2), "a slab"),
        (lambda: gto.M(atom="C 0 0 0", pseudo="gth-pade", basis="gth-szv"), "GTH"),
        (lambda: gto.M(atom="He 0 0 0; ghost-He 0 0 3"), "ghost atom"),
        (lambda: gto.Mole(), "not built"),
        (lambda: 3, "no molecule"),
    ],
)
def test_what_is_no_plain_molecule_is_refused(make, cause):
    with pytest.raises(qmc_mpi.InputError, match=cause):
        qmc_mpi.make_molecule(make())


def test_settings_are_those_of_the_command_line():
    example, helium = ROOT / "examples/lih.yaml", qmc_mpi.make_molecule("He")
    settings = qmc_mpi.make_settings(example, optimizer={"clip": 3})
    with pytest.warns(UserWarning, match="pair_width"):
        settings = qmc_mpi.make_settings(settings, ansatz={"name": "psiformer"}, optimizer={"name": "spring"})
    words = ["molecule.preset=He", "optimizer={name: spring, clip: 3}", "ansatz.name=psiformer"]
    assert calculation_of(helium, settings, OwnParts()).settings == load(str(example), words).settings
    triplet = {"molecule": {"multiplicity": 3}}
    assert calculation_of(helium, qmc_mpi.make_settings(**triplet), OwnParts()).molecule.n_up == 2
    assert (
        "left out" in calculation_of("He", qmc_mpi.make_settings(example, **triplet), OwnParts()).warnings[0]
    )
    with pytest.raises(qmc_mpi.InputError, match=r"Did you mean 'train\.steps'"):
        qmc_mpi.make_settings(train={"step": 1})


@pytest.mark.parametrize("ranks", [None, 2])
def test_one_script_runs_alone_and_on_ranks_as_the_command_does(serial_rig_job, tmp_path, ranks):
    first, *others = seen = seen_by_ranks("plain", tmp_path, ranks)
    assert_same_energies(tmp_path / "run", serial_rig_job)
    assert result(tmp_path / "run")["ranks"] == (ranks or 1)
    assert all(each["energies"] == [result(tmp_path / "run")["energy"]] * 2 for each in seen)
    lengths = {"pretrain_burn_in": 2, "pretrain": 3, "burn_in": 2, "train": 5, "evaluate": 3}
    assert [step[:2] for step in first["steps"]] == [[x, n + 1] for x in lengths for n in range(lengths[x])]
    told = [values["energy"] for stage, _, values in first["steps"] if stage == "train"]
    assert told == list(columns(tmp_path / "run/train.csv")["energy"])
    assert not any(each["steps"] for each in others)


def test_groups_of_ranks_run_side_by_side_on_their_own_communicators(serial_rig_job, tmp_path):
    seen_by_ranks("groups", tmp_path, 3)
    for name, ranks in (("group-0", 2), ("group-1", 1)):
        assert result(tmp_path / name)["ranks"] == ranks
        assert_same_energies(tmp_path / name, serial_rig_job)


def test_jax_on_several_cards_before_pinning_is_refused_and_start_mends_it(tmp_path):
    cards = {"environment": {"CUDA_VISIBLE_DEVICES": "0,1"}, "job": TINY_RUN}
    for seen in seen_by_ranks("early_jax", tmp_path, 2, **cards):
        assert "Call qmc_mpi.start(settings) first" in seen["refusal"]
    assert not (tmp_path / "run").exists()
    seen_by_ranks("start_first", tmp_path, 2, **cards)
    assert [rank["cuda_visible_devices"] for rank in result(tmp_path / "run")["placement"]] == ["0", "1"]


def test_ranks_with_other_settings_all_raise_and_a_failing_callback_ends_the_job(tmp_path):
    assert all(
        "run.seed is 0 on rank 0" in seen["refusal"] for seen in seen_by_ranks("other_seed", tmp_path, 2)
    )
    assert (
        "ZeroDivisionError" in python(SCRIPT, "bad_callback", tmp_path, *TINY_RUN, ranks=2, status=1).stderr
    )


def test_a_rank_may_come_later_than_the_watchdog_allows_and_independent_tasks_differ(tmp_path):
    seen_by_ranks("late_leader", tmp_path, 2, job=[*TINY_RUN, "run.watchdog=5s"])
    assert result(tmp_path / "run")["ranks"] == 2
    seen_by_ranks("plain", tmp_path, 2, job=[*TINY_RUN, "run.backend=serial"])
    assert [result(tmp_path / f"run/task-{task}")["seed"] for task in (0, 1)] == [0, 1]


def test_a_result_loads_with_its_tables(serial_rig_job, tmp_path):
    found = qmc_mpi.load_result(serial_rig_job)
    assert (found.energy, found.fields) == (result(serial_rig_job)["energy"], result(serial_rig_job))
    np.testing.assert_equal(found.table("train"), columns(serial_rig_job / "train.csv"))
    with pytest.raises(qmc_mpi.InputError, match="holds no run"):
        qmc_mpi.load_result(tmp_path)


def test_the_trained_wavefunction_takes_positions_in_the_inputs_own_frame(tmp_path):
    nuclei = np.array([[10.0, 0, 0], [10, 0, 3]])
    job = ["molecule={atoms: Li 10 0 0; H 10 0 3, unit: bohr}", *TINY_RUN, "run.precision=float64"]
    # So small a rate leaves the parameters with which the last step's walkers were measured.
    python("-m", "qmc_mpi", "run", "H", *job, "optimizer.learning_rate=1e-30", "-o", tmp_path)
    psi = qmc_mpi.load_wavefunction(tmp_path)
    assert psi.local_energy(psi.walkers).mean() == pytest.approx(
        columns(tmp_path / "train.csv")["energy"][-1]
    )
    sign, log_abs = psi(psi.walkers)
    swapped = psi(psi.walkers[:, [1, 0, 2, 3]])
    np.testing.assert_allclose(swapped, (-sign, log_abs), atol=1e-10)
    assert (psi(psi.walkers - nuclei[0])[1] < log_abs - 5).all()

    # Hψ/ψ by finite differences, and the Coulomb terms written out.
    r, h = psi.walkers[0], 1e-4
    shifts = h * np.eye(12).reshape(12, 4, 3)
    kinetic = -0.5 * (np.exp(psi([r + shifts, r - shifts])[1] - log_abs[0]) - 1).sum() / h**2
    attraction = ([3, 1] / np.linalg.norm(r[:, None] - nuclei, axis=-1)).sum()
    repulsion = sum(1 / np.linalg.norm(r[i] - r[j]) for i in range(4) for j in range(i)) + 1
    assert psi.local_energy(r) == pytest.approx(kinetic - attraction + repulsion, abs=1e-3)
    with pytest.raises(qmc_mpi.InputError, match=r"\(\.\.\., 4, 3\)"):
        psi(r[:3])


def test_a_stored_runs_wavefunction_loads_at_a_step_that_a_table_gave():
    """test_stored_methods.py checks the values of stored wavefunctions."""
    psi = qmc_mpi.load_wavefunction(ROOT / "tests/stored/format_1/run", step=np.float64(5))
    assert psi.step == 5
