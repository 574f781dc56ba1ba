import json
import re

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from processes import ROOT
from pyscf import gto
from systems import molecule

from qmc_mpi.config.fields import duration_seconds
from qmc_mpi.config.loading import load
from qmc_mpi.config.scanning import load_scan
from qmc_mpi.config.settings import Settings
from qmc_mpi.errors import InputError
from qmc_mpi.molecule.presets import PRESETS
from qmc_mpi.storage.run_directory import RunDirectory
from qmc_mpi.workflows.requests import Command, load_input

LIH = "2\nlithium hydride\nLi 0.0 0.0 0.0\nH 0.0 0.0 -1.6\n"


def from_file(folder, data, name="input.xyz", overrides=()):
    (folder / name).write_bytes(data.encode() if isinstance(data, str) else data)
    return load(str(folder / name), overrides)


def test_atoms_follow_hunds_rule_and_say_so():
    expected = [2, 1, 2, 1, 2, 3, 4, 3, 2, 1, 2, 1, 2, 3, 4, 3, 2, 1]
    assert [molecule(name).multiplicity for name in list(PRESETS)[:18]] == expected
    for symbol, charge, multiplicity in (("C", -1, 4), ("O", 1, 4), ("Fe", 2, 5), ("Cr", 0, 7), ("Cu", 1, 1)):
        assert (
            molecule("H", f"molecule={{atoms: {symbol} 0 0 0, charge: {charge}}}").multiplicity
            == multiplicity
        )
    assert "Multiplicity 3 was assumed" in load("C").notes[0]
    assert load("C", ["molecule.multiplicity=3"]).notes == ()


@pytest.mark.parametrize("name", PRESETS)
def test_presets_agree_with_pyscf_in_any_letter_case(name):
    found = molecule(name.lower())
    mole = gto.M(atom=PRESETS[name].atoms, unit="bohr", charge=found.charge, spin=found.multiplicity - 1)
    assert (found.n_up, found.n_down) == mole.nelec
    assert found.nuclear_repulsion == pytest.approx(mole.energy_nuc(), abs=1e-12)
    assert found.formula == name.rstrip("+-")
    assert found.charge == name.count("+") - name.count("-")


@pytest.mark.parametrize(
    ("name", "bond", "angle"),
    [("H2O", 1.8095, 104.5), ("NH3", 1.9215, 106.3), ("CH4", 2.0592, 109.5), ("H3+", 1.65, 60)],
)
def test_polyatomic_presets_have_equal_bonds_and_their_angle(name, bond, angle):
    centre, *others = np.array(molecule(name).coordinates)
    bonds = others - centre
    np.testing.assert_allclose(np.linalg.norm(bonds, axis=1), bond, atol=1e-3)
    cosines = (bonds @ bonds.T / bond**2)[np.triu_indices(len(bonds), 1)]
    np.testing.assert_allclose(np.degrees(np.arccos(cosines)), angle, atol=0.1)


@pytest.mark.parametrize(
    "data",
    [
        LIH,
        LIH.replace("\n", "\r\n").encode("utf-8-sig"),
        LIH.encode("utf-16"),
        LIH.replace("hydride", "in Å").encode("latin-1"),
        "\n" + LIH.replace(" ", "\t") + "\n\n",
        LIH.replace("lithium hydride", ""),
        LIH.replace("Li 0", "LI 0").replace("H 0", "1 0"),
        LIH.replace("-1.6", "\N{MINUS SIGN}0.16D+01"),
        "Li, 0, 0, 0\nH,0,0,-1.6",
    ],
)
def test_an_xyz_file_reads_the_same_however_it_was_saved(tmp_path, data):
    found = from_file(tmp_path, data).molecule
    assert found.symbols == ("Li", "H")
    np.testing.assert_allclose(found.coordinates, [[0, 0, 0], [0, 0, -3.0235618]], atol=1e-7)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (LIH * 2, "line 5: a second frame"),
        ("3" + LIH[1:], "announces 3 atoms, but 2"),
        (LIH.replace("-1.6", "nan"), "line 4: 'nan'"),
        (LIH.replace("-1.6", "-1,6"), "line 4: '-1,6'"),
        (LIH.replace("0.0 -1.6", "1,6"), "line 4: expected a symbol and three"),
        (LIH.replace("lithium hydride", 'Lattice="9 0 0 0 9 0 0 0 9" pbc="T T F"'), "a slab"),
        ("", "no atoms"),
        (b"\x89PNG\0", "not a text file"),
    ],
)
def test_a_bad_xyz_file_is_refused_with_its_place(tmp_path, data, message):
    with pytest.raises(InputError, match=message):
        from_file(tmp_path, data)


@pytest.mark.parametrize(
    "atoms", ["Li 0 0 0; H 0 0 3.015;", "|\n    Li 0 0 0\n    H 0 0 3.015", "Li 0 0 0\n    h 0 0 3.015"]
)
def test_inline_atoms_take_semicolons_or_newlines(tmp_path, atoms):
    text = f"molecule:\n  unit: Bohr\n  atoms: {atoms}\n"
    assert from_file(tmp_path, text, "input.YAML").molecule == molecule("LiH")


def test_a_geometry_file_is_found_beside_its_settings(tmp_path):
    (tmp_path / "lih.xyz").write_text(LIH)
    assert from_file(tmp_path, "molecule: {file: lih.xyz}", "input.yaml").molecule.formula == "LiH"


def test_another_kind_of_geometry_does_not_inherit_the_unit():
    water = f"molecule.file={ROOT / 'examples/water.xyz'}"
    assert molecule(str(ROOT / "examples/h2.yaml"), water) == molecule(str(ROOT / "examples/water.yaml"))


@pytest.mark.parametrize("order", [1, -1])
def test_an_overridden_unit_holds_in_any_order(order):
    overrides = ["molecule.unit=bohr", "molecule.atoms=H 0 0 0; H 0 0 1.4"][::order]
    calculation = load(str(ROOT / "examples/lih.yaml"), overrides)
    assert calculation.molecule == molecule("H2")
    assert "in bohr; the closest atoms are 1.4 apart" in calculation.notes[-1]


@pytest.mark.parametrize("name", ["He+", "C"])
def test_a_preset_does_not_inherit_the_charge_or_multiplicity(name):
    assert molecule(str(ROOT / "examples/water.yaml"), f"molecule.preset={name}") == molecule(name)


def test_another_optimizer_does_not_inherit_the_default_learning_rate(tmp_path):
    RunDirectory(tmp_path).create(load("He").settings)
    assert (
        load(str(tmp_path / "config.yaml"), ["optimizer.name=adam"]).settings.optimizer.learning_rate == 1e-3
    )


def test_a_geometry_in_place_of_a_path_is_refused():
    with pytest.raises(InputError, match="neither a file nor a preset"):
        load("H 0 0 0; " * 100)


def test_overrides_are_yaml():
    overrides = [
        "train.steps=1e3",
        "optimizer.name=ADAM",
        "optimizer.clip=null",
        "run.checkpoint_every=12:00:00",
    ]
    settings = load("He", overrides).settings
    assert (settings.train.steps, settings.optimizer.clip) == (1000, None)
    assert (settings.optimizer.name, settings.optimizer.learning_rate) == ("adam", 1e-3)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("sampler.walker=3", "Did you mean 'sampler.walkers'"),
        ("trian.steps=3", "Did you mean 'train.steps'"),
        ("walkers=3", "Did you mean 'sampler.walkers'"),
        ("train.learning_rate=3", "'optimizer.learning_rate'"),
        ("molecule.spin=2", "molecule.multiplicity"),
        ("train.steps=1.5", "train.steps cannot be 1.5"),
        ("train.steps=true", "must be a number"),
        ("train.steps", "KEY=VALUE"),
        ("train=3", "is a section"),
        ("evaluate.steps=1", "error bar"),
        ("optimizer.damping=.nan", "optimizer.damping cannot be"),
        ("optimizer={name: adam, damping: 0.1}", "applies to kfac"),
        ("run.checkpoint_every=soon", "duration"),
        ("run.backend=[", "Correct the YAML"),
        ("train.steps=!!bool x", "not valid YAML"),
        ("run={debug: true, backend: pmap}", "serial or mpi"),
        ("molecule.file=~no-such-user/a.xyz", "cannot read"),
        ("evaluate.observables=[force]", "'forces', 'dipole'"),
        ("molecule.charge=2", "no electrons"),
        ("molecule.charge=-1e9", "past the limit"),
        ("molecule.multiplicity=5", "impossible"),
        ("molecule.preset=Co", "cobalt"),
        ("molecule.unit=angstrom", "does not apply to a preset"),
        ("molecule={atoms: H 0 0 0, file: h.xyz}", "exactly one"),
    ],
)
def test_a_bad_setting_is_refused_by_name(override, message):
    with pytest.raises(InputError, match=re.escape(message)) as caught:
        load("He", [override])
    assert "\n" not in str(caught.value)


def test_a_repeated_key_is_refused(tmp_path):
    with pytest.raises(InputError, match="line 3: found duplicate key"):
        from_file(tmp_path, "molecule: {preset: He}\ntrain: {steps: 1}\ntrain: {steps: 2}\n", "input.yaml")


@given(st.lists(st.floats(-50, 50), min_size=2, max_size=2), st.floats(1e-9, 10))
def test_config_yaml_repeats_the_run_exactly(tmp_path_factory, position, rate):
    atoms = f"molecule.atoms=N {position[0]!r} 0 0; O 0 {position[1]!r} 1.1"
    calculation = load("He", [atoms, f"optimizer.learning_rate={rate!r}"])
    directory = RunDirectory(tmp_path_factory.mktemp("run"))
    directory.create(calculation.settings)
    again = load(str(directory.config))
    assert (again.settings, again.molecule) == (calculation.settings, calculation.molecule)


@pytest.mark.parametrize(
    ("text", "limit"),
    [
        ("a: " + "[" * 5000, "32 levels"),
        ("a: &a [*a]", "30,000 values"),
        ("a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)), "aliases"),
        ("#" * 2**21, "over 1 MB"),
    ],
    ids=["deep", "circular", "aliases", "long"],
)
def test_yaml_past_a_limit_is_refused(tmp_path, text, limit):
    with pytest.raises(InputError, match=limit):
        from_file(tmp_path, text, "input.yaml")


def test_yaml_reads_as_a_chemist_means_it(tmp_path):
    text = """
    molecule: {preset: NO, charge: \N{MINUS SIGN}1, multiplicity:\N{NO-BREAK SPACE}3}
    optimizer: {damping: 1d-2, learning_rate: 1e-3}
    train: &steps {steps: 1e4}
    evaluate: *steps
    run:
      walltime: 12:00:00
    """
    found = from_file(tmp_path, text, "input.yaml")
    settings = found.settings
    assert (found.molecule.formula, found.molecule.charge, found.molecule.multiplicity) == ("NO", -1, 3)
    assert (settings.optimizer.damping, settings.optimizer.learning_rate) == (0.01, 0.001)
    assert settings.evaluate.steps == 10_000
    assert duration_seconds(settings.run.walltime) == 12 * 3600


def test_a_repeated_override_is_never_silent():
    with pytest.raises(InputError, match="duplicate key"):
        load("He", ["train={steps: 1, steps: 2}"])
    found = load_input(Command("inspect", "He", ["train.steps=1", "train.steps=2"]))
    assert (found.settings.train.steps, found.warnings) == (
        2,
        ["train.steps is given more than once. The last holds: 2"],
    )


SETTINGS = st.fixed_dictionaries(
    {},
    optional={
        "ansatz.name": st.sampled_from(["ferminet", "psiformer", "lapnet"]),
        "ansatz.cusp": st.booleans(),
        "sampler.walkers": st.integers(1, 2**31 - 1),
        "sampler.initial_width": st.floats(1e-300, 1e300),
        "sampler.max_age": st.none() | st.integers(1, 1000),
        "optimizer.name": st.sampled_from(["kfac", "spring", "minsr", "adam", "lamb"]),
        "optimizer.learning_rate": st.floats(1e-9, 10),
        "pretrain.basis": st.sampled_from(["no", "1e3", "6-31g*", "null", "~", "a: b", "0x10", "1_0"]),
        "run.compilation_cache": st.text(st.characters(categories=["L", "N", "P", "S"])).map("/x".__add__),
        "run.walltime": st.sampled_from([None, "12:00:00", "1-00:00:00", "90m"]),
        "run.keep_steps": st.lists(st.integers(1, 99)),
    },
)


@given(SETTINGS)
def test_settings_survive_overrides_and_config_yaml(tmp_path_factory, asked):
    assume("://" not in asked.get("run.compilation_cache", ""))
    settings = load("He", [f"{key}={json.dumps(x, ensure_ascii=False)}" for key, x in asked.items()]).settings
    assert asked.items() <= settings.flat().items()
    directory = RunDirectory(tmp_path_factory.mktemp("run"))
    directory.create(settings)
    assert load(str(directory.config)).settings == settings


@pytest.mark.parametrize(
    "path", sorted([*ROOT.glob("examples/*.yaml"), *ROOT.glob("examples/*.xyz")]), ids=lambda path: path.name
)
def test_examples_load(path):
    assert (load_scan if path.stem.endswith("-path") else load)(str(path)).molecule.n_electrons >= 2


def test_the_docs_list_every_setting():
    listed = re.findall(r"^\| `(recipe|\w+\.\w+)` \|", (ROOT / "docs/settings.md").read_text(), re.MULTILINE)
    assert listed == list(Settings().flat())
