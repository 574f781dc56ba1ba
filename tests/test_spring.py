"""SPRING and MinSR, which work among walkers, against the same equations solved among parameters."""

from functools import partial

import jax
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree
from mock_shards import on_shards
from systems import trial

from qmc_mpi.config.method_settings import OptimizerSettings
from qmc_mpi.fusion import materialised
from qmc_mpi.optimizers import build_optimizer, kernel_solve
from qmc_mpi.optimizers.interface import WeightedWalkers
from qmc_mpi.parallel.collectives import Collectives


def flat(tree):
    return ravel_pytree(tree)[0]


@pytest.mark.parametrize(("name", "momentum"), [("spring", 0.8), ("minsr", None)])
def test_the_direction_solves_the_parameter_space_equation(name, momentum):
    # This width takes both ways of forming a layer's part of the kernel.
    found = trial("Li", "ansatz={layers: 2, width: 16, jastrow: true}", walkers=11)
    settings = OptimizerSettings(name=name, momentum=momentum, damping=0.02, norm_constraint=1e-3)
    optimizer = build_optimizer(settings, found.wavefunction, chunk_size=4)
    update = jax.jit(partial(optimizer.update, Collectives()))
    jacobian = jax.jit(jax.vmap(lambda *at: flat(jax.grad(found.wavefunction.log_abs)(*at)), (None, None, 0)))
    parameters, state, rng = found.parameters, optimizer.init(found.parameters), np.random.default_rng(2)
    included, direction, is_capped = np.arange(11) % 5 != 3, 0, []
    for rate in (0.5, 1e-3, 0.5):
        positions, weights = rng.standard_normal(found.positions.shape), rng.standard_normal(11)
        o = np.array(jacobian(parameters, found.context, positions))[included]
        o = (o - o.mean(0)) / 3
        right = o.T @ weights[included] / 3 + 0.02 * (momentum or 0) * direction
        direction = np.linalg.solve(o.T @ o + 0.02 * np.eye(o.shape[1]), right)
        cap = np.sqrt(1e-3) / np.linalg.norm(direction)
        expected = flat(parameters) - min(rate, cap) * direction
        is_capped.append(cap < rate)

        walkers = WeightedWalkers(found.context, positions, weights, included, included.sum())
        parameters, state = update(state, parameters, walkers, rate)
        np.testing.assert_allclose(flat(state.direction), direction, rtol=0, atol=1e-9, equal_nan=False)
        np.testing.assert_allclose(flat(parameters), expected, rtol=0, atol=1e-10)
    assert is_capped == [True, False, True]


@pytest.mark.parametrize("tile", [64, 10**6])
def test_an_update_takes_less_memory_than_the_whole_jacobian(tile):
    found = trial("He", "ansatz={layers: 4, width: 128}", walkers=512)
    optimizer = build_optimizer(OptimizerSettings(name="spring"), found.wavefunction, tile)
    walkers = WeightedWalkers(found.context, found.positions, np.ones(512), np.ones(512, bool), 512)
    arguments = optimizer.init(found.parameters), found.parameters, walkers, 0.1
    compiled = jax.jit(partial(optimizer.update, Collectives())).lower(*arguments).compile()
    assert 0 < compiled.memory_analysis().temp_size_in_bytes < 512 * found.wavefunction.n_parameters * 8 / 4


@pytest.mark.parametrize(("shards", "lowest"), [(3, 0), (2, -5.0)])
def test_panels_solve_the_whole_kernels_equation(monkeypatch, shards, lowest):
    """With a negative eigenvalue, the damping is first raised until it outweighs that."""
    monkeypatch.setattr(kernel_solve, "_LEAST_PANEL_WALKERS", 8)
    rng, included = np.random.default_rng(0), np.arange(30) % 7 != 3
    jacobian, residuals = 3 + rng.standard_normal((30, 12)), rng.standard_normal(30)
    kernel = jacobian @ jacobian.T + lowest * np.eye(30)
    assert kernel_solve.panel_count(30, shards) == 3

    def solve(collectives, common, strip):
        return kernel_solve.coefficients(collectives, strip, *common, 0.01)

    found, raises = on_shards(solve, shards)((residuals, included), np.where(included, kernel, np.nan))
    assert raises == (2 if lowest else 0)
    centre = np.eye(26) - 1 / 26
    matrix = centre @ kernel[included][:, included] @ centre / 26 + 0.01 * 10**raises * np.eye(26)
    np.testing.assert_allclose(
        found[included], np.linalg.solve(matrix, centre @ residuals[included]) / 26, atol=1e-10
    )
    assert not found[~included].any()


def test_eight_shards_each_solve_in_under_half_of_the_kernels_size():
    walkers, shards = 4096, 8
    copies = partial(jax.lax.broadcast, sizes=[shards])
    others = Collectives(shards, 0, materialised, lambda buffer: materialised(copies(buffer)))
    shapes = [((walkers // shards, walkers), float), ((walkers,), float), ((walkers,), bool)]
    solve = jax.jit(partial(kernel_solve.coefficients, others, damping=0.01))
    memory = solve.lower(*(jax.ShapeDtypeStruct(*each) for each in shapes)).compile().memory_analysis()
    assert 0 < memory.temp_size_in_bytes < 8 * walkers**2 / 2
