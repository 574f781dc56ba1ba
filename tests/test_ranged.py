"""The anchored network with a finite range: its lists and updates against all pairs, and against autodiff."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from systems import CHUNKS, trial

from qmc_mpi import jets
from qmc_mpi.ansatz.atomic_basis import atoms_by_element, basis_values, coarse_and_fine, neighbourhoods
from qmc_mpi.ansatz.moves import Rooms
from qmc_mpi.ansatz.updates import EXPANSIONS
from qmc_mpi.hamiltonian.local_energy import Hamiltonian
from qmc_mpi.hamiltonian.pseudopotential import pseudopotentials_of
from qmc_mpi.hamiltonian.spin import local_spin_squared
from qmc_mpi.hamiltonian.terms import forward_laplacian, loop_laplacian
from qmc_mpi.jets.neighbours import Listing, Neighbours, crowding
from qmc_mpi.sampling.sweeps import Sweeps
from qmc_mpi.sampling.walkers import Walkers, initial_walkers

# Thirteen electrons in a row, so that most pairs lie beyond the range.
CHAIN = (
    "molecule={atoms: O 0 0 0; H 0 0 2; H 0 1 5; H 0 0 8; H 1 0 11; H 0 0 14; H 0 1 17; H 0 0 20, "
    "unit: bohr, multiplicity: 2, ecp: {O: ccecp}}"
)
REACH, ROOMS = 2.5, Rooms(8, 10, 10)


def chain(reach=REACH, determinants=2):
    size = f"ansatz={{layers: 1, virtuals: 0, range: {reach}, determinants: {determinants}}}"
    found = trial("H", CHAIN, size, network="anchored")
    # The modes are sums over all electrons, and so large that their noise would pin the walkers down.
    parameters = {name: x / 20 if name == "modes/weight" else x for name, x in found.parameters.items()}
    positions = initial_walkers(found.molecule, 3, 0, np.float64).positions
    return found._replace(parameters=parameters, positions=positions)


def listed(found, rooms=ROOMS):
    return found.wavefunction.bind(found.parameters, found.context._replace(rooms=rooms))


def derivatives(psi, electrons, laplacian=forward_laplacian):
    def log_abs(at):
        return psi.amplitude(at).log_abs

    return jax.jit(lambda at: (log_abs(at), *laplacian(log_abs, at)))(electrons)


def assert_close(found, expected, tolerance=1e-9):
    for ours, theirs in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("room", [1, 4, 9])
def test_a_listing_keeps_the_order_and_counts_what_it_leaves_out(room):
    mask = np.random.default_rng(room).random((20, 9)) < np.linspace(0, 1, 20)[:, None]
    members, present, slots, count = jax.device_get(jax.jit(Listing.of, static_argnums=1)(mask, room))
    for row, wanted in enumerate(map(np.flatnonzero, mask)):
        assert count[row] == len(wanted)
        assert members[row][present[row]].tolist() == wanted[:room].tolist()
        assert slots[row][wanted[:room]].tolist() == list(range(len(wanted[:room])))


def test_each_partner_lists_the_electron_in_return():
    electrons = np.random.default_rng(0).uniform(0, 6, (30, 3))
    near = np.linalg.norm(electrons[:, None] - electrons, axis=-1) < REACH
    assert crowding(electrons, REACH) == near.sum(1).max()
    partners, present, returns = jax.device_get(Neighbours.of(electrons, REACH, near.sum(1).max()))
    assert present.sum(1).tolist() == (near.sum(1) - 1).tolist()
    assert (partners[partners, returns] == np.arange(30)[:, None])[present].all()


def test_with_a_range_beyond_the_molecule_the_lists_give_the_unlimited_network():
    far, unlimited = chain(100), chain("null")
    places = initial_walkers(far.molecule, 300, 0, np.float64).positions.reshape(-1, 3)

    @jax.jit
    def bases(places):
        around = neighbourhoods(atoms_by_element(far.molecule), places, far.context.nuclei)
        return basis_values(around), jnp.hstack(coarse_and_fine(around))

    # The same function, written in the other's basis, and with no modes.
    turn = np.linalg.lstsq(*bases(places))[0]
    own = {name: x * (not name.startswith("modes")) for name, x in far.parameters.items()}
    turned = {
        name: turn[:, : len(x)] @ x if name.partition("_")[0] in EXPANSIONS else x for name, x in own.items()
    }
    found = derivatives(listed(far._replace(parameters=own), Rooms(13)).with_lists(), far.positions[0])
    assert_close(found, derivatives(unlimited._replace(parameters=turned).psi, far.positions[0]))


def test_the_modes_couple_electrons_at_any_distance():
    found = chain()
    without = {name: x * (not name.startswith("modes")) for name, x in found.parameters.items()}
    electrons, shift = np.array(found.positions[0]), np.array([0.3, 0.2, 0.4])
    ends = electrons[:, 2].argsort()[[0, -1]]
    assert np.linalg.norm(np.subtract(*electrons[ends])) > 5 * REACH
    moved = np.repeat(electrons[None], 4, 0)
    moved[[1, 3], ends[0]] += shift
    moved[[2, 3], ends[1]] += shift
    logs = jax.jit(jax.vmap(lambda own, x: found.wavefunction.log_abs(own, found.context, x), (None, 0)))
    assert abs((logs(found.parameters, moved) - logs(without, moved)) @ np.array([1, -1, -1, 1])) > 1e-4


def test_with_a_short_range_the_lists_and_all_pairs_give_autodiffs_derivatives():
    found = chain()
    electrons = found.positions[0]
    assert 3 < crowding(electrons, REACH) <= ROOMS.pairs
    expected = derivatives(found.psi, electrons, loop_laplacian)
    assert_close(derivatives(listed(found).with_lists(), electrons), expected)
    assert_close(derivatives(found.psi, electrons), expected)
    assert abs(expected[0] - jax.jit(chain(100).psi.log_abs)(electrons)) > 1e-3


def test_the_backward_pass_does_not_depend_on_the_lists():
    found = chain()

    def sums(rooms):
        context = found.context._replace(rooms=rooms)
        inputs, cotangents, free = jax.jit(found.wavefunction.sensitivities)(
            found.parameters, context, found.positions[0]
        )
        return {
            x: (a.T @ a, a.T @ cotangents[x], cotangents[x].T @ cotangents[x]) for x, a in inputs.items()
        }, free

    by_layer, _ = listed_sums = sums(ROOMS)
    assert_close(listed_sums, sums(Rooms()))
    # An optimizer's pass sums over the electrons before the modes' layer, and any other pass after it.
    slopes = jax.jit(jax.grad(found.wavefunction.log_abs))(
        found.parameters, found.context, found.positions[0]
    )
    assert_close(by_layer["modes"][1], np.vstack([slopes["modes/weight"], slopes["modes/bias"]]))


@pytest.mark.parametrize("is_thin", [True, pytest.param(False, marks=pytest.mark.accuracy)])
def test_updates_give_the_same_pseudopotential_energy_and_say_if_they_lacked_room(is_thin):
    found = chain(determinants=1)
    hamiltonian = Hamiltonian(
        replace(CHUNKS, updates=2), "forward", pseudopotentials_of(found.molecule), is_thin=is_thin
    )
    keys = jax.random.split(jax.random.key(0), 3)
    tables = hamiltonian.pseudopotentials

    def updated(rooms):
        return jax.jit(lambda x: tables.updated_energies(listed(found, rooms), x, keys, 2, is_thin=is_thin))(
            found.positions
        )

    expected = jax.jit(lambda x: hamiltonian.local(found.psi, x, keys)[1]["pseudopotential"])(found.positions)
    energies, needed = updated(ROOMS)
    assert needed.max() <= ROOMS.ratios
    assert_close(energies, expected)
    assert updated(Rooms(ratios=3))[1].tolist() == needed.tolist()


def test_updates_give_the_same_spin():
    found = chain()
    spins = (
        jax.jit(lambda x, psi=psi: local_spin_squared(psi, x, jnp.int32(1)))(found.positions[0])
        for psi in (listed(found, Rooms(7)), found.psi)
    )
    assert crowding(found.positions[0], REACH) <= 7
    assert_close(*spins)


def test_with_one_spin_alone_the_lists_and_the_sweeps_are_right():
    atoms = "molecule={atoms: H 0 0 0; H 0 0 2; H 0 1 7, unit: bohr, multiplicity: 4}"
    found = trial(
        "H", atoms, "ansatz={layers: 1, virtuals: 0, range: 3, determinants: 1}", network="anchored"
    )
    psi, electrons = listed(found, Rooms(3, 3, 3)), found.positions[0]
    assert_close(derivatives(psi.with_lists(), electrons), derivatives(found.psi, electrons, loop_laplacian))
    moved = swept(psi, found.positions, Sweeps(2, 3, jumps=1, exchanges=1))
    assert moved.accepted.all()
    assert_close(moved.log_abs, jax.jit(jax.vmap(found.psi.log_abs))(moved.walkers.positions))


def swept(psi, positions, sampler):
    keys, walkers = (
        jax.random.split(jax.random.key(1), len(positions)),
        Walkers(positions, jnp.zeros(len(positions), int)),
    )
    return jax.jit(jax.vmap(lambda *each: sampler.sweep(psi, *each, jnp.float64(0.4))))(keys, walkers)


def test_sweeps_with_updates_take_the_same_path_as_with_fresh_values():
    found, sampler = chain(), Sweeps(2, 13, jumps=12, exchanges=6)
    updated, fresh = (swept(psi, found.positions, sampler) for psi in (listed(found), found.psi))
    assert updated.crowding.max() <= ROOMS.moves
    assert 0.2 < updated.accepted.mean() / sampler.proposals < 0.9
    assert_close(updated[:3], fresh[:3], 1e-8)


def test_after_a_whole_sweep_in_float32_updated_ratios_equal_fresh_ones():
    found = chain(determinants=1)
    rng, narrow = np.random.default_rng(2), lambda tree: jax.tree.map(np.float32, tree)
    context = narrow(found.context)._replace(rooms=ROOMS)
    mover = found.wavefunction.bind(narrow(found.parameters), context).mover("moves")
    walker = swept(found.psi, found.positions[:1], Sweeps(10, 13)).walkers.positions[0]
    places, later = narrow(list(walker + 0.3 * rng.standard_normal((2, 13, 3))))

    def attempt(held, index, goals):
        moved = index[None]
        trial = mover.trial(held, moved, mover.arrivals(goals[moved], moved))
        # As Metropolis would, it keeps away from the nodes.
        return mover.after(held, trial, trial.log_ratio > -1.5), trial.ratio

    @jax.jit
    def updated(electrons):
        everyone = jnp.arange(13, dtype=jnp.int32)
        first = mover.start(mover.arrivals(electrons))
        held, _ = jax.lax.scan(lambda held, index: attempt(held, index, jnp.asarray(places)), first, everyone)
        return held.electrons, jax.vmap(lambda index: attempt(held, index, jnp.asarray(later))[1])(everyone)

    electrons, ratios = updated(narrow(walker))
    assert ratios.dtype == np.float32
    assert (electrons == places).all(1).sum() >= 9
    wide = jnp.asarray(electrons, jnp.float64)
    fresh = jax.jit(jax.vmap(lambda i, place: found.psi.ratios(wide, i, place[None])[0]))(
        np.arange(13), later
    )
    np.testing.assert_allclose(ratios, fresh, rtol=1e-3, atol=1e-4)
    assert jets.value_of(fresh).std() > 0.1
