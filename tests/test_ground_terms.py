"""The multiplicity that is assumed, and when the user is asked for it instead."""

import ase
import pytest
from ase.collections import g2
from processes import ROOT, TINY_RUN, python, refusal
from pyscf import gto
from test_input import from_file

import qmc_mpi
from qmc_mpi.config.loading import load
from qmc_mpi.errors import InputError
from qmc_mpi.molecule.spin_check import check_assumed_multiplicity

# By charge: the ground levels in NIST's Atomic Spectra Database, and the anions' from photodetachment.
ATOMS = {
    0: {"Ti": 3, "Cr": 7, "Ni": 3, "Nb": 6, "Ru": 5, "Pd": 1, "La": 2, "Ce": 1, "Gd": 9, "W": 5, "Pt": 3},
    1: {"Sc": 3, "V": 5, "Cr": 6, "Fe": 6, "Co": 3, "Ni": 2, "Cu": 1, "Y": 1, "La": 3, "Gd": 10, "Hf": 2},
    2: {"Ti": 3, "Mn": 6, "Ni": 3, "Ce": 3},
    3: {"Cr": 4, "Fe": 6, "Gd": 8},
    -1: {"B": 3, "C": 4, "Cr": 6, "Cu": 1},
}
# The collection's two carbenes in an excited state.
EXCITED = ("CH2_s1A1d", "SiH2_s3B1d")
# A triplet, which no table here lists.
LITHIUM_NITRIDE = "Li 0 0 0; N 0 0 1.87"


def test_atoms_and_ions_get_their_measured_ground_term():
    for charge, expected in ATOMS.items():
        assert {
            x: qmc_mpi.make_molecule(f"{x} 0 0 0", charge=charge).multiplicity for x in expected
        } == expected


@pytest.mark.filterwarnings("ignore:In angstrom")
def test_the_g2_molecules_get_the_multiplicities_that_ase_lists():
    for name in set(g2.names) - set(EXCITED):
        listed = g2[name]
        found = qmc_mpi.make_molecule(ase.Atoms(listed.numbers, listed.positions))
        assert found.multiplicity == 1 + round(listed.get_initial_magnetic_moments().sum()), name


def test_the_ground_term_holds_however_the_molecule_arrives(tmp_path):
    atoms = "O 0 0 0; O 0 0 1.208"
    assert from_file(tmp_path, atoms.replace("; ", "\n")).molecule.multiplicity == 3
    assert load("He", [f"molecule.atoms={atoms}"]).molecule.multiplicity == 3
    assert load("NO", ["molecule.charge=-1"]).molecule.multiplicity == 3
    assert qmc_mpi.make_molecule(qmc_mpi.make_molecule(atoms, charge=1), charge=0).multiplicity == 3
    assert qmc_mpi.make_molecule("B; B 1 1.59").multiplicity == 3
    assert qmc_mpi.make_molecule("C; C 1 1.24").multiplicity == 1


def test_a_mole_keeps_its_spin_but_says_if_that_may_be_a_default():
    mole = gto.M(atom="O 0 0 0; O 0 0 1.208")
    with pytest.warns(UserWarning, match="ground state has multiplicity 3"):
        assert qmc_mpi.make_molecule(mole).multiplicity == 1
    assert "WARNING" not in "".join(qmc_mpi.make_molecule(mole, multiplicity=1).notes)


@pytest.mark.parametrize(
    ("atoms", "is_asked"),
    [
        (LITHIUM_NITRIDE, True),
        ("N 0 0 0; H 0 0 1.04; He 4 0 0", True),
        ("H 0 0 0; H 0 0 5", False),
        ("Li 0 0 0; H 0 0 6", False),
        ("N 0 0 0; N 0 0 3", False),
        ("O; O 1 1.28; O 1 1.28 2 116.8", False),
        ("O; H 1 0.96; H 1 3 2 104.5", False),
        ("H 0 0 0; H 1.2 0 0; H 0 1.2 0; H 1.2 1.2 0", False),
    ],
)
def test_only_a_lower_state_of_higher_spin_is_asked_about(atoms, is_asked):
    molecule = load("He", [f"molecule.atoms={atoms}"]).molecule
    if is_asked:
        with pytest.raises(InputError, match="Hartree-Fock puts 3 below 1"):
            check_assumed_multiplicity(molecule, "6-31g")
    else:
        check_assumed_multiplicity(molecule, "6-31g")


@pytest.mark.parametrize(
    ("command", "ranks"), [(["run"], 2), (["scan", "scan.lengths=[1.8, 1.9]"], None)], ids=["ranks", "scan"]
)
def test_a_command_asks_before_it_writes(tmp_path, command, ranks):
    arguments = [command[0], "He", "-o", tmp_path / "run", f"molecule.atoms={LITHIUM_NITRIDE}", *command[1:]]
    assert "Set molecule.multiplicity" in refusal("-m", "qmc_mpi", *arguments, *TINY_RUN, ranks=ranks)
    assert not list(tmp_path.iterdir())


def test_a_script_is_asked_unless_it_carries_on_a_stored_run(tmp_path):
    script = f"""
import os, ase, pytest, qmc_mpi, qmc_mpi.ase
settings = qmc_mpi.make_settings(
    ansatz=dict(layers=1, width=4, determinants=1), sampler=dict(walkers=8, burn_in=0),
    pretrain=dict(steps=0), train=dict(steps=0), evaluate=dict(steps=0),
)
molecule = qmc_mpi.make_molecule("{LITHIUM_NITRIDE}")
atoms = ase.Atoms("LiN", [(0, 0, 0), (0, 0, 1.87)])
atoms.calc = qmc_mpi.ase.QmcMpi(qmc_mpi.make_settings(settings, evaluate=dict(steps=4)), "run")
for call in (lambda: qmc_mpi.run(molecule, settings, "run"), atoms.get_potential_energy):
    with pytest.raises(qmc_mpi.InputError, match="puts 3 below 1"):
        call()
assert not any(files for _, _, files in os.walk("."))
qmc_mpi.run(qmc_mpi.make_molecule(molecule, multiplicity=1), settings, "run")
assert qmc_mpi.run(molecule, settings, "run").molecule.multiplicity == 1
"""
    python("-c", script, cwd=tmp_path)


def test_a_new_geometry_inherits_no_charge_spin_or_unit(tmp_path):
    (tmp_path / "o2.xyz").write_text("2\nmult=3\nO 0 0 0\nO 0 0 1.208\n")
    (tmp_path / "old.xyz").write_text("H 0 0 0\nH 0 0 2\n")
    (tmp_path / "old.yaml").write_text("molecule: {file: old.xyz, unit: bohr, charge: 1, multiplicity: 2}")
    expected = load(str(tmp_path / "o2.xyz")).molecule
    for settings in (ROOT / "examples/water.yaml", tmp_path / "old.yaml"):
        assert load(str(settings), [f"molecule.file={tmp_path / 'o2.xyz'}"]).molecule == expected
    again = load(str(tmp_path / "old.yaml"), [f"molecule.file={tmp_path / '.' / 'old.xyz'}"])
    assert again.molecule == load("H2+").molecule
    typed = load(str(ROOT / "examples/h2.yaml"), ["molecule.atoms=H 0 0 0; H 0 0 0.74"])
    assert typed.molecule.coordinates[1][2] == pytest.approx(1.3984, abs=1e-4)
    assert "old one's molecule.unit=bohr" in typed.warnings[0]
