"""Whole jobs with a finite range: lists that overflow on real ranks, a resume, and the defaults."""

import json
from functools import cache

import numpy as np
import pytest
from processes import ROOT, arrays, columns, python, qmc, result
from pyscf import dft, gto

from qmc_mpi.ansatz import build_wavefunction
from qmc_mpi.ansatz.anchoring import anchored_parameters
from qmc_mpi.ansatz.atomic_basis import atoms_by_element, coarse_and_fine, neighbourhoods
from qmc_mpi.config.carrying_on import with_network_of
from qmc_mpi.config.loading import load
from qmc_mpi.errors import InputError
from qmc_mpi.molecule.hartree_fock import solve_hartree_fock
from qmc_mpi.molecule.spin_projection import StartingState
from qmc_mpi.storage.run_directory import RunDirectory
from qmc_mpi.workflows.transfer import with_earlier_settings

JOB = [
    "H",
    "molecule={atoms: Be 0 0 0; H 0 0 2.5; H 0 0 -2.5; H 0 3 0, unit: bohr, multiplicity: 2}",
    "molecule.ecp={Be: ccecp}",
    "ansatz={range: 4, width: 4, pair_width: 2}",
    "sampler={walkers: 7, burn_in: 0}",
    "train={steps: 4, spin_penalty: 0.1}",
    "evaluate.steps=0",
    "run.precision=float64",
]
AMPLE, TOO_FEW = 8, -2
PMAP = ("run.backend=pmap", "run.local_devices=2")


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    @cache
    def launched(spare, *overrides, ranks=None, stop_at=None):
        folder = tmp_path_factory.mktemp("ranged") / "run"
        for stop in ([f"train.steps={stop_at}"], []) if stop_at else ([],):
            words = ("run", *JOB, *overrides, *stop, "-o", folder)
            python(ROOT / "tests/scripts/crowded.py", spare, *words, ranks=ranks)
        return folder

    return launched


def overflows(folder):
    return (folder / "run.log").read_text().count("A neighbour list overflowed")


@pytest.mark.parametrize(
    ("ranks", "overrides"),
    [(2, ()), *(pytest.param(*x, marks=pytest.mark.accuracy) for x in ((3, ()), (None, PMAP)))],
    ids=["2 ranks", "3 ranks", "pmap"],
)
def test_shards_whose_lists_overflow_follow_a_serial_run_with_room(runs, ranks, overrides):
    crowded, ample = runs(TOO_FEW, *overrides, ranks=ranks), runs(AMPLE)
    assert overflows(crowded) > overflows(ample) == 0
    found, expected = (columns(folder / "train.csv") for folder in (crowded, ample))
    assert len(set(found["energy"])) == 4
    assert not found["skipped"].any()
    for name in ("energy", "acceptance", "spin_squared"):
        np.testing.assert_allclose(found[name], expected[name], 0, 1e-8, False, name)


def test_a_resumed_run_keeps_its_lists_and_its_bits(runs):
    resumed, unbroken = runs(TOO_FEW, ranks=2, stop_at=2), runs(TOO_FEW, ranks=2)
    assert overflows(resumed) == overflows(unbroken)
    np.testing.assert_equal(*(arrays(run / result(run)["checkpoint"]) for run in (resumed, unbroken)))


@pytest.mark.accuracy
@pytest.mark.timeout(1800)
def test_it_works_with_spring_forces_dmc_and_bench(tmp_path):
    measured = "evaluate={steps: 4, observables: [forces, dipole, energy_terms]}"
    qmc("run", *JOB, "optimizer.name=spring", measured, "-o", tmp_path / "run")
    assert np.isfinite(result(tmp_path / "run")["observables"]["forces"]["value"]).all()
    qmc("dmc", tmp_path / "run", "dmc={steps: 4, equilibration: 2, time_step: 0.01, walkers: 16}")
    assert np.isfinite(result(tmp_path / "run")["dmc"]["energy"])
    assert min(json.loads(qmc("bench", *JOB, "--steps", 2, "--json").stdout)["phases"].values()) >= 0


def chosen(*overrides, source=ROOT / "examples/benzene.xyz", stored=None):
    found = with_earlier_settings(load(str(source), ["run.device=cpu", *overrides]), stored).settings
    return found, (found.ansatz.range, found.ansatz.layers, found.sampler.name, found.sampler.moves)


RANGED, UNLIMITED = (3, 1, "sweep", 1), (None, 1, "scaled", 10)


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ([], RANGED),
        (["recipe=standard"], RANGED),
        (["ansatz.range=null"], UNLIMITED),
        (["ansatz.range=5", "sampler.moves=2"], (5, 1, "sweep", 2)),
        (["recipe=quick", "ansatz.layers=2"], (None, 2, "scaled", 10)),
        (["sampler.name=scaled"], (3, 1, "scaled", 10)),
        (["recipe=production"], (None, 4, "metropolis", 10)),
        (["molecule.atoms=Kr 0 0 0"], UNLIMITED),
        ([f"molecule.file={ROOT / 'examples/water-dimer.xyz'}"], UNLIMITED),
    ],
    ids=str,
)
def test_the_recipes_choose_the_range_and_its_sampler_by_size(overrides, expected):
    assert chosen(*overrides)[1] == expected


def test_a_stored_run_keeps_its_range_and_a_changed_one_changes_its_sampler(tmp_path):
    unlimited, ranged = RunDirectory(tmp_path / "unlimited"), RunDirectory(tmp_path / "ranged")
    unlimited.create(chosen("ansatz.range=null")[0])
    ranged.create(chosen()[0])
    assert chosen(stored=unlimited.stored_settings())[0].flat() == unlimited.stored_settings().flat()
    adam = chosen("optimizer.name=adam", source=ranged.path / "config.yaml")[0].optimizer
    assert adam == chosen("optimizer.name=adam")[0].optimizer
    warm = with_network_of(
        load(str(ROOT / "examples/benzene.xyz"), ["recipe=quick"]), unlimited.stored_settings()
    )
    assert warm.settings.flat() == unlimited.stored_settings().flat() | {"run.device": "auto"}
    assert chosen("ansatz.range=3", source=unlimited.path / "config.yaml")[1] == RANGED
    assert chosen("ansatz.range=null", source=ranged.path / "config.yaml")[1] == UNLIMITED
    assert chosen("sampler.name=metropolis", source=ranged.path / "config.yaml")[1] == (
        3,
        1,
        "metropolis",
        10,
    )
    assert chosen("ansatz.name=ferminet", source=ranged.path / "config.yaml")[1] == (
        None,
        3,
        "metropolis",
        10,
    )


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ("layers=2", "needs ansatz.layers=1"),
        ("virtuals=4", "needs ansatz.virtuals=0"),
        ("name=lapnet", "not to lapnet"),
    ],
)
def test_what_a_range_rules_out_is_refused(other, message):
    with pytest.raises(InputError, match=message):
        chosen("ansatz.range=3", f"ansatz.{other}")


def test_the_start_keeps_far_fragments_apart_and_keeps_the_determinant():
    atoms = "H 0 0 0; H 0 0 1.4; H 20 0 0; H 20 0 1.4"
    calculation = load(
        "H", [f"molecule={{atoms: {atoms}, unit: bohr}}", "ansatz={range: 3, determinants: 1}"]
    )
    found = calculation.molecule
    start = StartingState.of(solve_hartree_fock(found, "rhf", "auto")[0], 1, projects=False)
    random = build_wavefunction(calculation.settings.ansatz, found).initial_parameters(
        np.random.default_rng(0), float
    )
    mole = gto.M(atom=list(zip(found.symbols, found.centred_coordinates, strict=True)), unit="bohr")
    grid = dft.Grids(mole).set(level=0).build()
    around = neighbourhoods(atoms_by_element(found), grid.coords, found.nuclei(float))
    basis = np.hstack(coarse_and_fine(around))
    # A start that picks its orbitals, as CASSCF's does, is not localized.
    starts = start._replace(picks=np.arange(4)[None]), start
    canonical, localized = (anchored_parameters(random, found, x, is_ranged=True) for x in starts)

    def left_shares(parameters, layer):
        weights = parameters[f"{layer}_up/weight"][:, :2]
        densities = grid.weights[:, None] * (basis[:, : len(weights)] @ weights) ** 2
        return np.sort(densities[grid.coords[:, 0] < 0].sum(0) / densities.sum(0))

    for layer in ("orbitals", "envelopes"):
        np.testing.assert_allclose(left_shares(localized, layer), [0, 1], atol=1e-4)
    assert 0.4 < left_shares(canonical, "envelopes").mean() < 0.6
    projectors = [
        x @ np.linalg.pinv(x) for x in (each["orbitals_up/weight"][:, :2] for each in (canonical, localized))
    ]
    np.testing.assert_allclose(*projectors, atol=1e-3)
