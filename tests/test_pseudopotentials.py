"""Tables as they are read and saved, and the non-local term against its analytic value."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyscf import gto, scf
from scipy import stats
from scipy.special import eval_legendre, spherical_in
from systems import molecule, psi_from, trial

import qmc_mpi
from qmc_mpi.chunks import map_where
from qmc_mpi.config.loading import load
from qmc_mpi.errors import InputError
from qmc_mpi.hamiltonian.pseudopotential import TOLERANCE, Pseudopotentials, random_grid
from qmc_mpi.molecule.hartree_fock import solve_hartree_fock
from qmc_mpi.molecule.nwchem import parse_basis, parse_pseudopotential
from qmc_mpi.storage.run_directory import RunDirectory

# ccECP's figures for carbon (Bennett and others, 2017), and a made-up basis.
CARBON = """# carbon
ECP
C nelec 2
C ul
1 14.43502 4.0
3 8.39889 57.74008
2 7.38188 -25.81955
C S
2 7.76079 52.13345
END
"""
BASIS = 'BASIS "ao basis" PRINT\nC SP\n 1.2 -0.1 0.4\n 0.3 0.9 0.7\nC S\n 0.1 1.0\nEND\n'


def radial(name, symbol, channel, r):
    """From PySCF's own table."""
    by_power = dict(gto.basis.load_ecp(name, symbol)[1]).get(channel, [])
    return sum(c * r ** (n - 2) * np.exp(-a * r**2) for n, rows in enumerate(by_power) for a, c, *_ in rows)


def pseudo_energies(harmonic, positions):
    """Of one valence electron round bromine, whose ccECP has s, p and d channels."""
    atom = molecule("H", "molecule={atoms: Br 0 0 0, charge: 6, ecp: ccecp}")

    def amplitude(electrons):
        value = harmonic(*electrons[0])
        return jnp.sign(value), jnp.log(jnp.abs(value)) - (electrons**2).sum()

    grids = jax.vmap(lambda key: random_grid(key, np.float64))(
        jax.random.split(jax.random.key(0), len(positions))
    )
    energies = jax.jit(
        lambda: Pseudopotentials(atom).energies(
            psi_from(amplitude, atom.nuclei(np.float64)), positions, grids, 64
        )
    )
    return np.asarray(energies())


@pytest.mark.parametrize(
    ("ell", "harmonic"),
    [
        (0, lambda x, y, z: 1 + 0 * x),
        (1, lambda x, y, z: x - 2 * z),
        (2, lambda x, y, z: x * y),
        (3, lambda x, y, z: x * y * z),
    ],
)
def test_a_function_of_one_angular_momentum_feels_its_own_channel(ell, harmonic):
    positions = 1.5 * np.random.default_rng(ell).standard_normal((200, 1, 3))
    r = np.linalg.norm(positions[:, 0], axis=1)
    error = np.abs(
        pseudo_energies(harmonic, positions) - radial("ccecp", "Br", -1, r) - radial("ccecp", "Br", ell, r)
    )
    is_skipped = sum((2 * x + 1) * np.abs(radial("ccecp", "Br", x, r)) for x in range(3)) < TOLERANCE
    assert 20 < is_skipped.sum() < 180
    assert error[~is_skipped].max() < 1e-9
    assert error[is_skipped].max() < TOLERANCE


def test_the_random_turn_makes_the_rule_right_on_average_beyond_its_degree():
    positions = np.tile([0.6, 0.2, 0.3], (2000, 1, 1))
    found = pseudo_energies(lambda x, y, z: ((x + 1j * y) ** 6).real, positions) - radial(
        "ccecp", "Br", -1, 0.7
    )
    assert found.std() > 1
    assert abs(found.mean()) < 4 * found.std() / np.sqrt(len(found))


@pytest.mark.parametrize(("symbol", "charge", "radius"), [("O", 5, 0.4), ("O", 5, 0.8), ("Cl", 6, 0.6)])
def test_the_thin_quadrature_is_right_on_average(symbol, charge, radius):
    """For exp(k·r), the projection on each channel is a modified spherical Bessel function."""
    atom = molecule("H", f"molecule={{atoms: {symbol} 0 0 0, charge: {charge}, ecp: ccecp}}")
    psi = psi_from(lambda electrons: (1.0, 2 * electrons[0, 2]), atom.nuclei(np.float64))
    positions = np.tile(radius * np.array([0.8, 0, 0.6]), (4000, 1, 1))
    keys = jax.random.split(jax.random.key(0), len(positions))
    found = np.asarray(jax.jit(lambda: Pseudopotentials(atom).thin_energies(psi, positions, keys, 256))())
    shares = [(2 * x + 1) * spherical_in(x, 2 * radius) * eval_legendre(x, 0.6) for x in range(2)]
    exact = sum(radial("ccecp", symbol, x, radius) * share for x, share in enumerate(shares)) / np.exp(
        1.2 * radius
    )
    assert (
        abs(found.mean() - radial("ccecp", symbol, -1, radius) - exact) < 4 * stats.sem(found) < 0.15 * exact
    )


@pytest.mark.parametrize("share", [0, 0.3, 1])
def test_only_the_wanted_entries_are_filled(share):
    wanted = np.random.default_rng(0).random((5, 7)) < share
    found = map_where(lambda i, j: jnp.stack([i + 1, j + 1]), jnp.asarray(wanted), 4)
    np.testing.assert_array_equal(found, np.moveaxis((np.indices((5, 7)) + 1) * wanted, 0, -1))


def test_the_cusp_factor_leaves_out_a_nucleus_whose_potential_is_smooth():
    found = trial("LiH", "molecule.ecp={Li: ccecp}", "ansatz.cusp=true")
    energy = jax.jit(found.local_energy)
    for nucleus in found.nuclei.positions:
        near, nearer = (energy(np.stack([nucleus + r, [0.5, 1, 0]])).item() for r in (1e-4, 1e-6))
        assert near == pytest.approx(nearer, abs=0.05)


@pytest.mark.parametrize(
    "saved",
    [
        CARBON.encode(),
        (BASIS + CARBON).replace("\n", "\r\n").encode("utf-16"),
        CARBON.replace("ECP\n", "").replace("END\n", "").lower().replace(" ", "\t").encode("utf-8-sig"),
        CARBON.replace("-25.81955", "\N{MINUS SIGN}2.581955D+01").encode() + b"SO\nC p\n2 1.0 1.0\nEND",
    ],
)
def test_a_file_gives_pyscfs_table_and_the_run_keeps_it(tmp_path, saved):
    (tmp_path / "My C.nw").write_bytes(saved)
    (tmp_path / "input.yaml").write_text("molecule: {preset: CH4, ecp: {c: My C.nw, O: bfd}}")
    found = load(str(tmp_path / "input.yaml"))
    assert (
        found.molecule.pseudopotentials[0].terms
        == molecule("C", "molecule.ecp=ccECP").pseudopotentials[0].terms
    )
    assert (found.molecule.valence_charges, found.molecule.n_electrons) == ((4, 1, 1, 1, 1), 8)

    directory = RunDirectory(tmp_path / "run")
    directory.create(found.settings)
    (tmp_path / "My C.nw").unlink()
    assert load(str(directory.config)).molecule == found.molecule
    assert molecule(str(directory.config), "molecule.ecp=null").n_electrons == 10
    directory.config.write_text(re.sub(r"  ecp:\n.*\n", "  ecp: bfd\n", directory.config.read_text()))
    assert {table.source for table in molecule(str(directory.config)).pseudopotentials} == {"bfd"}


@pytest.mark.parametrize(
    ("override", "text", "message"),
    [
        ("molecule.ecp=def2-svp", "", "no table for C"),
        ("molecule.ecp=cecp", "", "neither a file nor one of PySCF's names"),
        ("molecule.ecp={Cx: ccecp}", "", "unknown element 'Cx'"),
        ("molecule={ecp: {C: ccecp}, charge: 8}", "", "no electrons outside"),
        ("molecule.ecp=FILE", CARBON, "no table for H"),
        ("molecule.ecp=FILE", CARBON * 2, "line 13: C has a second 'nelec'"),
        ("molecule.ecp=FILE", CARBON.replace("4.0", "2*2"), "line 5"),
        ("molecule.ecp=FILE", CARBON.replace("3 8.39889 ", ""), "line 6: expected a power"),
        ("molecule.ecp=FILE", CARBON.replace("C nelec 2", ""), "no line 'C nelec COUNT'"),
        ("molecule.ecp=FILE", CARBON.replace("nelec 2", "nelec 3"), "core of 3"),
    ],
)
def test_a_missing_or_broken_table_is_refused(tmp_path, override, text, message):
    (tmp_path / "table").write_text(text)
    with pytest.raises(InputError, match=re.escape(message)):
        load("CH4", [override.replace("FILE", str(tmp_path / "table"))])


@given(
    st.lists(st.sampled_from([*(BASIS + CARBON).split(), "\n", "\n", "\nC", "1e999", "-1", ";"]), max_size=30)
)
def test_any_jumble_gives_a_table_or_a_refusal(words):
    try:
        table, shells = (read(" ".join(words), "C", "file") for read in (parse_pseudopotential, parse_basis))
    except InputError as error:
        assert str(error).startswith("file")
    else:
        assert table is None or all(term.exponent > 0 for term in table.terms)
        assert all(row[0] > 0 for shell in shells for row in shell[1:])


def test_a_table_that_diverges_at_the_nucleus_is_warned_of():
    assert not load("Cl", ["molecule.ecp=ccecp"]).warnings
    assert "infinite variance" in load("Cl", ["molecule.ecp=lanl2dz"]).warnings[0]


def test_a_mole_brings_its_pseudopotentials():
    mole = gto.M(atom="I 0 0 0; H 0 0 1.6", basis="def2-svp", ecp={"I": "def2-svp"})
    found = qmc_mpi.make_molecule(mole)
    assert found == qmc_mpi.make_molecule(found) == qmc_mpi.make_molecule(found, ecp={"I": "def2-svp"})
    assert ((found.n_up, found.n_down), found.nuclear_repulsion) == (
        mole.nelec,
        pytest.approx(mole.energy_nuc()),
    )


def test_pretraining_takes_the_basis_that_matches(tmp_path):
    (tmp_path / "alone").write_text(CARBON)
    (tmp_path / "both").write_text(BASIS + CARBON)
    own = gto.basis.parse(BASIS.partition("\n")[2])
    for ecp, name, basis, tolerance in (
        ("ccecp", "ccecp-cc-pvdz", "ccecp-cc-pvdz", 1e-7),
        (tmp_path / "both", str(tmp_path / "both"), own, 1e-7),
        (tmp_path / "alone", "even-tempered", "ccecp-cc-pvtz", 5e-3),
    ):
        solution, chosen = solve_hartree_fock(molecule("C", f"molecule.ecp={ecp}"), "rohf", "auto")
        expected = scf.ROHF(gto.M(atom="C", spin=2, ecp="ccecp", basis=basis, verbose=0)).kernel()
        assert (chosen, solution.energy) == (name, pytest.approx(expected, abs=tolerance))
