"""What every network must satisfy: the built-in ones, and the two in examples/."""

import re
from functools import partial

import jax
import numpy as np
import pytest
from systems import NETWORKS, dense_derivatives, trial

from qmc_mpi import ansatz, jets
from qmc_mpi.ansatz.psi import Context
from qmc_mpi.ansatz.wavefunction import Wavefunction
from qmc_mpi.config.choices import NETWORK_KEYS
from qmc_mpi.config.loading import load
from qmc_mpi.hamiltonian.terms import LAPLACIANS
from qmc_mpi.stages.saving import restore
from qmc_mpi.steps.system import State
from qmc_mpi.storage.checkpoint import Checkpoint, read_checkpoint, write_checkpoint

every_network = pytest.mark.parametrize("network", NETWORKS)
every_layered_network = pytest.mark.parametrize("network", [name for name in NETWORKS if name != "function"])
FIVE_ELECTRONS = ("LiH", "molecule.charge=-1")  # three up, two down
SYSTEMS = {
    "both spins": FIVE_ELECTRONS,
    "empty spin channel": ("He", "molecule.multiplicity=3"),
    "one electron": ("H2+",),
}


def with_factors(network):
    return [] if network in ("function", "anchored") else ["ansatz.jastrow=true", "ansatz.cusp=true"]


def fastest_laplacian(network):
    return "loop" if network == "function" else "forward"


def test_no_network_is_left_out():
    assert (
        NETWORKS.keys() == NETWORK_KEYS.keys() == ansatz.NETWORKS.keys() | {"anchored", "custom", "function"}
    )


@every_network
def test_exchange_of_like_spins_flips_the_sign_and_of_unlike_spins_changes_the_value(network):
    found = trial(*FIVE_ELECTRONS, *with_factors(network), network=network)
    amplitude = jax.jit(partial(found.wavefunction.amplitude, found.parameters, found.context))
    electrons = found.positions[0]
    sign, log_abs = amplitude(electrons)
    for order, parity in (([2, 1, 0, 3, 4], -1), ([0, 1, 2, 4, 3], -1), ([1, 2, 0, 3, 4], 1)):
        swapped = amplitude(electrons[order])
        assert swapped.sign == parity * sign != 0
        np.testing.assert_allclose(swapped.log_abs, log_abs, atol=1e-10, equal_nan=False)
    assert abs(amplitude(electrons[[3, 1, 2, 0, 4]]).log_abs - log_abs) > 1e-3


@every_network
@pytest.mark.parametrize("system", SYSTEMS)
def test_laplacian_equals_a_dense_hessian(network, system):
    # FermiNet takes another path for layers up to 16 wide.
    options = ["ansatz.width=20"] * (network == "ferminet") + with_factors(network)
    found = trial(*SYSTEMS[system], *options if system == "both spins" else (), network=network)
    ours, theirs = (
        jax.jit(partial(way, found.log_abs))
        for way in (LAPLACIANS[fastest_laplacian(network)], dense_derivatives)
    )
    for electrons in found.positions:
        for actual, expected in zip(ours(electrons), theirs(electrons), strict=True):
            np.testing.assert_allclose(actual, expected, rtol=1e-8, atol=1e-8, equal_nan=False)


def test_the_first_ferminet_is_a_product_of_blocks_with_envelopes_that_depend_on_direction():
    found = trial(*FIVE_ELECTRONS, "recipe=ferminet-2020", "ansatz.layers=1")
    electrons = found.positions[0]
    matrices = np.asarray(jax.jit(found.wavefunction.orbitals)(found.parameters, found.context, electrons))
    up, down = (np.linalg.det(matrices[rows, :, rows].swapaxes(0, 1)) for rows in (slice(3), slice(3, 5)))
    assert jax.jit(found.log_abs)(electrons) == pytest.approx(np.log(abs(up @ down)))
    assert found.parameters["envelope_down/exponent"].shape == (2, 2 * 2, 3, 3)
    ours, theirs = (
        jax.jit(partial(x, found.log_abs))(electrons) for x in (LAPLACIANS["forward"], dense_derivatives)
    )
    jax.tree.map(partial(np.testing.assert_allclose, rtol=1e-8, atol=1e-8), ours, theirs)


FERMINET = "ansatz={layers: 3, width: 64, pair_width: 16, determinants: 4}"
PSIFORMER = "ansatz={name: psiformer, layers: 2, width: 64, heads: 4, determinants: 4}"


@pytest.mark.parametrize(
    ("name", "overrides", "count"),
    [
        ("LiH", [], 683_744),
        ("LiH", [FERMINET], 33_440),
        ("N2", [FERMINET], 38_880),
        ("N2", [FERMINET, "ansatz.jastrow=true", "ansatz.cusp=true"], 38_882),
        ("LiH", [PSIFORMER], 52_674),
        ("N2", [PSIFORMER], 58_114),
        ("LiH", ["ansatz.name=lapnet"], 1_878_018),
    ],
)
def test_parameter_count_equals_the_published_network(name, overrides, count):
    calculation = load(name, overrides)
    assert ansatz.build_wavefunction(calculation.settings.ansatz, calculation.molecule).n_parameters == count


@every_network
def test_a_checkpoint_gives_back_every_parameter(network, tmp_path):
    found, settings = trial("Li", network=network), load("Li", [NETWORKS[network]]).settings
    counters = {"move_width": np.float64(0.3), "step": np.int32(0), "skipped_streak": np.int32(0)}
    arrays = {f"parameters/{name}": value for name, value in found.parameters.items()} | counters
    arrays |= {"walkers/positions": found.positions, "walkers/ages": np.zeros(3, np.int32)}
    write_checkpoint(tmp_path / "a.h5", Checkpoint("train", 0, settings, arrays))
    checkpoint = read_checkpoint(tmp_path / "a.h5")
    assert checkpoint.settings == settings
    blank = State(jax.tree.map(np.zeros_like, found.parameters), None, **counters)
    restored = restore(checkpoint, blank).state.parameters
    jax.tree.map(partial(np.testing.assert_array_equal, strict=True), restored, found.parameters)


@every_network
def test_a_float32_network_computes_in_float32_alone(network):
    found = trial("LiH", *with_factors(network), network=network)
    parameters, context, electrons = jax.tree.map(
        np.float32, (found.parameters, found.context, found.positions[0])
    )
    found = found._replace(parameters=parameters, context=context)
    for laplacian in {fastest_laplacian(network), "loop"}:
        energy = jax.jit(partial(found.local_energy, laplacian=laplacian))
        program = energy.lower(electrons).as_text()
        assert "xf32>" in program
        assert not re.search(r"\dxf64>", program)


@every_layered_network
def test_every_matrix_has_a_kfac_block_whose_factors_give_its_gradient(network):
    found = trial("Li", *with_factors(network), network=network)
    wavefunction, arguments = found.wavefunction, (found.parameters, found.context, found.positions[0])
    assert all(re.match(r"envelope_|jastrow/|\w+_norm_", name) for name in wavefunction.free_parameters)
    seen, gradient = (
        jax.jit(wavefunction.sensitivities)(*arguments),
        jax.jit(jax.grad(wavefunction.log_abs))(*arguments),
    )
    for layer in wavefunction.dense_layers:
        expected = np.vstack([gradient[name] for name in layer.parameter_names])
        np.testing.assert_allclose(
            np.array(seen.inputs[layer.name]).T @ np.array(seen.cotangents[layer.name]), expected, atol=1e-10
        )
    for name in wavefunction.free_parameters:
        np.testing.assert_allclose(seen.free[name], gradient[name], atol=1e-10)


def energies_on_approach(found, pairs):
    """(pair, gap): the local energy as an electron comes within 1e-4 and 1e-6 bohr of a place."""
    energy = jax.jit(found.local_energy)

    def at(electron, place, gap):
        positions = found.positions[0].copy()
        positions[electron] = place + gap * np.array([0.6, 0, 0.8])
        return energy(positions)

    return np.array([[at(*pair, gap) for gap in (1e-4, 1e-6)] for pair in pairs])


@every_layered_network
def test_with_the_cusp_the_energy_stays_finite_at_each_nucleus(network):
    found = trial("LiH", *with_factors(network)[1:], network=network)
    near, nearer = energies_on_approach(found, zip((0, 3), found.nuclei.positions, strict=True)).T
    np.testing.assert_allclose(nearer, near, rtol=0.01, atol=0.1, equal_nan=False)


def test_the_jastrow_factor_cancels_the_repulsion_and_a_bare_network_diverges_at_a_nucleus():
    found = trial("Li", "ansatz={layers: 1, cusp: false}", network="psiformer")
    pairs = [(2, found.positions[0, 0]), (0, found.nuclei.positions[0])]
    opposite_spins, nucleus = energies_on_approach(found, pairs)
    np.testing.assert_allclose(*opposite_spins, rtol=0.01, atol=0.1, equal_nan=False)
    assert abs(nucleus[1]) > 1e5


def test_lapnet_keeps_its_queries_and_keys_sparse(monkeypatch):
    seen, attention = [], jets.attention
    found = trial("LiH", network="lapnet")
    monkeypatch.setattr(jets, "attention", lambda *parts: seen.append(parts[:2]) or attention(*parts))
    jax.eval_shape(partial(LAPLACIANS["forward"], found.log_abs), found.positions[0])
    assert [len(jet.gradient) for parts in seen for jet in parts] == [3] * 4


def test_a_numpy_constant_leaves_a_float32_network_in_float32():
    def network(layers, electrons, nuclei, spins):
        hidden = layers.dense("hidden", [electrons / np.sqrt(2)], 3) / np.sqrt(2)
        return ansatz.enveloped_orbitals(
            layers, hidden, layers.from_nuclei(electrons, nuclei)[1], spins, 1
        ) * np.pi ** np.ones(1)

    helium = load("He").molecule
    wavefunction = Wavefunction(network, helium)
    parameters = wavefunction.initial_parameters(np.random.default_rng(0), np.float32)
    arguments = parameters, Context.of(helium, np.float32), np.ones((2, 3), np.float32)
    found = [
        jax.eval_shape(method, *arguments) for method in (wavefunction.log_abs, wavefunction.sensitivities)
    ]
    assert {leaf.dtype.name for leaf in jax.tree.leaves(found)} == {"float32"}
