"""The spin penalty that turns itself on, and grows while a state of higher spin keeps its hold."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

# While there is no penalty, S² is measured in one step of so many, since it costs N↑ + 1 values of ψ.
WATCH_PERIOD = 10
# Of S² above S(S + 1): what turns the penalty on, and what shows that it is too weak.
_NOTABLE, _GROSS = 0.02, 0.25
# Hartree. A penalty must exceed half the gap from a singlet down to its triplet, which is 0.02 in carbon.
_FIRST, _LARGEST = 0.2, 2.0
_GROWTH = 1.01  # in one step
_MEMORY, _ERRORS = 0.9, 3
_MOST_ALLOWED = 1.0  # half of what a triplet has


def allowance_for(n_down: int, reach: float | None) -> float:
    """The S² that is no sign of another state, in a network of finite range.

    Each pair of electrons brings a little, which training removes as it lowers the energy. A penalty would
    only add its estimator's noise, which grows with the molecule.
    """
    return min(_NOTABLE * n_down, _MOST_ALLOWED) if reach else 0.0


class SpinHold(NamedTuple):
    """Float64, and the same on every shard."""

    penalty: Any = np.float64(0)  # hartree; it never falls, or the state would slide back
    excess: Any = np.float64(0)  # a running mean of S² - S(S + 1)

    @classmethod
    def turned_on(cls) -> "SpinHold":
        return cls(np.float64(_FIRST))

    def is_due(self, step: jax.Array) -> jax.Array:
        """Whether the step measures S²."""
        return (self.penalty > 0) | (step % WATCH_PERIOD == 0)

    def after(self, excess: jax.Array, error: Any, allowance: float = 0) -> "SpinHold":
        """`excess` is one step's, with its standard `error`, and not finite if that step measured none."""
        is_measured = jnp.isfinite(excess)
        mean = jnp.where(is_measured, _MEMORY * self.excess + (1 - _MEMORY) * excess, self.excess)
        grown = jnp.where(
            mean > _GROSS + allowance, jnp.minimum(self.penalty * _GROWTH, _LARGEST), self.penalty
        )
        # Noise alone must not turn it on, since every step would then pay for S².
        is_needed = is_measured & (jnp.maximum(excess - _ERRORS * error, mean) > _NOTABLE + allowance)
        return SpinHold(jnp.where(is_needed, jnp.maximum(grown, _FIRST), grown), mean)
