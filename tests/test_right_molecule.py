"""Input that is easily taken for another molecule: it is read right, or refused with the cause."""

import re
import warnings
from pathlib import Path

import ase
import numpy as np
import pyscf
import pytest
from ase.collections import g2
from geometry_samples import BOHR, MOLFILE, xyz
from pyscf import gto, scf
from pyscf.gto.basis import parse_nwchem, parse_nwchem_ecp
from pyscf.tools import molden
from test_input import from_file

import qmc_mpi
from qmc_mpi.api.building import calculation_of
from qmc_mpi.config.loading import load
from qmc_mpi.config.own_parts import NO_PARTS
from qmc_mpi.config.scanning import load_scan
from qmc_mpi.errors import InputError
from qmc_mpi.molecule.nwchem import parse_basis, parse_pseudopotential
from qmc_mpi.molecule.pseudopotential import Pseudopotential
from qmc_mpi.molecule.pyscf_bridge import chosen_bases

TABLES = Path(pyscf.__file__).parent / "gto/basis"
WATER = "O 0 0 0\nH 0.96 0 0\nH 0 0.96 0\n"
GAUSSIAN = "%chk=a\n# hf\n\ntitle\n\n1 2\n"
JAQMC = "system:\n  atoms:\n" + "".join(
    f"  - {{symbol: {symbol}, coords: [{x / BOHR}, {y / BOHR}, 0]}}\n"
    for symbol, x, y in (("O", 0, 0), ("H", 0.96, 0), ("H", 0, 0.96))
)


def commented(comment, formula):
    rows = [f"{symbol} 0 0 {1.2 * index}\n" for index, symbol in enumerate(ase.Atoms(formula).symbols)]
    return f"{len(rows)}\n{comment}\n{''.join(rows)}"


def pdb(atoms, names=None):
    return "".join(
        f"HETATM{n:5d} {names[n] if names else ' X':4} LIG A   1    {x:8.3f}{y:8.3f}{z:8.3f}  1.00  0.00"
        f"{'' if names else symbol:>12}\n"
        for n, (symbol, (x, y, z)) in enumerate(zip(atoms.symbols, atoms.positions, strict=True))
    )


def molfile(symbols, bonds, end=""):
    return (
        f"name\n  program           3D\n\n{len(symbols):3}{len(bonds):3}  0  0  0  0  0  0  0  0999 V2000\n"
        + "".join(f"{1.2 * n:10.4f}{0:10.4f}{0:10.4f} {x:3} 0  0  0  0\n" for n, x in enumerate(symbols))
        + "".join(f"{n:3}{n + 1:3}{order:3}  0\n" for n, order in enumerate(bonds, 1))
        + f"{end}M  END\n"
    )


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.extxyz", f'3\nProperties=species:S:1:pos:R:3 "charge"=1 pbc={{F F F}}\n{WATER}'),
        ("a.extxyz", f"3\nProperties=species:S:1:pos:R:3 by=Ann's total_charge = 1 total_spin=2\n{WATER}"),
        ("a.extxyz", f'3\nProperties=species:S:1:pos:R:3 comment="H2O+"\n{WATER}'),
        ("a.inp", f"! UHF\n%pal nprocs 2 end\n*  XYZ  1  2  # ion\n{WATER}*\n%scf\n MaxIter 300\nend\n"),
        (
            "a.inp",
            f"! Bohrs\n*xyz 1 2\nO(1) 0 0 0\nH {0.96 / BOHR}$ 0 0 M=2.0\nH 0 {0.96 / BOHR} 0\nDA 1 1 1\n*",
        ),
        ("a.inp", "* int 1 2\nO 0 0 0 0 0 0\nH 1 0 0 0.96 0 0\nH 1 2 0 0.96 90 0\n*\n"),
        ("a.inp", "* gzmt 1 2\nO\nH 1 0.96\nH 1 0.96 2 90\n*\n"),
        ("a.gjf", GAUSSIAN + WATER.replace("O", "O(PDBName=O,ResName=HOH,ResNum=1_A)")),
        ("a.gjf", GAUSSIAN + WATER.replace("O", "O-OW--0.83") + "X 1 1 1\n"),
        ("a.gjf", GAUSSIAN + "O\nX 1 1.\nH 1 roh 2 a\nH 1 Roh 2 A 3 -d 0\n\nROH=0.96\nA 45.\nD = 180.\n"),
        ("a.gjf", GAUSSIAN + WATER + "\n--Link1--\n%chk=a\n# freq Geom=AllCheck\n\n"),
        ("a.yaml", "molecule: {atoms: O; H 1 0.96; H 1 0.96 2 90, charge: 1}"),
        ("a.yml", JAQMC + "  electron_spins: [5, 4]\ntrain: {run: {iterations: 5}}\n"),
        ("a.yml", JAQMC + "  total_charge: 1\n  s_z: 0.5\n"),
    ],
)
def test_other_programs_files_give_the_water_cation(tmp_path, name, text):
    found = from_file(tmp_path, text, name)
    assert (found.molecule.formula, found.molecule.charge, found.molecule.multiplicity) == ("H2O", 1, 2)
    assert found.molecule.nuclear_repulsion == pytest.approx((16 + 0.5**0.5) * BOHR / 0.96)
    assert not found.warnings


def test_a_z_matrix_has_the_distances_that_pyscf_gives_it():
    text = "O; O 1 1.47; H 1 0.97 2 99; H 2 0.96 1 101 3 115; F 3 1.9 1 120 2 -60"
    found = np.array(qmc_mpi.make_molecule(text).coordinates)
    distances = np.linalg.norm(found[:, None] - found, axis=-1)
    np.testing.assert_allclose(distances, gto.inter_distance(gto.M(atom=text, spin=1)), atol=1e-8)


@pytest.mark.parametrize("method", [scf.UHF, scf.ROHF])
def test_a_molden_file_gives_the_charge_and_spin_of_its_orbitals(tmp_path, method):
    mole = gto.M(atom="He 0 0 0; H 0 0 1.1", charge=1, spin=2, basis="6-31g", verbose=0)
    molden.from_scf(method(mole).run(), str(tmp_path / "a.molden"))
    found = load(str(tmp_path / "a.molden")).molecule
    assert (found.n_up, found.n_down) == mole.nelec
    assert found.nuclear_repulsion == pytest.approx(mole.energy_nuc())


@pytest.mark.parametrize(
    ("comment", "formula", "state"),
    [
        *((comment, "OH", (-1, 1)) for comment in ("OH-", "oh-.xyz", "[OH]-", "HO⁻", "OH(-)", "OH-(aq)")),
        *((comment, "OH", (-1, 1)) for comment in ("hydroxide", "OH- from a paper", "oh_anion.log")),
        ("HeH+", "HeH", (1, 1)),
        ("O2-", "O2", (-1, 2)),
        ("O2-", "O", (-2, 1)),
        ("CO+", "CO", (1, 2)),
        ("Co+", "Co", (1, 3)),
        *((comment, "Fe", (3, 6)) for comment in ("Fe3+", "Fe+3", "Fe(III)", "Fe^{3+}", "Fe+++")),
        *((comment, "SO4", (-2, 1)) for comment in ("SO4^2-", "SO42-", "SO4 2- anion", "SO₄²⁻")),
        ("CH3CH2O- at B3LYP/6-31+G*", "C2H5O", (-1, 1)),
        ("water cation at the neutral geometry", "H2O", (1, 2)),
        ("water in the triplet state", "H2O", (0, 3)),
        ("singlet O2 at 1.2 A", "O2", (0, 1)),
        ("O2 spin=2", "O2", (0, 3)),
        ("O2 X3Sigma", "O2", (0, 3)),
        *((comment, "H2O", (0, 1)) for comment in ("H2O - O-H scan", "H2O 6-31G", "charge=0 spin=1")),
        ("sodium hydroxide", "NaOH", (0, 1)),
        ("written in C++", "CO", (0, 1)),
        *(
            (x, "OH", (-1, 1))
            for x in ("[OH-]", "OH$^-$", "Optimized geometry of OH-", "structure of the anion")
        ),
        *((comment, "NH4", (1, 1)) for comment in ("[NH4+]", "NH_4^+", "NH$_{4}^{+}$")),
        *((comment, "Fe", (3, 6)) for comment in ("iron(III) cation", "Fe (III)", "[Fe+3]")),
        *((comment, "Ne", (8, 1)) for comment in ("neon 8+", "neon 8+ cation")),
        ("N2 X1Sigmag+", "N2", (0, 1)),
        ("C 3P, 1s2 2s2 2p2", "C", (0, 3)),
    ],
)
def test_a_comment_that_names_the_state_is_read(tmp_path, comment, formula, state):
    found = from_file(tmp_path, commented(comment, formula)).molecule
    assert (found.charge, found.multiplicity) == state


@pytest.mark.parametrize(
    ("comment", "formula", "key"),
    [
        ("water at the cation geometry", "H2O", "charge"),
        ("water (H2O+ geometry)", "H2O", "charge"),
        ("optimised from the anion", "H2O", "charge"),
        ("cation-water complex", "LiH2O", "charge"),
        ("OH- + H2O", "O2H3", "charge"),
        ("protonated water", "OH3", "charge"),
        ("water+", "H2O", "charge"),
        ("q=1", "H2O", "charge"),
        ("1 2 from the paper", "H2O", "charge"),
        ("water in the triplet geometry", "H2O", "multiplicity"),
        ("S=1", "H2O", "multiplicity"),
        ("O2 a1Delta", "O2", "multiplicity"),
        ("spin=1", "O2", "multiplicity"),
        ("Properties=species:S:1:pos:R:3 spin=1", "NH", "multiplicity"),
        ("spin=2", "Fe", "multiplicity"),
        ("water at the B3LYP/6-31G* cation geometry", "H2O", "charge"),
        ("H2O in the geometry of H2O+", "H2O", "charge"),
        ("water, geometry optimized for the cation", "H2O", "charge"),
        ("doubly charged water cation", "H2O", "charge"),
        ("fluoride-water complex", "H2OF", "charge"),
        *((comment, "Ne", "charge") for comment in ("Ne IX", "He-like neon", "nelec=2")),
        ("water, lowest triplet excitation 7.2 eV", "H2O", "multiplicity"),
        *((comment, "C", "multiplicity") for comment in ("C 1D", "C(¹D)")),
        *((comment, "O2", "multiplicity") for comment in ("¹O₂", "O2 a 1Dg", "O2 closed shell")),
    ],
)
def test_a_comment_that_leaves_the_state_open_is_asked_about(tmp_path, comment, formula, key):
    with pytest.raises(InputError, match=rf"line 2: .* Set molecule.{key}\.$"):
        from_file(tmp_path, commented(comment, formula))
    answers = ["molecule.charge=0", f"molecule.multiplicity={3 + sum(ase.Atoms(formula).numbers) % 2}"]
    assert from_file(tmp_path, commented(comment, formula), overrides=answers).molecule.charge == 0


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.xyz", "O 0.0 0.0 0.117\nH 0.0 0. 757 -0.469\n", "line 2: '0. 757' looks like one number"),
        ("a.xyz", "O 0.0 0.0 0.117\nH 0.0 0.757 -0.4 69\n", "line 2 has 4 numbers where others have 3"),
        ("a.xyz", "O 0.0 0.0 0.1\nH 0.0 0.7 4.69 e-1\n", "looks like one number"),
        ("a.xyz", xyz("", "{s} {x} {y} {z} 0.3").replace("0.96 0.0", "0.96"), "line 4 has 3 numbers"),
        ("a.xyz", xyz("Properties=species:S:1:pos:R:3").replace("0.96", "0.9 6"), "announces 4 columns"),
        ("coord", "$coord\n0.0 0.0 0. 75 h\n", "expected three coordinates and a symbol"),
        ("a.gjf", GAUSSIAN + "O 0 0 0\nH 0 0 0. 96\n", "looks like one number"),
        ("a.xyz", xyz('Lattice="9 0 0 0 9 0 0 0 3" pbc={F F T}'), "periodic cell"),
        ("a.xyz", xyz("'pbc'=[F, F, T]"), "periodic cell"),
        *(("a.xyz", f"He 0 0 0\n{x} 0 0 3\n", "a ghost atom") for x in ("ghost-He", "X-He", "@He", "Bq")),
        ("a.gjf", GAUSSIAN + WATER + "He-Bq 0 0 3\n", "a ghost atom"),
        ("a.gjf", GAUSSIAN + WATER.replace("O", "O(Znuc=7.5)"), "unknown element"),
        ("a.gjf", GAUSSIAN + "O\nH 1 0.96\nH 1 0.96 3 90\n", "different, earlier atoms"),
        ("a.yaml", "molecule: {atoms: H; H 1 2*0.37}", "'2*0.37' is not a usable"),
        ("a.inp", "* xyzfile -1 1 oh.xyz\n", "'oh.xyz'. Give that file, with molecule.charge=-1"),
        ("a.yml", JAQMC + "  ecp: ccecp\n  electron_spins: [4, 4]\n", "JaQMC's system.ecp is not read"),
        ("a.xyz", "H 0 0 0. 0\nH 0 0 1. 4\n", "looks like one number"),
        ("a.mop", "PM7\n\n\nN 0.0 1 0.0 1 0.1 1\nH 0.0 1 0.9 1 -0.3 1\n", "as in MOPAC's input"),
        ("a.nw", "geometry\n symmetry c2v\n O 0 0 0\n H 0 0.76 0.59\nend\n", "only the unique atoms"),
        ("a.inp", " $DATA\nwater\nCnv 2\n\nO 8.0 0 0 0\nH 1.0 0 0.76 0.59\n", "only the unique atoms"),
        ("a.xsf", "CRYSTAL\nPRIMVEC\n4 0 0\n0 4 0\n0 0 4\nPRIMCOORD\n1 1\nHe 0 0 0\n", "periodic cell"),
        ("a.in", "ATOMIC_POSITIONS (crystal)\nLi 0 0 0\nH 0.5 0.5 0.5\n", "periodic cell"),
        ("a.gjf", GAUSSIAN.replace("hf", "hf field=x+10") + WATER, "an outer field"),
        ("a.pdb", pdb(g2["H2O"] + ase.Atoms("O", [(3, 0, 0)])), "hydrogens were left out"),
        ("a.sdf", molfile("O", []), "hydrogens were left out"),
        ("a.sdf", molfile("CO", [1], "M  CHG  1   2  -1\n"), "hydrogens were left out"),
        ("a.sdf", molfile("CC", [1], "M  RAD  1   1   2\n"), "hydrogens were left out"),
        ("a.sdf", MOLFILE.replace(" O ", " C "), "hydrogens were left out"),
        ("a.pdb", pdb(g2["HCl"], ["CA", "H1"]), "may be C or Ca"),
    ],
)
def test_what_may_be_another_molecule_is_refused(tmp_path, name, text, cause):
    with pytest.raises(InputError, match=re.escape(cause)):
        from_file(tmp_path, text, name)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.pdb", "TITLE     singlet O2\n" + pdb(g2["O2"])),
        ("a.sdf", molfile("OO", [2]).replace("name", "singlet O2")),
        ("a.sdf", molfile("OO", [2]) + ">  <MULTIPLICITY>\n1\n\n$$$$\n"),
        ("coord", "$title\nsinglet O2\n$coord\n0 0 0 o\n0 0 2.3 o\n$end\n"),
        ("a.xyz", commented("", "O2") + "# mult=1\n"),
    ],
)
def test_titles_and_data_fields_state_the_multiplicity_too(tmp_path, name, text):
    assert from_file(tmp_path, text, name).molecule.multiplicity == 1


def test_a_radical_in_a_pdb_file_may_lack_a_hydrogen(tmp_path):
    (doubt,) = from_file(tmp_path, pdb(g2["CH3O"]), "a.pdb").warnings
    assert "no hydrogen or charge is missing" in doubt


def test_a_molfile_whose_valences_are_full_needs_no_hydrogen(tmp_path):
    for text, multiplicity in (
        (molfile("OCO", [2, 2]), 1),
        (molfile("CO", [3], "M  CHG  2   1  -1   2   1\n"), 1),
        (molfile("OO", [2]), 3),
        (molfile("OH", [1], "M  RAD  1   1   2\n"), 2),
    ):
        assert from_file(tmp_path, text, "a.sdf").molecule.multiplicity == multiplicity


def test_pdb_files_of_the_g2_molecules_are_read_whole_and_refused_without_hydrogens(tmp_path):
    def is_read(atoms):
        try:
            return bool(from_file(tmp_path, pdb(atoms), "a.pdb"))
        except InputError as error:
            assert "hydrogens were left out" in str(error)
            return False

    closed = {x: g2[x] for x in g2.names if not g2[x].get_initial_magnetic_moments().any() and len(g2[x]) > 1}
    bare = {x: atoms[atoms.numbers > 1] for x, atoms in closed.items() if 1 in atoms.numbers and x != "H2"}
    assert [name for name, atoms in closed.items() if not is_read(atoms)] == ["CH2_s1A1d"]
    assert [name for name, atoms in bare.items() if is_read(atoms)] == ["LiH"]


def test_pdb_names_give_their_elements_by_their_column(tmp_path):
    atoms = ase.Atoms("OHHHClCaNa", [(0, 0, 0), (0, 0, 1), (0, 1, 0), *((3 * n, 0, 0) for n in range(1, 5))])
    found = from_file(tmp_path, pdb(atoms, [" OG", " HO", "HG21", "1HE2", "CL1", "Ca", "Na"]), "a.pdb")
    assert list(found.molecule.symbols) == atoms.get_chemical_symbols()


def test_a_mole_gives_its_changed_electrons_but_not_a_changed_nucleus():
    mole = gto.M(atom="Li 0 0 0; H 0 0 1.6")
    for electrons in ((1, 1), (3, 2)):
        mole.nelec = electrons
        found = qmc_mpi.make_molecule(mole)
        assert (found.n_up, found.n_down) == electrons
    mole._atm[0, gto.CHARGE_OF] = 4
    with pytest.raises(InputError, match=r"atom 1 \(Li\) a nuclear charge of 4"):
        qmc_mpi.make_molecule(mole)


def test_a_doubt_outlasts_each_way_from_a_molecule_to_a_calculation():
    with warnings.catch_warnings(action="ignore"):
        molecule = qmc_mpi.make_molecule("H 0 0 0; H 0 0 1.4")
        for settings in (None, qmc_mpi.make_settings(molecule={"multiplicity": 3})):
            (doubt,) = calculation_of(molecule, settings, NO_PARTS).warnings
            assert "molecule.unit=bohr" in doubt


def test_heavy_atoms_have_their_own_radii_but_scans_keep_their_points():
    assert not load("He", ["molecule.atoms=Cs 0 0 0; Cs 0 0 4.65"]).warnings
    scan = load_scan(
        "He", ["molecule.atoms=Ba 0 0 0; O 0 0 2.15; H 0 0 3.1", "scan={bond: [1, 2], lengths: [3]}"]
    )
    assert [z * BOHR for _, _, z in scan.geometries[0].coordinates] == pytest.approx([0, 3, 3.95])


@pytest.mark.parametrize(
    ("name", "symbol"),
    [("cc-pvdz-pp.dat", "Cu"), ("soecp/ECPDS28MDFSO.dat", "I"), ("bfd_pp.dat", "C"), ("crenbl.dat", "Ag")],
)
def test_pyscfs_files_give_the_tables_and_bases_that_pyscf_reads(name, symbol):
    text, expected = (TABLES / name).read_text(), parse_nwchem_ecp.load(str(TABLES / name), symbol)
    assert parse_pseudopotential(text, symbol, name) == Pseudopotential.from_pyscf(symbol, name, expected)
    if name == "cc-pvdz-pp.dat":
        assert parse_basis(text, symbol, name) == parse_nwchem.load(str(TABLES / name), symbol, False)


def test_a_stored_table_with_a_zero_term_is_the_same_table():
    def stored(terms):
        return qmc_mpi.make_settings(molecule={"ecp_tables": {"C": {"source": "a", "table": terms}}})

    assert stored("C nelec 2; C ul; 2 1.0 0.0; C s; 2 7.0 5.0") == stored("C nelec 2; C s; 2 7.0 5.0")


def test_a_basis_without_core_functions_is_refused_whatever_its_name(tmp_path):
    def chosen(symbol, basis):
        return chosen_bases(qmc_mpi.make_molecule(f"{symbol} 0 0 0"), basis, diffuse=False)

    (tmp_path / "a.nw").write_text("".join(f"C {ell}\n {x} 1.0\n" for ell in "SP" for x in (5, 1, 0.2)))
    valence = [("C", str(tmp_path / "a.nw")), ("I", "unc-def2-svp"), ("I", "def2-svp@3s3p2d"), ("I", "minao")]
    for symbol, basis in (*valence, ("O", "unc-ccecp-cc-pvdz"), ("Cu", "unc-aug-cc-pvtz-pp")):
        with pytest.raises(InputError, match=f"lacks core functions for {symbol}"):
            chosen(symbol, basis)
    for symbol, basis in (("Li", "sto-3g"), ("Br", "unc-def2-svp"), ("Au", "ano-rcc"), ("C", "lanl2dz")):
        assert chosen(symbol, basis) == {symbol: basis}


@pytest.mark.parametrize("name", ["unc{}", "{}@1s"])
def test_pyscf_never_evaluates_a_basis_file(tmp_path, name):
    (tmp_path / "a.nw").write_text(f"H S\n 1.0 open('{tmp_path}/ran','w').write('1')\n")
    with pytest.raises(InputError):
        chosen_bases(load("H").molecule, name.format(tmp_path / "a.nw"), diffuse=False)
    assert not (tmp_path / "ran").exists()
