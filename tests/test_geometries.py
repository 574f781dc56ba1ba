"""Geometry files as other programs write them, and as people save and mistype them."""

import contextlib
import re
from unittest import mock

import ase
import ase.io
import ase.parallel
import numpy as np
import pytest
from geometry_samples import BOHR, CATIONS, MOLFILE, NEUTRAL, PDB_ATOMS, POSITIONS, SYMBOLS, TINKER, rows, xyz
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from processes import python
from test_input import from_file

from qmc_mpi.config.loading import load
from qmc_mpi.errors import InputError
from qmc_mpi.molecule import elements
from qmc_mpi.molecule.presets import PRESETS

SAMPLES = NEUTRAL | CATIONS
NONMETALS = {"B", "C", "N", "O", "F", "Si", "P", "S", "Cl", "Se", "Br", "I"}


@pytest.mark.parametrize("name", SAMPLES)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_every_programs_file_gives_the_same_molecule(tmp_path, name, encoding):
    found = from_file(tmp_path, SAMPLES[name].encode(encoding), name)
    assert found.molecule.symbols == SYMBOLS
    np.testing.assert_allclose(np.array(found.molecule.coordinates) * BOHR, POSITIONS, atol=1e-6)
    assert (found.molecule.charge, found.molecule.multiplicity) == ((1, 2) if name in CATIONS else (0, 1))
    assert found.multiplicity_assumed == (name in NEUTRAL)
    assert any(note.startswith(f"Read charge 1 from {tmp_path / name}") for note in found.notes) == (
        name in CATIONS
    )
    assert bool(found.warnings) == (name == "tinker.arc")


@pytest.mark.parametrize(
    ("comment", "state", "warns"),
    [
        ("charge = -1; multiplicity = 4", (-1, 4), False),
        ("Charge: 2+ Mult 3", (2, 3), False),
        ("--chrg 1 --uhf 3", (1, 4), False),
        ("net charge of \N{MINUS SIGN}1.", (-1, 2), False),
        ('{"charge": 1.0, "spin_multiplicity": 4}', (1, 4), False),
        ("triplet dication", (2, 3), False),
        ("quartet anion, charge=1", (1, 4), False),
        ("charge=1 spin=3/2", (1, 4), False),
        ("spin=2", (0, 3), True),
        ("spin=3", (0, 3), True),
        ("E = -175.2 a.u., on Au, step 1 of 3", (0, 1), False),
        ("forces in Hartree/Bohr", (0, 1), False),
        ("R = 1.81 bohr", (0, 1), True),
        ("singlet-triplet gap", (0, 1), True),
        ("anion at the neutral geometry", (-1, 2), False),
        ("nuclear charge 18", (0, 1), True),
        ("1 2 cation", (1, 2), False),
        ("HOF+", (1, 2), False),
        ("dicationic", (2, 1), False),
        *(
            (comment, (0, 1), True)
            for comment in (
                *("Mulliken charge -1.2e-1", "UHF 2 iterations"),
                *("scan R(bohr)=5.67", "converted from bohr", "energy=-76.4 units=au"),
            )
        ),
        ("0 1 from the paper", (0, 1), False),
        ("2 100", (0, 1), False),
        ("its location after the modification", (0, 1), False),
    ],
)
def test_a_comment_is_used_where_it_is_clear_and_doubted_where_not(tmp_path, comment, state, warns):
    found = from_file(tmp_path, xyz(comment))
    assert (found.molecule.charge, found.molecule.multiplicity, bool(found.warnings)) == (*state, warns)
    assert found.molecule.coordinates[1][0] == pytest.approx(0.96 / BOHR)


@pytest.mark.parametrize("comment", ["bohr", "unit=Bohr", "coordinates in a.u.", "HOF (bohr)", "units: au"])
def test_a_stated_unit_is_used(tmp_path, comment):
    found = from_file(tmp_path, xyz(comment, scale=1 / BOHR))
    assert found.molecule.coordinates[1][0] == pytest.approx(0.96 / BOHR)
    assert "Read unit bohr from" in found.notes[0]


def test_a_setting_overrides_the_file_and_another_charge_voids_its_multiplicity(tmp_path):
    found = from_file(
        tmp_path, xyz("charge=1 mult=4 unit=bohr"), overrides=["molecule={charge: 0, unit: angstrom}"]
    )
    assert found.molecule == from_file(tmp_path, xyz()).molecule
    assert sum("overrides" in note for note in found.notes) == 2
    assert from_file(tmp_path, xyz("charge=0.5"), overrides=["molecule.charge=1"]).molecule.charge == 1


def test_a_charge_that_is_set_voids_only_a_multiplicity_that_it_makes_impossible(tmp_path):
    for comment, multiplicity in (("mult=3", 2), ("mult=4", 4)):
        found = from_file(tmp_path, xyz(comment), overrides=["molecule.charge=1"])
        assert found.molecule.multiplicity == multiplicity


def test_side_files_speak_where_the_geometry_is_silent(tmp_path):
    (tmp_path / ".CHRG").write_text("-1\n")
    (tmp_path / ".UHF").write_text("3\n")
    for comment, state in (("", (-1, 4)), ("0 1", (0, 1))):
        found = from_file(tmp_path, xyz(comment)).molecule
        assert (found.charge, found.multiplicity) == state


@pytest.mark.parametrize("name", [name for name, preset in PRESETS.items() if ";" in preset.atoms])
def test_bond_lengths_give_away_a_wrong_unit(name):
    right = load(name)
    assert not right.warnings
    scaled = np.array(right.molecule.coordinates) * BOHR
    atoms = "; ".join(f"{s} {x} {y} {z}" for s, (x, y, z) in zip(right.molecule.symbols, scaled, strict=True))
    if name != "H2+":  # its bond is long enough for half of it to be H2's
        for text, unit in ((atoms, "bohr"), (PRESETS[name].atoms, "angstrom")):
            (warning,) = load("H", [f"molecule={{atoms: {text}, unit: {unit}}}"]).warnings
            assert f"In {unit}" in warning


@pytest.mark.parametrize(
    ("name", "frame"),
    [
        ("a.xyz", xyz()),
        ("a.allxyz", xyz("x") + ">\n"),
        ("a.xyz", NEUTRAL["qm9.xyz"]),
        ("a.arc", TINKER),
        ("a.pdb", "MODEL 1\n" + PDB_ATOMS + "ENDMDL\n"),
        ("a.sdf", NEUTRAL["plain.sdf"]),
    ],
)
def test_a_frame_must_be_chosen(tmp_path, name, frame):
    text = frame + frame.replace("0.96", "0.97") + frame.replace("0.96", "0.98")
    with pytest.raises(
        InputError, match=rf"line {frame.count(chr(10)) + 1}: a second frame .* molecule.frame"
    ):
        from_file(tmp_path, text, name)
    for choice, x in ((0, 0.96), (1, 0.97), (-1, 0.98), ("Last", 0.98)):
        found = from_file(tmp_path, text, name, [f"molecule.frame={choice}"])
        assert found.molecule.coordinates[1][0] * BOHR == pytest.approx(x)
    with pytest.raises(InputError, match="none numbered 3"):
        from_file(tmp_path, text, name, ["molecule.frame=3"])


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.xyz", "2" + xyz()[1:], "line 1 announces 2 atoms, but 3"),
        ("a.xyz", "2\n" + rows(), "line 1 announces 2 atoms, but 3"),
        ("a.xyz", "4" + xyz("x")[1:] + xyz(), "line 1 announces 4 atoms, but 3"),
        ("a.xyz", xyz().replace("1.420000", "inf"), "line 5: 'inf'"),
        ("a.xyz", xyz().replace("1.420000", "1e999"), "line 5: '1e999'"),
        ("a.xyz", "O 0 0\nH 0 0 1\n", "line 1: expected a symbol and three"),
        ("a.xyz", "C nan nan nan\n" + rows(), "line 1: 'nan'"),
        ("a.xyz", "C 0.000-0.100-1.200\n" + rows(), "line 1: expected a symbol and three"),
        ("a.xyz", "4 water\n\n" + rows(), "line 1 announces 4 atoms, but 3"),
        ("a.xyz", "1 6 0 0.0 0.0 0.0\n2 8 0 0.0 0.0 1.128\n", "may be a coordinate or a flag"),
        ("a.xyz", xyz("CELL(abcABC): 9 9 9 90 90 90"), "line 2: there is a periodic cell"),
        ("a.gjf", "# hf\n\nmixed\n\n0 1\nO 0.0 0.0 0.0\nH 1 0.96\n", "atom 2: expected a symbol and three"),
        ("a.xyz", "O 0 0 0; H 0 0 1\n", "line 1: there is more than one atom"),
        ("a.xyz", "O,,0.0,0.0,0.5\n", "line 1: expected a symbol and three"),
        ("a.xyz", "O,0,0,0,0,1,5\n", "line 1: expected a symbol and three"),
        ("a.xyz", rows("{s} -1 {x} {y} {z}"), "line 1: '-1' may be a coordinate or a flag"),
        ("a.xyz", xyz().replace("H ", "H: "), "line 4: 'H:' is a ghost atom"),
        ("a.xyz", xyz('pbc="F T F"'), "line 2: this is a wire"),
        ("a.xyz", xyz() + "VEC1 9 0 0\n", "line 6: there is a periodic cell"),
        ("a.xyz", TINKER.replace("\n", "\n 9.0 9.0 9.0 90.0 90.0 90.0\n", 1), "line 2: there is a periodic"),
        ("a.xyz", xyz("Properties=species:S:1:pos:R:3:q:R:1"), "line 3: Properties announces 5 columns"),
        ("a.xyz", xyz("charge=0.5"), "line 2: 'charge=0.5' is no usable charge"),
        ("a.xyz", xyz("charge=1 chrg=2"), "line 2: 'chrg=2' contradicts"),
        ("a.xyz", xyz("units=nm"), "line 2: 'units=nm' is no usable unit"),
        ("a.xyz", xyz("0 2"), "line 2 states '0 2', but multiplicity 2 is impossible"),
        ("a.xyz", "999999999\n\n", "past the limit of 2000"),
        ("coord", NEUTRAL["coord"] + "$periodic 3\n", "line 7: there is a periodic cell"),
        ("coord", "$coord\n0 0 nan h\n", "line 2: 'nan'"),
        ("a.yaml", "coords: [[0, 0, .nan]]\ncharges: [1]", "atom 1: 'nan'"),
        ("a.yaml", "coords: [[0, 0, 0]]\ncharges: [1, 1]", "one [x, y, z] for each"),
        ("a.pdb", NEUTRAL["plain.pdb"].replace("1.000", "9.000", 3), "line 1: there is a periodic cell"),
        ("a.sdf", MOLFILE.replace("3D", "2D"), "a 2D drawing"),
        ("a.sdf", "not\na molfile\n", "ASE cannot read this"),
        ("a.gjf", CATIONS["ion.gjf"].replace("\n\n@", "\nTv 9 0 0\n\n@"), "periodic cell"),
    ],
)
def test_a_doubtful_file_is_refused_with_its_name_line_and_cause(tmp_path, name, text, message):
    with pytest.raises(InputError, match=re.escape(message)) as caught:
        from_file(tmp_path, text, name)
    assert str(caught.value).startswith(str(tmp_path / name))


@pytest.mark.parametrize(
    ("name", "text", "warning"),
    [
        ("a.xyz", xyz().replace("0.100000\nF", "0.100000 2.014\nF"), "line 4 has other columns"),
        ("a.xyz", xyz() + "see the paper\n", "line 6: what follows the atoms"),
    ],
)
def test_a_suspicious_file_is_read_with_a_warning(tmp_path, name, text, warning):
    assert warning in from_file(tmp_path, text, name).warnings[0]


def test_a_gaussian_z_matrix_has_its_variables(tmp_path):
    found = from_file(
        tmp_path, "# hf\n\nwater\n\n0 1\nO1\nh O1 r\nH 1 r 2 a\n\nr=0.96\n\na=90.0\n", "a.gjf"
    ).molecule
    _, one, other = np.array(found.coordinates) * BOHR
    assert np.linalg.norm(one - other) == pytest.approx(0.96 * 2**0.5)


def test_ase_leaves_an_mpi_that_has_not_started_alone(tmp_path):
    (tmp_path / "a.pdb").write_text(NEUTRAL["plain.pdb"])
    code = "import qmc_mpi.parallel.mpi_team; print(qmc_mpi.make_molecule('a.pdb').formula)"
    assert python("-c", code, cwd=tmp_path).stdout == "HOF\n"


@st.composite
def molecules(draw):
    symbols = draw(st.lists(st.sampled_from(elements.SYMBOLS[1:]), min_size=1, max_size=6))
    offsets = st.tuples(*[st.floats(-0.5, 0.5)] * 3)
    positions = [np.add(draw(offsets), 2 * index - 5) for index in range(len(symbols))]
    return ase.Atoms(symbols, positions, info={"charge": draw(st.integers(-2, 1))})


@given(molecules(), st.sampled_from(["xyz", "extxyz", "coord", "pdb", "sdf", "gjf"]))
def test_what_ase_writes_reads_back(tmp_path_factory, atoms, suffix):
    # In these formats, a nonmetal with few neighbours stands for its hydride.
    assume(suffix not in ("pdb", "sdf") or not set(atoms.symbols) & NONMETALS)
    path = tmp_path_factory.mktemp("ase") / f"a.{suffix}"
    forms = {"coord": "turbomole", "pdb": "proteindatabank", "gjf": "gaussian-in"}
    # Another test may have loaded mpi4py, which ASE would then call.
    with mock.patch.object(ase.parallel.world, "comm", ase.parallel.DummyMPI()):
        ase.io.write(path, atoms, forms.get(suffix, suffix))
    # ASE's Gaussian input claims a singlet, whatever the atoms.
    found = load(
        str(path), [f"molecule.multiplicity={1 + atoms.numbers.sum() % 2}"] * (suffix == "gjf")
    ).molecule
    assert list(found.symbols) == atoms.get_chemical_symbols()
    precision = {"pdb": 6e-4, "sdf": 6e-5}.get(suffix, 1e-7)
    np.testing.assert_allclose(np.array(found.coordinates) * BOHR, atoms.positions, rtol=0, atol=precision)
    assert found.charge == (atoms.info["charge"] if suffix == "extxyz" else 0)


@given(molecules(), st.data())
def test_any_way_of_typing_and_saving_gives_the_same_bits(tmp_path_factory, atoms, data):
    def one_of(*choices):
        return data.draw(st.sampled_from(choices))

    gap, extra = one_of(" ", "\t", ",", ", ", ";", "\N{NO-BREAK SPACE} "), one_of([], ["0.25"], ["a", "1.5"])
    label, exponent = one_of("{s}", "{lower}", "{upper}", "{s}{n}", "{number}"), one_of("e", "E", "D", "*^")
    lines = [*one_of([], [str(len(atoms)), ""], ["", f" {len(atoms)} ", "a title, in Å"])]
    for n, atom in enumerate(atoms, 1):
        s = atom.symbol
        name = label.format(s=s, lower=s.lower(), upper=s.upper(), n=n, number=atom.number)
        lines.append(gap.join([name, *(f"{x:.17e}".replace("e", exponent) for x in atom.position), *extra]))
    text, encoding = one_of("\n", "\r\n", "\r", "\n\n").join(lines), one_of("utf-8-sig", "utf-16", "latin-1")
    text = text if encoding == "latin-1" else text.replace("-", one_of("-", "\N{MINUS SIGN}"))
    found = from_file(
        tmp_path_factory.mktemp("typed"), text.encode(encoding), one_of("a.xyz", "A.XYZ", "a.txt")
    )
    assert list(found.molecule.symbols) == atoms.get_chemical_symbols()
    np.testing.assert_array_equal(found.molecule.coordinates, atoms.positions / BOHR)


SCRAPS = st.binary(max_size=30) | st.text('HLi 0123.,;:=-+/"#$\n\x0c\x1c\x85{}[]&*!?%²', max_size=30).map(
    str.encode
)


@settings(max_examples=1500)
@given(
    st.sampled_from(sorted(SAMPLES)),
    st.lists(st.tuples(st.floats(0, 1), st.integers(0, 400), SCRAPS), max_size=3),
)
def test_any_bytes_give_a_molecule_or_a_refusal(tmp_path_factory, name, edits):
    data = SAMPLES[name].encode()
    for place, length, scrap in edits:
        start = int(place * len(data))
        data = data[:start] + scrap + data[start + (length if length % 4 == 0 else length % 4) :]
    with contextlib.suppress(InputError):
        found = from_file(tmp_path_factory.getbasetemp(), data, name).molecule
        assert found.n_electrons > 0
        assert np.isfinite(found.coordinates).all()
