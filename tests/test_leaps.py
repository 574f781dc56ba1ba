"""Walkers that small moves cannot free, and the error bar of an energy that one of them spoils."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from processes import TRIAL_FUNCTIONS, python, result
from scipy import stats
from systems import positive_psi

from qmc_mpi.estimators.reblocking import reblock
from qmc_mpi.estimators.walker_scatter import add_energies, empty_sums, scatter_error, trapped_walkers
from qmc_mpi.molecule import Nuclei
from qmc_mpi.sampling.metropolis import Metropolis
from qmc_mpi.sampling.streams import Stream, stream_key, walker_keys
from qmc_mpi.sampling.walkers import Walkers


def after_steps(psi, start, sampler, *, steps, count=4000):
    def step(walkers, number):
        keys = walker_keys(stream_key(0, Stream.TRAIN), number, jnp.arange(count))
        move = partial(sampler.sweep, psi, width=jnp.float64(0.3))
        return jax.vmap(move)(keys, walkers).walkers, None

    walkers = Walkers(np.tile(start, (count, 1, 1)), np.zeros(count, np.int32))
    return np.asarray(jax.lax.scan(step, walkers, jnp.arange(steps))[0].positions)


def test_jumps_alone_sample_two_far_atoms_exactly():
    """The atoms' clouds have exponents 1 and 3, and hold the electron with odds of 1 : 3."""
    nuclei = Nuclei(np.array([[0, 0, -50.0], [0, 0, 50.0]]), np.array([1.0, 3.0]))

    def log_abs(electrons):
        r = jnp.linalg.norm(electrons - nuclei.positions, axis=-1)
        return jax.nn.logsumexp(jnp.log(jnp.array([1, 3 * 27.0])) / 2 - nuclei.charges * r)

    found = after_steps(positive_psi(log_abs, nuclei), [[0, 0, -49.0]], Metropolis(0, jumps=2), steps=50)[
        :, 0
    ]
    on_second = found[:, 2] > 0
    assert stats.binomtest(on_second.sum(), len(found), 0.75).pvalue > 1e-3
    for atom, there in enumerate((~on_second, on_second)):
        radii = np.linalg.norm(found[there] - nuclei.positions[atom], axis=-1)
        assert stats.kstest(radii, stats.gamma(3, scale=0.5 / nuclei.charges[atom]).cdf).pvalue > 1e-3


def test_jumps_free_walkers_from_a_far_pocket():
    nuclei = Nuclei(np.zeros((1, 3)), np.array([3.0]))

    def log_abs(electrons):
        r = jnp.linalg.norm(electrons, axis=-1)
        return jnp.logaddexp(-3 * r, -15 - (r - 28) ** 2).sum()

    def trapped(jumps):
        psi, start = positive_psi(log_abs, nuclei), [[0, 0, 28.0], [0.3, 0, 0]]
        return (np.abs(after_steps(psi, start, Metropolis(2, jumps), steps=30, count=200)) > 10).any((1, 2))

    assert trapped(0).all()
    assert not trapped(1).any()


def evaluation(energies):
    sums = empty_sums(energies.shape[1])
    for row in energies:
        add_energies(sums, row)
    return {"energy": np.nanmean(energies, 1), "walkers/sums": sums}


def test_the_scatter_is_the_known_error_of_free_walkers_and_covers_a_trapped_one():
    energies = np.random.default_rng(0).normal(-7, 0.1, (400, 256))
    energies[::3, 5] = np.nan
    free = evaluation(energies)
    assert scatter_error(free["walkers/sums"]) == pytest.approx(0.1 / 320, rel=4 / np.sqrt(2 * 256))
    assert not trapped_walkers(free)

    energies[:, 0] += 2.7
    spoiled = evaluation(energies)
    bias = spoiled["energy"].mean() + 7
    assert reblock(spoiled["energy"]).error < bias / 20
    assert scatter_error(spoiled["walkers/sums"]) == pytest.approx(bias, rel=0.2)
    assert [doubt.kind for doubt in trapped_walkers(spoiled)] == ["stuck_walkers"]


def test_a_job_carries_electrons_between_far_atoms_or_owns_up_to_those_that_stay(tmp_path):
    """ψ² has 1/28 of the electron on the helium nucleus, but all the walkers start there."""
    job = ["far_clouds", "run", "H", "molecule={atoms: H 0 0 0; He 0 0 100, unit: bohr, charge: 2}"]
    job += ["sampler={walkers: 200, burn_in: 50}", "train.steps=0", "evaluate.steps=150"]
    on_hydrogen, on_helium = -0.5, -2 + 0.01
    python(TRIAL_FUNCTIONS, *job, "-o", tmp_path / "default")
    found = result(tmp_path / "default")
    assert abs(found["energy"] - (27 * on_hydrogen + on_helium) / 28) < 4 * found["energy_error"] < 0.04
    assert "stuck_walkers" not in found["warning_kinds"]

    python(
        TRIAL_FUNCTIONS,
        *job,
        "sampler.jumps=0",
        f"run.start_from={tmp_path / 'default'}",
        "-o",
        tmp_path / "still",
    )
    found = result(tmp_path / "still")
    share = (found["energy"] - on_hydrogen) / (on_helium - on_hydrogen)
    assert found["energy_error"] == pytest.approx(1.49 * np.sqrt(share * (1 - share) / 199), rel=0.01)
    assert "stuck_walkers" in found["warning_kinds"]
