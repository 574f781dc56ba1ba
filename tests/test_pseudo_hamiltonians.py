"""Tables in QMCPACK's form, and the term w(r) L² against its eigenvalues and against turns of ψ."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from pyscf import gto, scf
from systems import CHUNKS, molecule, one_key, psi_from, trial

from qmc_mpi import jets
from qmc_mpi.ansatz.moves import Rooms
from qmc_mpi.config.identity import changed_keys
from qmc_mpi.config.loading import load
from qmc_mpi.config.resolution import read_molecule
from qmc_mpi.errors import InputError
from qmc_mpi.hamiltonian.local_energy import Hamiltonian
from qmc_mpi.hamiltonian.pseudopotential import pseudopotentials_of
from qmc_mpi.molecule.hartree_fock import solve_hartree_fock
from qmc_mpi.molecule.nwchem import format_pseudopotential
from qmc_mpi.molecule.pseudopotential import ANGULAR, LOCAL
from qmc_mpi.storage.run_directory import RunDirectory
from qmc_mpi.workflows.dmc import plan_dmc

R = np.linspace(0, 10, 1001)


def local(r):
    """r·v, without the Coulomb term of a made-up lithium."""
    return np.exp(-1.3 * r**2) + 0.7 * r * np.exp(-0.9 * r**2)


def angular(r):
    return -0.3 * np.exp(-1.1 * r**2) * (1 + 0.2 * r)


def table(channels=3, *, strength=1, l2=False, values=None, unit="hartree"):
    def function(numbers):
        grid = '<grid type="linear" units="bohr" ri="0" rf="10" npts="1001"/>'
        numbers = numbers * {"hartree": 1, "rydberg": 2}[unit]
        return f"<radfunc>{grid}<data>{' '.join(map(repr, numbers.tolist()))}</data></radfunc>"

    w, form = strength * R * angular(R), f'units="{unit}" format="r*V"'
    values = values or [local(R) - 1 + (not l2) * ell * (ell + 1) * w for ell in range(channels)]
    semilocal = "".join(f'<vps l="{"spdf"[ell]}">{function(x)}</vps>' for ell, x in enumerate(values))
    return (
        '<?xml version="1.0" encoding="UTF-8"?>\n<pseudo><header symbol="Li" atomic-number="3" zval="1"/>'
        f'<semilocal {form} l-local="{len(values) - 1}">{semilocal}</semilocal>'
        f"{f'<L2 {form}>{function(w)}</L2>' * l2}</pseudo>"
    )


def with_table(folder, text=None, encoding="utf-8"):
    (folder / "Li.xml").write_text(text or table(), encoding)
    return f"molecule.ecp={{Li: {folder / 'Li.xml'}}}"


def solid_harmonic(ell, electrons):
    x, y, z = (
        jets.per_feature(lambda array, axis=axis: array[:, axis, None], electrons) for axis in range(3)
    )
    return [0 * x + 1, z, x * y, x * y * z][ell]


@pytest.mark.parametrize("laplacian", ["forward", "loop"])
@pytest.mark.parametrize("ell", range(4))
def test_a_function_of_known_angular_momentum_has_the_analytic_energy(tmp_path, ell, laplacian):
    atom = molecule("Li", with_table(tmp_path))

    def amplitude(electrons):
        return 1.0, jets.total(
            jets.elementwise(jnp.log, solid_harmonic(ell, electrons)) - jets.norm(electrons)
        )

    hamiltonian, psi = (
        Hamiltonian(CHUNKS, laplacian, pseudopotentials_of(atom)),
        psi_from(amplitude, atom.nuclei(np.float64)),
    )
    positions = np.random.default_rng(ell).uniform(0.05, 1.2, (8, 1, 3))
    found = jax.jit(lambda x: hamiltonian.local(psi, x, jax.random.split(jax.random.key(0), 8))[0].energy)(
        positions
    )
    r = np.linalg.norm(positions[:, 0], axis=1)
    expected = -0.5 + (ell + 1) / r + (local(r) - 1) / r + ell * (ell + 1) * angular(r)
    np.testing.assert_allclose(found, expected, atol=2e-5)


def turned_energy(found, electrons):
    """Σ w L²ψ/ψ, where L² is minus the second derivatives by turns about three axes."""
    centres, count = found.nuclei.positions[:2], len(electrons)

    def curvature(electron, centre, axis):
        def ratio(angle):
            d = electrons[electron] - centre
            along = axis * (axis @ d)
            place = centre + along + jnp.cos(angle) * (d - along) + jnp.sin(angle) * jnp.cross(axis, d)
            return jnp.exp(found.log_abs(electrons.at[electron].set(place)) - found.log_abs(electrons))

        return jax.jacfwd(jax.jacfwd(ratio))(0.0)

    which, atom, axis = np.indices((count, 2, 3)).reshape(3, -1)
    curvatures = jax.jit(jax.vmap(curvature))(which, centres[atom], np.eye(3)[axis])
    return -angular(np.linalg.norm(electrons[which] - centres[atom], axis=1)) @ curvatures


@pytest.mark.parametrize(
    ("network", "changes"),
    [("ferminet", []), ("anchored", []), ("anchored", ["ansatz={layers: 1, range: 2.5}"])],
    ids=["ferminet", "anchored", "ranged"],
)
def test_a_networks_one_pass_gives_what_turning_each_electron_does(tmp_path, network, changes):
    geometry = "molecule={atoms: Li 0 0 0; Li 0 0 2.2; H 0 1.6 1, unit: bohr, multiplicity: 2}"
    found = trial("H", geometry, with_table(tmp_path), *changes, network=network)
    electrons, (own,) = jnp.asarray(found.positions[0]), found.molecule.pseudopotentials
    without = replace(own, terms=tuple(term for term in own.terms if term.channel == LOCAL))
    psi = found.wavefunction.bind(found.parameters, found.context._replace(rooms=Rooms(3 * bool(changes))))

    def energy(each):
        tables = pseudopotentials_of(replace(found.molecule, pseudopotentials=(each,)))
        return (
            Hamiltonian(CHUNKS, "forward", tables).listed_local(psi, electrons[None], one_key())[0].energy[0]
        )

    expected = turned_energy(found, electrons)
    assert abs(expected) > 0.01
    np.testing.assert_allclose(jax.jit(lambda: energy(own) - energy(without))(), expected, rtol=1e-4)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (table(4), "utf-8"),
        (table(1, l2=True), "utf-8-sig"),
        (table(unit="rydberg").replace("><", ">\r\n<"), "utf-16"),
    ],
    ids=["four channels", "L2", "rydberg"],
)
def test_every_way_to_write_it_gives_the_same_table_and_a_run_stores_it(tmp_path, text, encoding):
    calculation = load("Li", [with_table(tmp_path, text, encoding)])
    (found,) = calculation.molecule.pseudopotentials
    r = np.linspace(0.01, 6, 50)
    for channel, expected in ((LOCAL, local(r)), (ANGULAR, r * angular(r))):
        terms = [
            x.coefficient * r ** (x.power - 1) * np.exp(-x.exponent * r**2)
            for x in found.terms
            if x[0] == channel
        ]
        np.testing.assert_allclose(sum(terms), expected, atol=1e-6)
    assert (found.core, found.cusp_charge, {x.channel for x in found.terms}) == (2, 0, {LOCAL, ANGULAR})
    (tmp_path / "Li.xml").unlink()
    assert read_molecule(calculation.settings.molecule)[0] == calculation.molecule


def test_a_semilocal_table_stays_semilocal_and_gives_pyscfs_own_energy(tmp_path):
    own = molecule("Li", "molecule.ecp=ccecp").pseudopotentials[0]
    parts = {
        channel: sum(
            x.coefficient * R ** (x.power - 1) * np.exp(-x.exponent * R**2)
            for x in own.terms
            if x[0] == channel
        )
        for channel in (LOCAL, 0)
    }
    atom = molecule("Li", with_table(tmp_path, table(values=[parts[LOCAL] + parts[0] - 1, parts[LOCAL] - 1])))
    assert not atom.pseudopotentials[0].is_pseudo_hamiltonian
    expected = scf.UHF(gto.M(atom="Li", basis="ccecp-cc-pvdz", ecp="ccecp", spin=1, verbose=0)).kernel()
    assert solve_hartree_fock(atom, "uhf", "auto")[0].energy == pytest.approx(expected, abs=1e-6)


def test_pyscf_gets_the_eigenvalues_of_the_angular_momentum(tmp_path):
    (own,) = molecule("Li", with_table(tmp_path)).pseudopotentials
    r = np.linspace(1e-4, 10, 20_000)
    for ell in range(3):
        mole = gto.M(
            atom="Li", basis={"Li": [[ell, [0.8, 1.0]]]}, ecp={"Li": own.for_pyscf()}, spin=1, verbose=0
        )
        density = r ** (2 * ell + 2) * np.exp(-1.6 * r**2)
        expected = np.average(local(r) / r + ell * (ell + 1) * angular(r), weights=density)
        assert mole.intor("ECPscalar")[0, 0] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (table()[:-900], "no table in QMCPACK's form"),
        (table().replace("zval", "z"), "lacks 'zval'"),
        (table().replace('"1001"', '"1002"'), "has 1001 numbers"),
        (table().replace('"Li"', '"Na"'), "no table for Li"),
        (table(strength=8), "no lowest energy"),
        (table(values=[np.maximum(-R, -1)]), "not smooth"),
        (table(values=[local(R) - 1.5]), "does not end as -1/r"),
    ],
    ids=["cut off", "no valence", "short", "other element", "negative mass", "kink", "tail"],
)
def test_a_bad_table_is_refused_with_its_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        load("Li", [with_table(tmp_path, text)])


def test_dmc_refuses_it_by_name(tmp_path):
    with pytest.raises(InputError, match="DMC cannot take the pseudo-Hamiltonian of Li"):
        plan_dmc(load("Li", [with_table(tmp_path)]), RunDirectory(tmp_path))


def test_two_fits_of_one_file_are_one_table_and_of_two_files_are_not(tmp_path):
    first = load("Li", [with_table(tmp_path)])
    (own,) = first.molecule.pseudopotentials
    rounded = replace(own, terms=tuple(x._replace(coefficient=x.coefficient * (1 + 1e-9)) for x in own.terms))
    tables = {"Li": {"source": own.source, "table": format_pseudopotential(rounded)}}
    assert rounded.identity == own.identity
    assert not changed_keys(first.settings.changed({"molecule.ecp_tables": tables}), first.settings)
    other = load("Li", [with_table(tmp_path, table(strength=1.1))])
    assert other.molecule.pseudopotentials[0].identity != own.identity
    assert changed_keys(other.settings, first.settings) == ["molecule.ecp_tables"]
