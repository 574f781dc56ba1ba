"""Crystals as other programs write them, and all that a periodic cell refuses."""

import json
import re

import ase.build
import numpy as np
import pytest
from periodic_systems import GAS, HYDROGEN, LIH
from pyscf.pbc import gto
from systems import molecule
from test_input import from_file

import qmc_mpi
from qmc_mpi.api.building import calculation_of
from qmc_mpi.ase import QmcMpi
from qmc_mpi.cli import main
from qmc_mpi.config.own_parts import OwnParts
from qmc_mpi.errors import InputError

ROWS = "0 2.0305 2.0305\n2.0305 0 2.0305\n2.0305 2.0305 0\n"
ATOMS = "Li 0 0 0\nH 2.0305 2.0305 2.0305\n"
EXTENDED = f'2\nLattice="{" ".join(ROWS.split())}" pbc="T T T"\n{ATOMS}'
POSCAR = f"rock salt\n1.0\n{ROWS}Li H\n1 1\nDirect\n0 0 0\n0.5 0.5 0.5\n"
CIF = """data_LiH
_cell_length_a 4.061(1)
_cell_length_b 4.061(1)
_cell_length_c 4.061(1)
_cell_angle_alpha 90
_cell_angle_beta 90
_cell_angle_gamma 90
_symmetry_space_group_name_H-M 'F m -3 m'
loop_
_atom_site_label
_atom_site_fract_x
_atom_site_fract_y
_atom_site_fract_z
_atom_site_occupancy
Li1 0 0 0 1.0
H1 0.5 0.5 0.5 1.0
"""
BATCH = ["batch", "--scheduler", "slurm", "--"]
# Hartree, of the nuclei in one primitive cell.
REPULSION = -3.4132007


@pytest.mark.parametrize(
    ("name", "text", "cells"),
    [
        ("a.xyz", EXTENDED, 1),
        ("a.extxyz", EXTENDED.replace(' pbc="T T T"', ""), 1),
        ("POSCAR", POSCAR, 1),
        ("a.vasp", POSCAR.replace("1.0\n", "2.0305\n").replace(ROWS, "0 1 1\n1 0 1\n1 1 0\n"), 1),
        ("LiH_CONTCAR", POSCAR + "\n0 0 0\n0 0 0\n", 1),
        ("a.cif", CIF.replace("Li1", "LI1"), 4),
        ("a.cif", CIF.replace("_label", "_type_symbol").replace("Li1", "LI1+"), 4),
    ],
)
def test_every_programs_file_gives_the_same_crystal(tmp_path, name, text, cells):
    for saved in (text, text.replace("\n", "\r\n").encode("utf-8-sig")):
        crystal = from_file(tmp_path, saved, name).molecule
        assert (crystal.n_up, crystal.n_down) == (2 * cells, 2 * cells)
        assert crystal.nuclear_repulsion == pytest.approx(cells * REPULSION, abs=1e-6)


def test_objects_give_the_same_crystal():
    for given in (ase.build.bulk("LiH", "rocksalt", a=4.061), gto.M(atom=ATOMS, a=ROWS)):
        crystal = qmc_mpi.make_molecule(given, crystal={"supercell": [2, 1, 1]})
        assert (crystal.n_up, crystal.n_down) == (4, 4)
        assert crystal.nuclear_repulsion == pytest.approx(2 * REPULSION, abs=1e-6)


def test_a_molecule_in_a_box_is_a_molecule(tmp_path):
    boxed = '2\nLattice="9.0 0.0 0.0 0.0 9.0 0.0 0.0 0.0 9.0" pbc="F F F"\nLi 0 0 0\nH 0 0 1.6\n'
    assert from_file(tmp_path, boxed).molecule.cell is None
    assert "17 bohr of vacuum" in from_file(tmp_path, boxed.replace("F F F", "T T T")).warnings[0]
    assert qmc_mpi.make_molecule(ase.Atoms("He", cell=[9, 9, 9])).cell is None


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.xyz", EXTENDED.replace("T T T", "T T F"), "a slab"),
        ("a.xyz", EXTENDED.replace("T T T", "TFF"), "a wire"),
        ("a.xyz", EXTENDED.replace("H 2.0305", "H 0"), "on an image of it"),
        ("a.cif", CIF.replace("0.5 1.0", "0.5 0.5"), "partly occupied"),
        ("POSCAR", POSCAR.replace("2.0305 2.0305 0\n", "0 2.0305 2.0305\n"), "no volume"),
        ("a.cif", CIF + "Na1 0 0 0 1.0\n", "partly occupied"),
        ("a.cif", CIF.replace("Li1", "NA1"), "either of two elements"),
        ("a.cif", CIF.replace("F m -3 m", "F d -3 m"), "List the symmetry"),
        ("a.cif", CIF.replace("H-M 'F m -3 m'", "Hall '-F 4 2 3'"), "List the symmetry"),
        ("POSCAR", POSCAR.replace("rock salt", "B1 LiH").replace("Li H\n", ""), "not named"),
        ("POSCAR", POSCAR + "0.2 0.2 0.2\n", "line 11: there are more atoms"),
        ("POSCAR", POSCAR.removesuffix("0.5 0.5 0.5\n"), "cannot read"),
    ],
)
def test_a_file_that_is_no_whole_crystal_is_refused(tmp_path, name, text, cause):
    with pytest.raises(InputError, match=cause):
        from_file(tmp_path, text, name)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["inspect", LIH, "molecule.charge=1"], "must be neutral"),
        (["inspect", LIH, "states.count=2"], "several states"),
        (["inspect", LIH, "evaluate.observables=[forces]"], "forces"),
        (["inspect", LIH, "ansatz.range=3"], "ansatz.range"),
        (["inspect", LIH, "crystal.twist=1/4", "run.laplacian=loop"], "complex twist"),
        (["inspect", LIH, "crystal.supercell=1 1 0"], "one plane"),
        (["inspect", LIH, "molecule.preset=H2"], "old atoms"),
        (["inspect", GAS, "crystal.supercell=2"], "fills a cube"),
        (["inspect", GAS, "electron_gas.n_down=8"], "Exchange the two"),
        (["inspect", "H2", "crystal.twist=0.5"], "no lattice"),
        (["inspect", "H2", "evaluate.observables=[structure_factor]"], "needs a periodic cell"),
        ([*BATCH, "run", GAS, "crystal.twists=2"], "qmc-mpi scan"),
        ([*BATCH, "scan", LIH, "scan.lengths=[2, 3]"], "only crystal.twists"),
        ([*BATCH, "relax", LIH], "periodic cell"),
    ],
)
def test_what_a_cell_cannot_do_is_refused_by_name(capsys, tmp_path, monkeypatch, words, cause):
    monkeypatch.chdir(tmp_path)
    assert main(words) == 2
    assert cause in capsys.readouterr().err
    assert not [*tmp_path.iterdir()]


def test_the_calculator_refuses_a_crystal(tmp_path):
    atoms = ase.build.bulk("LiH", "rocksalt", a=4.061)
    atoms.calc = QmcMpi(directory=tmp_path)
    with pytest.raises(InputError, match="periodic cell"):
        atoms.get_potential_energy()


def test_inspect_lists_the_twists_and_batch_takes_them(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(["inspect", GAS, "crystal.twists=2", "--json"]) == 0
    assert "Symmetry leaves 4 of the grid's 8 twists." in json.loads(capsys.readouterr().out)["notes"]
    assert main([*BATCH, "scan", GAS, "crystal.twists=2"]) == 0
    assert re.search("scan .*crystal.twists=2", capsys.readouterr().out)


def test_a_scripts_settings_change_its_cell_or_say_that_they_do_not():
    def resolved(system, **sections):
        return calculation_of(system, qmc_mpi.make_settings(**sections), OwnParts())

    gas, crystal = qmc_mpi.make_electron_gas(1, 7, 7, twist=0.25), molecule(*HYDROGEN)
    assert resolved(gas).settings.crystal.twist == (0.25,) * 3
    assert resolved(gas, crystal={"twist": 0}).settings.crystal.twist == (0,) * 3
    assert "left out" in resolved(gas, electron_gas={"rs": 2}).warnings[0]
    larger = resolved(crystal, crystal={"supercell": 2}).molecule
    assert (larger.n_up, larger.n_down) == (4, 4)
    np.testing.assert_array_equal(larger.cell.simulation.vectors, 8 * np.eye(3))
    with pytest.raises(InputError, match="make_molecule"):
        resolved(crystal, crystal={"lattice": 5})
