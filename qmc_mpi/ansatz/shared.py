"""One network for many geometries: any other, with some of its parameters smooth functions of the nuclei.

Such a parameter is Σ_k φ_k(R) θ_k, stored as the θ_k one below the other. At one geometry they are summed
once, and the network costs what it always does. To an optimizer, its layers take their inputs times each φ_k.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import DTypeLike

from qmc_mpi.ansatz.layers import Parameters, side_by_side
from qmc_mpi.ansatz.psi import Amplitude, Context, Psi
from qmc_mpi.ansatz.wavefunction import Wavefunction
from qmc_mpi.config.method_settings import AnsatzSettings
from qmc_mpi.jets import Value
from qmc_mpi.molecule.shapes import fitted_terms, terms_at

# They define the φ_k, and are not trained. The first holds the geometries, as the network sees them.
NUCLEI, _MIXING, _WIDTH = "geometry/nuclei", "geometry/mixing", "geometry/width"
# By the start of their names: the parameters that decide where the orbitals lie and how they are filled, and
# the layer through which the anchored network sees the nuclei.
_VARYING = ("orbitals_", "envelope_", "virtuals/", "amplitudes", "embedding/")


class SharedWavefunction(Wavefunction):
    def __init__(self, inner: Wavefunction, size: AnsatzSettings, n_nuclei: int) -> None:
        self.inner, self._terms = inner, size.terms
        self.n_electrons, self.determinants, self._spins = inner.n_electrons, inner.determinants, inner._spins
        self._varying = [
            name
            for name in inner.parameter_shapes
            if name.startswith(_VARYING) and not name.endswith("/bias")
        ]
        self._fixed = {
            NUCLEI: (size.geometries, n_nuclei, 3),
            _MIXING: (size.geometries + 1, size.terms),
            _WIDTH: (1,),
        }
        self.parameter_shapes = {
            name: (size.terms * shape[0], *shape[1:]) if name in self._varying else shape
            for name, shape in inner.parameter_shapes.items()
        } | self._fixed
        self.dense_layers = [
            replace(x, inputs=size.terms * x.inputs, parts=()) if self._varies(x.name) else x
            for x in inner.dense_layers
        ]
        self.untrained = tuple(self._fixed)
        self.free_parameters = [*inner.free_parameters, *self._fixed]

    def initial_parameters(self, rng: np.random.Generator, dtype: DTypeLike) -> dict[str, np.ndarray]:
        """The same at every geometry."""
        first = self.inner.initial_parameters(rng, dtype)
        found = {name: np.zeros(shape, dtype) for name, shape in self.parameter_shapes.items()}
        for name, array in first.items():
            found[name].ravel()[: array.size] = array.ravel()
        found[NUCLEI][..., 0] = np.arange(self._fixed[NUCLEI][1])
        found[_MIXING][-1, 0] = found[_WIDTH][0] = 1
        return found

    def through(self, starts: Sequence[dict[str, np.ndarray]], nuclei: np.ndarray) -> dict[str, np.ndarray]:
        """The parameters that come closest to the inner network's `starts` at `nuclei` (geometry, M, 3)."""
        dtype = next(iter(starts[0].values())).dtype
        own = [x.astype(dtype) for x in (nuclei, *fitted_terms(nuclei, self._terms))]
        terms = np.array([terms_at(each, *(x.astype(np.float64) for x in own)) for each in nuclei])
        found = dict(zip(self._fixed, own, strict=True))
        for name in starts[0]:
            values = np.array([each[name].ravel() for each in starts], np.float64)
            found[name] = np.linalg.lstsq(terms, values)[0] if name in self._varying else values.mean(0)
        return {name: found[name].reshape(x).astype(dtype) for name, x in self.parameter_shapes.items()}

    def with_blocks(self, parameters: Parameters) -> Parameters:
        return parameters

    def bind(self, parameters: Parameters, context: Context) -> Psi:
        psi = self.inner.bind(self._summed(parameters, context), context)
        return replace(psi, elsewhere=partial(self.bind, parameters))

    def orbitals(self, parameters: Parameters, context: Context, electrons: jax.Array) -> jax.Array:
        return self.inner.orbitals(self._summed(parameters, context), context, electrons)

    def amplitude(self, parameters: Parameters, context: Context, electrons: Value) -> Amplitude:
        return self.inner.amplitude(self._summed(parameters, context), context, electrons)

    def _probed(
        self, parameters: Parameters, context: Context, electrons: jax.Array, scale: jax.Array | float
    ) -> tuple[Any, Parameters, Parameters]:
        terms, summed = self._terms_of(parameters, context), self._summed(parameters, context)
        (inputs, parts), cotangents, free = self.inner._probed(summed, context, electrons, scale)
        for layer in filter(lambda x: self._varies(x.name), self.dense_layers):
            plain = side_by_side(parts[layer.name], bias=False)
            parts[layer.name] = [(terms[:, None] * plain[..., None, :]).reshape(*plain.shape[:-1], -1)]
            inputs[layer.name] = side_by_side(parts[layer.name], layer.bias)
        for name in filter(free.__contains__, self._varying):
            free[name] = jnp.outer(terms, free[name]).reshape(self.parameter_shapes[name])
        return (inputs, parts), cotangents, free | {x: jnp.zeros_like(parameters[x]) for x in self._fixed}

    def _varies(self, layer: str) -> bool:
        return f"{layer}/weight" in self._varying

    def _terms_of(self, parameters: Parameters, context: Context) -> jax.Array:
        # The Gaussians are wide, and nearly cancel one another.
        wide = jax.dtypes.canonicalize_dtype(np.float64)
        trained, mixing, width = (
            jax.lax.stop_gradient(jnp.asarray(parameters[x], wide)) for x in self._fixed
        )
        found = terms_at(jnp.asarray(context.nuclei.positions, wide), trained, mixing, width, jnp)
        return found.astype(parameters[_MIXING].dtype)

    def _summed(self, parameters: Parameters, context: Context) -> Parameters:
        """The inner network's, at the context's nuclei."""
        terms, shapes = self._terms_of(parameters, context), self.inner.parameter_shapes
        return {name: parameters[name] for name in shapes} | {
            name: (terms @ parameters[name].reshape(len(terms), -1)).reshape(shapes[name])
            for name in self._varying
        }


class WithOwnNuclei(SharedWavefunction):
    """For the optimizer of several geometries. Each walker is (N + M, 3): its electrons, then its nuclei."""

    def log_abs(self, parameters: Parameters, context: Context, electrons: jax.Array) -> jax.Array:
        return super().log_abs(parameters, *self._apart(context, electrons))

    def _probed(
        self, parameters: Parameters, context: Context, electrons: jax.Array, scale: jax.Array | float
    ) -> tuple[Any, Parameters, Parameters]:
        return super()._probed(parameters, *self._apart(context, electrons), scale)

    def _apart(self, context: Context, walker: jax.Array) -> tuple[Context, jax.Array]:
        electrons, positions = jnp.split(walker, [self.n_electrons])
        return context._replace(nuclei=context.nuclei._replace(positions=positions)), electrons
