"""The reference energy, and the limit that a verdict names."""

import re

import numpy as np
import pytest
from processes import FAULTY, TINY_RUN, python, qmc, result

from qmc_mpi.config.loading import load
from qmc_mpi.estimators.verdict import Evidence, Target, limit_of
from qmc_mpi.molecule.correlation import estimate_energy
from qmc_mpi.molecule.formula import formula_of


def evidence(
    *, above, error=2e-4, steps=2000, fall=0.0, jitter=0.0, walkers=256, kinds=(), width=32, uncertainty=0
):
    """`fall` is the variance's over the training, and `jitter` is how far the training lies higher."""
    noise = 1e-3 * np.random.default_rng(0).standard_normal(steps)
    training = {"energy": -1 + above + jitter + noise, "variance": np.linspace(1, 1 - fall, steps)}
    return Evidence(-1 + above, error, kinds, training, walkers, Target(-1, uncertainty), False, width)


@pytest.mark.parametrize(
    ("limit", "case"),
    [
        ("steps", {"above": -1e-3, "uncertainty": 0.05, "fall": 0.5}),
        ("none", {"above": 1e-3}),
        ("steps", {"above": 0.02, "steps": 20}),
        ("steps", {"above": 0.02, "fall": 0.5}),
        ("steps", {"above": 3e-3, "error": 3e-3, "fall": 0.5}),
        ("network", {"above": 0.02}),
        ("network", {"above": 0.02, "fall": 0.5, "width": 2}),
        ("walkers", {"above": 0.02, "walkers": 8}),
        ("walkers", {"above": 0.02, "jitter": 0.03}),
        ("spin", {"above": -0.02, "kinds": ["spin_contamination"]}),
        ("sampling", {"above": 3e-3, "error": 3e-3}),
    ],
)
def test_the_limit_follows_from_the_evidence(limit, case):
    assert limit_of(evidence(**case)) == limit


# Exact energies, and Hartree-Fock's in a complete basis.
@pytest.mark.parametrize(
    ("system", "exact", "hartree_fock"),
    [("He", -2.903724, -2.861680), ("Li", -7.478060, -7.432751), ("H", -0.5, -0.5)],
)
def test_the_reference_is_the_exact_energy_within_its_uncertainty(system, exact, hartree_fock):
    molecule = load(system).molecule
    found = estimate_energy(molecule, "ccsd(t)", 0, is_restricted=molecule.multiplicity == 1)
    assert abs(found.energy - exact) < found.uncertainty < 0.005
    assert found.hf_energy == pytest.approx(hartree_fock, abs=found.uncertainty)
    assert estimate_energy(load("N2").molecule, "auto", 1e-3, is_restricted=True) is None


@pytest.mark.parametrize(("atom", "is_bound"), [("He", False), ("H", True)])
def test_an_anion_that_does_not_exist_is_told_so_and_gets_no_advice(tmp_path, atom, is_bound):
    job = [
        f"molecule.atoms={atom} 0 0 0",
        "molecule.charge=-1",
        "optimizer.name=adam",
        "reference.method=ccsd(t)",
    ]
    shown = qmc("run", "H", *TINY_RUN, *job, "-o", tmp_path).stdout
    found = result(tmp_path)
    assert ("unbound_electron" not in found["warning_kinds"]) == is_bound
    assert (found["verdict"]["command"] is not None) == ("Run 'qmc-mpi resume" in shown) == is_bound
    assert "Correlation energy gained" in shown


@pytest.mark.parametrize(
    "text", ["H2O", "NH3", "LiH", "CH4", "HF", "NaCl", "CO2", "C2H6O", "OH", "SiH4", "H2S", "NaOH"]
)
def test_formulas_read_as_chemists_write_them(text):
    symbols = [
        symbol for symbol, count in re.findall(r"([A-Z][a-z]?)(\d*)", text) for _ in range(int(count or 1))
    ]
    assert formula_of(symbols) == formula_of(symbols[::-1]) == text


def test_a_job_that_dies_in_the_reference_keeps_its_energy(tmp_path):
    job = ["run", "H", *TINY_RUN, "optimizer.name=adam", "reference.method=mp2", "-o", tmp_path]
    python(FAULTY, "death_in_reference", *job, status=9)
    assert result(tmp_path)["samples"] == 32
    assert "holds this run, finished" in qmc(*job).stdout
