"""A network bound to a molecule's electron and nucleus counts. Its methods take one walker."""

import math
from collections.abc import Collection
from functools import partial
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import DTypeLike

from qmc_mpi import jets
from qmc_mpi.ansatz.cusp import cusp_shares, log_cusp_factors
from qmc_mpi.ansatz.jastrow import log_jastrow
from qmc_mpi.ansatz.layers import DenseShape, Layers, Parameters, Probe, Survey, block_name, in_precision
from qmc_mpi.ansatz.psi import Amplitude, Context, Psi
from qmc_mpi.errors import InputError
from qmc_mpi.jets import Value
from qmc_mpi.jets.complex_determinants import signed_determinant_sum
from qmc_mpi.molecule.molecule import Molecule, Nuclei


class FactoredOrbitals(NamedTuple):
    matrices: Value
    log_factor: Value  # a scalar, of a factor on ψ that no exchange of electrons changes


class Expansion(NamedTuple):
    """From a network that has summed its determinants itself. It has no orbitals to pretrain."""

    amplitude: Amplitude


class Network(Protocol):
    def __call__(
        self, layers: Layers, electrons: Value, nuclei: Nuclei, spins: dict[str, range]
    ) -> Value | FactoredOrbitals | Expansion:
        """Positions (N, 3) -> orbitals (N, determinant, N). `spins` has the non-empty channels' rows."""


class Sensitivities(NamedTuple):
    """What one backward pass of log|ψ| gives. A dense layer's gradient is inputs.T @ cotangents."""

    inputs: dict[str, jax.Array]  # by dense layer: (repeat, inputs), then a column of ones for a bias
    cotangents: dict[str, jax.Array]  # by dense layer: (repeat, outputs)
    free: Parameters  # the gradient by each parameter outside the dense layers


def spin_channels(molecule: Molecule) -> dict[str, range]:
    channels = {"up": range(molecule.n_up), "down": range(molecule.n_up, molecule.n_electrons)}
    return {spin: rows for spin, rows in channels.items() if rows}


class Wavefunction:
    reach: float | None = None  # bohr, if the network's messages end there
    untrained: Collection[str] = ()  # parameters that no optimizer may change

    def __init__(
        self, network: Network, molecule: Molecule, *, jastrow: bool = False, cusp: bool = False
    ) -> None:
        self._network, self._jastrow, self._cusp = network, jastrow, cusp
        self._cusp &= not molecule.is_gas
        self.n_electrons, self._cell = molecule.n_electrons, molecule.cell
        self.untrained = getattr(network, "untrained", ()) if molecule.cell else ()
        self._spins = spin_channels(molecule)
        self._cusp_shares = cusp_shares(molecule)

        survey = Survey()

        def ask(electrons: jax.Array, nuclei: Nuclei) -> Value:
            orbitals = network(survey, electrons, nuclei, self._spins)
            if jastrow:
                log_jastrow(survey, electrons, self._spins, self._cell)
            if isinstance(orbitals, Expansion):
                return jnp.zeros((n, 1, n))
            return orbitals.matrices if isinstance(orbitals, FactoredOrbitals) else orbitals

        n = self.n_electrons
        shape: tuple[int, ...] = getattr(
            jax.eval_shape(ask, np.zeros((n, 3), np.float32), molecule.nuclei(np.float32)), "shape", ()
        )
        if len(shape) != 3 or shape[::2] != (n, n):
            raise InputError(
                f"the network must return one array of orbitals, ({n}, determinants, {n}), as "
                f"enveloped_orbitals does{f', not {shape}' if shape else ''}."
            )
        if self._cusp and not (survey.takes_distances or getattr(network, "rounds_its_distances", False)):
            raise InputError(
                "ansatz.cusp needs a network that takes its distances to the nuclei from layers.from_nuclei. "
                "Do that, or leave the setting out."
            )
        self.determinants = shape[1]
        self._declared = survey.parameters
        self.parameter_shapes = {name: shape for name, (shape, _) in survey.parameters.items()}
        self.dense_layers = survey.dense_layers
        in_dense_layers = {name for layer in self.dense_layers for name in layer.parameter_names}
        self.free_parameters = [name for name in self._declared if name not in in_dense_layers]

    @property
    def n_up(self) -> int:
        return len(self._spins["up"])

    @property
    def n_parameters(self) -> int:
        return sum(map(math.prod, self.parameter_shapes.values()))

    def initial_parameters(self, rng: np.random.Generator, dtype: DTypeLike) -> dict[str, np.ndarray]:
        return {name: draw(rng, shape).astype(dtype) for name, (shape, draw) in self._declared.items()}

    def with_blocks(self, parameters: Parameters) -> Parameters:
        """The parameters for a loop, which would otherwise cut up the weights on every turn."""
        blocks = {}
        for layer in self.dense_layers:
            if len(layer.parts) > 1:
                cuts = np.cumsum([width for width, _ in layer.parts[:-1]])
                for index, block in enumerate(jnp.split(parameters[f"{layer.name}/weight"], cuts)):
                    blocks[block_name(layer.name, index)] = block
        return parameters | blocks

    def bind(self, parameters: Parameters, context: Context) -> Psi:
        return Psi(partial(self.amplitude, self.with_blocks(parameters)), context, self.n_up)

    def orbitals(self, parameters: Parameters, context: Context, electrons: jax.Array) -> jax.Array:
        """(N, 3) -> (N, determinant, N). They hold the cusp factor, as Hartree-Fock's roughly do."""
        found = self._network(Layers(parameters, cusp=self._cusp), electrons, context.nuclei, self._spins)
        assert not isinstance(found, Expansion)
        orbitals, _ = _factored(found, context.nuclei, electrons)
        if self._cusp:
            orbitals *= jnp.exp(
                jets.value_of(log_cusp_factors(electrons, context.nuclei, self._cusp_shares))
            )[..., None]
        return jets.value_of(orbitals)

    def amplitude(self, parameters: Parameters, context: Context, electrons: Value) -> Amplitude:
        """Sign and log|ψ| at positions (N, 3) in bohr, up spins first. A jet in gives a jet out."""
        return self._amplitude(Layers(parameters, cusp=self._cusp), context.nuclei, electrons)

    def log_abs(self, parameters: Parameters, context: Context, electrons: jax.Array) -> jax.Array:
        return jets.value_of(self.amplitude(parameters, context, electrons).log_abs)

    def sensitivities(self, parameters: Parameters, context: Context, electrons: jax.Array) -> Sensitivities:
        (inputs, _), cotangents, free = self._probed(parameters, context, electrons, 1.0)
        inputs, cotangents = jax.tree.map(lambda rows: rows.reshape(-1, rows.shape[-1]), (inputs, cotangents))
        return Sensitivities(inputs, cotangents, free)

    def backward_pass(
        self, parameters: Parameters, context: Context, electrons: jax.Array, scale: jax.Array
    ) -> tuple[dict[str, list[jax.Array]], Parameters, Parameters]:
        """As `sensitivities`, of scale × log|ψ|, with each input in its parts and nothing flattened."""
        (_, parts), cotangents, free = self._probed(parameters, context, electrons, scale)
        return parts, cotangents, free

    def _probed(
        self, parameters: Parameters, context: Context, electrons: jax.Array, scale: jax.Array | float
    ) -> tuple[Any, Parameters, Parameters]:
        def probed(offsets: Parameters, free: Parameters) -> tuple[Value, Any]:
            probe = Probe(parameters | free, offsets, cusp=self._cusp, room=context.rooms.pairs)
            return self._amplitude(probe, context.nuclei, electrons).log_abs * scale, (
                probe.inputs,
                probe.parts,
            )

        (cotangents, free), inputs = jax.grad(probed, argnums=(0, 1), has_aux=True)(
            {
                layer.name: jnp.zeros((*self._rows(layer, context), layer.outputs), electrons.dtype)
                for layer in self.dense_layers
            },
            {name: parameters[name] for name in self.free_parameters},
        )
        return inputs, cotangents, free

    def _rows(self, layer: DenseShape, context: Context) -> tuple[int, ...]:
        return layer.rows

    def _log_jastrow(self, layers: Layers, electrons: Value) -> Value:
        return log_jastrow(layers, electrons, self._spins, self._cell)

    def _amplitude(self, layers: Layers, nuclei: Nuclei, electrons: Value) -> Amplitude:
        found = self._network(layers, electrons, nuclei, self._spins)
        if isinstance(found, Expansion):
            sign, log_abs = found.amplitude
        else:
            orbitals, log_factor = _factored(found, nuclei, electrons)
            sign, log_abs = signed_determinant_sum(orbitals)
            if log_factor is not None:
                log_abs += log_factor
        if self._jastrow:
            log_abs += self._log_jastrow(layers, electrons)
        if self._cusp:
            log_abs += jets.total(log_cusp_factors(electrons, nuclei, self._cusp_shares))
        return Amplitude(sign, log_abs)


def _factored(
    found: Value | FactoredOrbitals, nuclei: Nuclei, electrons: Value
) -> tuple[Value, Value | None]:
    orbitals, log_factor = found if isinstance(found, FactoredOrbitals) else (found, None)
    dtype = jnp.result_type(jets.value_of(electrons), nuclei.positions)
    is_complex = nuclei.cell is not None and not nuclei.cell.is_real
    return orbitals if is_complex else in_precision(orbitals, dtype), log_factor
