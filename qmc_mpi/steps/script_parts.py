"""A script's potential and observables, fitted to their seams.

They see float64 positions in the frame of the user's geometry. Steps work in a centred frame, which a
warm start may also have turned.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp

from qmc_mpi.ansatz.psi import Context, Psi
from qmc_mpi.config.own_parts import check_name
from qmc_mpi.errors import InputError
from qmc_mpi.hamiltonian.terms import Terms
from qmc_mpi.molecule import Nuclei

# Energy terms that are reported beside a potential's own.
_TAKEN_TERMS = ("kinetic", "potential", "pseudopotential", "virial_ratio", "samples")


@dataclass(frozen=True)
class ObservedPsi:
    """What a script's observable is given. Positions are (N, 3), with the up spins first."""

    _psi: Psi

    @property
    def n_up(self) -> int:
        return self._psi.n_up

    @property
    def nuclei(self) -> Nuclei:
        return _input_nuclei(self._psi.context)

    def __call__(self, electrons: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The sign of ψ, and log|ψ|."""
        sign, log_abs = self._psi.amplitude(self._psi.context.from_input(electrons))
        return jnp.asarray(sign, jnp.float64), jnp.asarray(log_abs, jnp.float64)

    def ratios(self, electrons: jax.Array, moved: Any, places: jax.Array) -> jax.Array:
        """(place,): ψ with the electron numbered `moved` at each of `places` (place, 3), over ψ as it is."""
        inward = self._psi.context.from_input
        # A negative index counts from the end, as it does in `electrons[moved]`.
        found = self._psi.ratios(inward(electrons), moved % len(electrons), inward(jnp.asarray(places)))
        return found.astype(jnp.float64)


def scripts_potential(function: Callable[..., Any], context: Context, electrons: jax.Array) -> Terms:
    found = function(context.to_input(electrons), _input_nuclei(context))
    terms = found if isinstance(found, Mapping) else {"script": found}
    if not terms or not all(_is_real(term) and jnp.shape(term) == () for term in terms.values()):
        raise InputError(
            "the script's potential must return one real number for the walker, or a dict of them by name. "
            "Sum it over the electrons."
        )
    for name in terms:
        check_name(name, "a term of the potential", _TAKEN_TERMS)
    return {name: jnp.asarray(term, electrons.dtype) for name, term in terms.items()}


def scripts_observable(name: str, function: Callable[..., Any], psi: Psi, electrons: jax.Array) -> jax.Array:
    found = function(ObservedPsi(psi), psi.context.to_input(electrons))
    if not _is_real(found) or not jnp.size(found):
        raise InputError(
            f"the observable {name} must return one real number or array. Use jnp.stack for several, and for "
            "the real and imaginary parts of a complex one."
        )
    return jnp.asarray(found, jnp.float64)


def _input_nuclei(context: Context) -> Nuclei:
    positions, charges, _ = context.nuclei
    return Nuclei(context.to_input(positions), jnp.asarray(charges, jnp.float64))


def _is_real(value: Any) -> bool:
    return (hasattr(value, "dtype") or isinstance(value, int | float)) and not jnp.iscomplexobj(value)
