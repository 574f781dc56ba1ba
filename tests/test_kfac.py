"""KFAC against a NumPy transcription of docs/methods.md, fed by derivatives made another way."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from systems import trial

from qmc_mpi.ansatz.layers import DenseShape, Layers
from qmc_mpi.config.method_settings import OptimizerSettings
from qmc_mpi.jets import log_determinant_sum
from qmc_mpi.optimizers import build_optimizer, stacks
from qmc_mpi.optimizers.interface import WeightedWalkers
from qmc_mpi.optimizers.kronecker import Factors, damped_cholesky, solve
from qmc_mpi.optimizers.step_length import shortened
from qmc_mpi.parallel.collectives import Collectives

DAMPING, CONSTRAINT, DECAY, LARGE = 1e-3, 1e-3, 0.95, 10


class Spy(Layers):
    """Gives each repeat of a dense layer a copy of the weight, whose gradient is then a δᵀ."""

    def __init__(self, parameters, copies):
        super().__init__(parameters)
        self.copies, self.inputs = copies, {}

    def dense(self, name, parts, outputs, *, bias=True):
        rows = self.copies[name].shape[:-2]
        columns = [jnp.broadcast_to(part, (*rows, part.shape[-1])) for part in parts]
        self.inputs[name] = jnp.concatenate(columns + [jnp.ones((*rows, 1))] * bias, -1)
        return jnp.einsum("...i,...io->...o", self.inputs[name], self.copies[name])


def stacked(parameters, layer):
    return jnp.vstack([parameters[name] for name in layer.parameter_names])


def derivatives(found, parameters, electrons):
    """O by parameter, and a and δ by layer, for one walker."""
    wavefunction = found.wavefunction

    def spied(copies):
        spy = Spy(parameters, copies)
        orbitals = wavefunction._network(spy, electrons, found.nuclei, wavefunction._spins)
        return log_determinant_sum(orbitals)[1], spy.inputs

    copies = {
        layer.name: jnp.tile(stacked(parameters, layer), (*layer.rows, 1, 1))
        for layer in wavefunction.dense_layers
    }
    outer, inputs = jax.grad(spied, has_aux=True)(copies)
    deltas = {
        name: jnp.einsum("...i,...io->...o", a, outer[name]) / (a**2).sum(-1, keepdims=True)
        for name, a in inputs.items()
    }
    return jax.grad(wavefunction.log_abs)(parameters, found.context, electrons), inputs, deltas


class NumpyKfac:
    def __init__(self, layers, period, input_period):
        self.layers, self.period, self.input_period = layers, period, input_period
        self.large = [
            layer.name for layer in layers if input_period > 1 and layer.inputs + layer.bias >= LARGE
        ]
        self.unspent, self.left = 0.0, {}
        self.weight, self.steps, self.average = 0.0, 0, {}

    def step(self, parameters, o, a, delta, d, rate):
        count = len(d)
        gradient = {name: np.tensordot(d, rows, 1) / count for name, rows in o.items()}
        fresh = {name: 2 * (rows**2).mean(0) for name, rows in o.items() if name.startswith("envelope")}
        for layer in self.layers:
            a_rows, delta_rows = (x[layer.name].reshape(count * layer.repeats, -1) for x in (a, delta))
            fresh[layer.name, "A"] = a_rows.T @ a_rows / len(a_rows)
            fresh[layer.name, "G"] = 2 * delta_rows.T @ delta_rows / len(delta_rows)
        self.weight = DECAY * self.weight + 1
        # A large A's measurement takes the weights of all the steps since its last.
        self.unspent = DECAY * self.unspent + 1
        is_measured = self.steps < self.input_period or self.steps % self.input_period == 0
        for key, x in fresh.items():
            is_large = key in [(name, "A") for name in self.large]
            share = (self.unspent * is_measured if is_large else 1) / self.weight
            self.average = self.average | {key: (1 - share) * self.average.get(key, 0) + share * x}
        self.unspent *= not is_measured
        if self.steps % self.period == 0:
            self.used = self.average
        self.steps += 1

        u = {name: gradient[name] / (self.used[name] + DAMPING) for name in o if name.startswith("envelope")}
        for layer in self.layers:
            big_a, big_g, t = self.used[layer.name, "A"], self.used[layer.name, "G"], layer.repeats
            gamma = np.sqrt(DAMPING / t)
            pi = np.sqrt((np.trace(big_a) / len(big_a)) / (np.trace(big_g) / len(big_g)))
            if is_measured or layer.name not in self.large:
                self.left[layer.name] = np.linalg.inv(big_a + pi * gamma * np.eye(len(big_a)))
            left = self.left[layer.name]
            right = np.linalg.inv(big_g + gamma / pi * np.eye(len(big_g)))
            block = left @ np.vstack([gradient[name] for name in layer.parameter_names]) @ right / t
            u[f"{layer.name}/weight"] = block[: layer.inputs]
            if layer.bias:
                u[f"{layer.name}/bias"] = block[-1]
        q = sum((u[name] * gradient[name]).sum() for name in u)
        scale = min(1, np.sqrt(CONSTRAINT / (rate**2 * q)))
        return {name: parameters[name] - rate * scale * u[name] for name in parameters}, scale


@pytest.fixture(scope="module")
def lithium():
    found = trial("Li", "ansatz.layers=2", "ansatz.cusp=false", walkers=11)
    return found, jax.jit(jax.vmap(partial(derivatives, found), in_axes=(None, 0)))


def batch(found, rng):
    """Eleven walkers, of which two are left out."""
    included = np.arange(11) % 5 != 3
    positions, weights = rng.standard_normal(found.positions.shape), rng.standard_normal(11)
    return WeightedWalkers(found.context, positions, weights, included, included.sum())


@pytest.mark.parametrize(("period", "input_period"), [(1, 1), (2, 1), (1, 2)])
def test_kfac_equals_the_formulas(lithium, monkeypatch, period, input_period):
    found, oracle_derivatives = lithium
    settings = OptimizerSettings(inverse_period=period, input_period=input_period)
    optimizer = build_optimizer(settings, found.wavefunction, chunk_size=4)
    update = jax.jit(partial(optimizer.update, Collectives()))
    oracle = NumpyKfac(found.wavefunction.dense_layers, period, input_period)
    ours = theirs = found.parameters
    state, rng, scales = optimizer.init(ours), np.random.default_rng(2), []
    if input_period > 1:
        monkeypatch.setattr(stacks, "_LARGE_SIDE", LARGE)
        assert 0 < len(oracle.large) < len(oracle.layers)
        state = jax.jit(partial(optimizer.deal, Collectives()))(state)
    for rate in (0.05, 1e-3) * 3:
        walkers = batch(found, rng)
        ours, state = update(state, ours, walkers, rate)
        o, a, delta = jax.device_get(oracle_derivatives(theirs, walkers.positions[walkers.included]))
        theirs, scale = oracle.step(theirs, o, a, delta, walkers.weights[walkers.included], rate)
        scales.append(scale)
        for name, start in found.parameters.items():
            np.testing.assert_allclose(
                ours[name] - start, theirs[name] - start, rtol=1e-7, atol=1e-12, err_msg=name
            )
    assert min(scales) < 1 == max(scales), "the norm constraint must be both active and idle"


@pytest.mark.parametrize("name", ["adam", "lamb"])
def test_first_step_of_adam_and_lamb_equals_the_formulas(lithium, name):
    found, oracle_derivatives = lithium
    optimizer = build_optimizer(OptimizerSettings(name=name), found.wavefunction, chunk_size=4)
    walkers = batch(found, np.random.default_rng(3))
    update = jax.jit(partial(optimizer.update, Collectives()))
    ours, _ = update(optimizer.init(found.parameters), found.parameters, walkers, 0.01)
    o = jax.device_get(oracle_derivatives(found.parameters, walkers.positions[walkers.included])[0])
    for key, start in found.parameters.items():
        gradient = np.tensordot(walkers.weights[walkers.included], o[key], 1) / walkers.total
        step = gradient / (np.abs(gradient) + (1e-8 if name == "adam" else 1e-6))
        if name == "lamb":
            step *= np.linalg.norm(start) / np.linalg.norm(step)
        np.testing.assert_allclose(ours[key], start - 0.01 * step, atol=1e-8, err_msg=key)


def test_an_optax_optimizer_sees_a_plain_functions_own_names():
    found = trial("Li", network="function", walkers=11)
    labels = dict.fromkeys(("hidden", "bias", "orbitals", "decay"), "frozen") | {"reach": "free"}
    own = optax.multi_transform({"frozen": optax.set_to_zero(), "free": optax.sgd(0.1)}, labels)
    optimizer = build_optimizer(OptimizerSettings(name="optax"), found.wavefunction, 16, own)
    start = {name: np.asarray(value) for name, value in found.parameters.items()}
    walkers = batch(found, np.random.default_rng(3))
    end, _ = jax.jit(partial(optimizer.update, Collectives()))(optimizer.init(start), start, walkers, 1.0)
    moved = found.wavefunction.as_tree({name: bool((end[name] != start[name]).any()) for name in start})
    assert moved["reach"]
    assert sum(jax.tree.leaves(moved)) == 1


@pytest.mark.parametrize(("inputs", "outputs", "scale"), [(1, 3, 1), (3, 1, 1), (1, 1, 1), (3, 2, 0)])
def test_scalar_and_vanishing_factors_get_the_exact_damped_inverse(inputs, outputs, scale):
    rng = np.random.default_rng(4)
    a, g = (x @ x.T for x in (rng.standard_normal((n, n + 1)) for n in (inputs, outputs)))
    gradient = rng.standard_normal((inputs, outputs))
    expected = np.linalg.solve(5 * np.kron(a, scale * g) + DAMPING * np.eye(gradient.size), gradient.ravel())
    found = jax.jit(lambda: solve(damped_cholesky(Factors(a, scale * g), 5, DAMPING), gradient))()
    np.testing.assert_allclose(found.ravel(), expected, rtol=1e-10)


def test_a_layers_constraint_and_pace_shorten_its_step_alone():
    layers = [
        DenseShape(name, (1,), 1, 1, False, pace=pace)
        for name, pace in (("calm", 1), ("noisy", 1), ("slow", 0.1))
    ]
    # The curvature is 4, so a step s has the squared length 4s².
    gradient = {"calm": jnp.array([0.4]), "noisy": jnp.array([40.0]), "slow": jnp.array([0.4])}
    natural = {name: x / 4 for name, x in gradient.items()}

    def steps(**caps):
        direction, rate = shortened(layers, natural, gradient, jnp.asarray(0.1), OptimizerSettings(**caps))
        return np.concatenate([rate * direction[name] for name in gradient])

    expected = np.array([0.01, 0.05, 0.001])
    np.testing.assert_allclose(steps(layer_constraint=0.01, norm_constraint=1), expected)
    np.testing.assert_allclose(
        steps(layer_constraint=0.01, norm_constraint=expected @ expected), expected / 2
    )
