"""S² of a step's walkers, and the penalties on it that hold training to the lowest spin."""

from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp

from qmc_mpi.ansatz.psi import Psi
from qmc_mpi.chunks import map_in_chunks
from qmc_mpi.estimators.spin_hold import allowance_for
from qmc_mpi.hamiltonian.spin import local_spin_squared
from qmc_mpi.steps.objective import ABSENT, Penalty, Share, clipping
from qmc_mpi.steps.samples import Samples
from qmc_mpi.steps.system import State, System


def spins_squared(system: System, psi: Psi, positions: jax.Array, ids: jax.Array, state: State) -> jax.Array:
    """(walker,), float64; or of a complex ψ, (walker, real or imaginary)."""
    found = map_in_chunks(
        lambda each: local_spin_squared(psi, *each),
        (positions, ids + state.step),
        1
        << (
            (system.chunks.updates if psi.listed else system.chunks.sampling) // (2 * psi.n_up + 2)
        ).bit_length(),
    )
    return (jnp.stack([found.real, found.imag], 1) if system.is_complex else found).astype(jnp.float64)


def _part(samples: Samples, which: int = 0) -> Samples:
    return samples if samples.values.ndim == 1 else replace(samples, values=samples.values[:, which])


def mean_spin_squared(everyone: Samples) -> jax.Array:
    return _part(everyone).finite().mean()


@dataclass(frozen=True)
class FixedSpinPenalty:
    system: System
    strength: float  # hartree

    def local(self, psi: Psi, positions: jax.Array, ids: jax.Array, state: State) -> jax.Array:
        return spins_squared(self.system, psi, positions, ids, state)

    def weights(self, own: Samples, everyone: Samples, state: State) -> Share:
        weights, *_ = _clipped(self.system, own, everyone)
        return Share(self.strength * weights, {"spin_squared": mean_spin_squared(everyone)}, state)


@dataclass(frozen=True)
class GrowingSpinPenalty:
    """Its strength is the state's `spin_hold`. While that is zero, most steps measure no spin."""

    system: System

    def local(self, psi: Psi, positions: jax.Array, ids: jax.Array, state: State) -> jax.Array:
        assert state.spin_hold is not None
        return jax.lax.cond(
            state.spin_hold.is_due(state.step),
            lambda: spins_squared(self.system, psi, positions, ids, state),
            lambda: jnp.zeros((len(positions), *[2] * self.system.is_complex), jnp.float64),
        )

    def weights(self, own: Samples, everyone: Samples, state: State) -> Share:
        hold, wavefunction = state.spin_hold, self.system.wavefunction
        assert hold is not None
        spin, is_measured = wavefunction.n_up - wavefunction.n_electrons / 2, hold.is_due(state.step)
        weights, mean, error = _clipped(self.system, own, everyone)
        columns = {
            "spin_squared": jnp.where(is_measured, mean_spin_squared(everyone), ABSENT),
            "spin_penalty": hold.penalty,
        }
        allowed = allowance_for(wavefunction.n_electrons - wavefunction.n_up, wavefunction.reach)
        after = hold.after(jnp.where(is_measured, mean, ABSENT) - spin * (spin + 1), error, allowed)
        return Share(hold.penalty * weights, columns, state._replace(spin_hold=after))


def spin_penalties(system: System) -> list[Penalty]:
    strength = system.settings.train.spin_penalty
    if isinstance(strength, float):
        return [FixedSpinPenalty(system, strength)]
    return [GrowingSpinPenalty(system)] if system.holds_spin else []


def _clipped(system: System, own: Samples, everyone: Samples) -> tuple[jax.Array, ...]:
    """This shard's weights, and the mean of all clipped values with its standard error."""
    if own.values.ndim > 1:
        (real, *rest), (imaginary, *_) = (_clipped(system, _part(own, x), _part(everyone, x)) for x in (0, 1))
        return real + 1j * imaginary, *rest
    everyone = everyone.finite()
    window = clipping(everyone, system.settings.optimizer.clip)
    error = jnp.sqrt(everyone.mean(window.weights(everyone.values) ** 2) / everyone.count())
    return jnp.where(jnp.isfinite(own.values), window.weights(own.values), 0), window.mean, error
