"""A wavefunction that is any JAX function of a pytree of parameters, with no layers to look into."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import DTypeLike

from qmc_mpi import jets
from qmc_mpi.ansatz.layers import Layers, Parameters, zeros
from qmc_mpi.ansatz.psi import Amplitude
from qmc_mpi.ansatz.wavefunction import Wavefunction, spin_channels
from qmc_mpi.chunks import Tree
from qmc_mpi.errors import InputError
from qmc_mpi.jets import Value
from qmc_mpi.molecule.molecule import Molecule, Nuclei


class PlainFunction(NamedTuple):
    init: Callable[[jax.Array, Nuclei, dict[str, range]], Tree]  # (key, nuclei, spins) -> parameters
    # (parameters, electrons (N, 3), nuclei, spins) -> sign and log|ψ|
    apply: Callable[[Tree, jax.Array, Nuclei, dict[str, range]], tuple[jax.Array, jax.Array]]


class PlainWavefunction(Wavefunction):
    """All its parameters are free ones. It has no orbitals, and takes no jets."""

    def __init__(self, function: PlainFunction, molecule: Molecule) -> None:
        self._function, self._nuclei = function, molecule.nuclei(np.float64)
        self._cusp = False
        self.n_electrons, self._spins = molecule.n_electrons, spin_channels(molecule)
        leaves, self._structure = jax.tree.flatten_with_path(jax.eval_shape(self._init, np.uint32(0)))
        # HDF5 takes only some names, so the number is what tells them apart.
        self.parameter_shapes = {f"{index:04d}": leaf.shape for index, (_, leaf) in enumerate(leaves)}
        self.dense_layers, self.free_parameters = [], list(self.parameter_shapes)
        wrong = [
            jax.tree_util.keystr(path)
            for path, leaf in leaves
            if not jnp.issubdtype(leaf.dtype, jnp.floating)
        ]
        if wrong or not leaves:
            raise InputError(
                "the function's init must return a pytree of real floating-point arrays"
                f"{f', which {wrong[0]} is not' if wrong else ''}. Keep constants out of it."
            )

    def initial_parameters(self, rng: np.random.Generator, dtype: DTypeLike) -> dict[str, np.ndarray]:
        tree = jax.jit(self._init)(rng.integers(2**32, dtype=np.uint32))
        return {name: np.asarray(leaf, dtype) for name, leaf in self.by_name(tree).items()}

    def as_tree(self, parameters: Parameters) -> Tree:
        """As the function's own pytree."""
        return jax.tree.unflatten(self._structure, [parameters[name] for name in self.parameter_shapes])

    def by_name(self, tree: Tree) -> Parameters:
        return dict(zip(self.parameter_shapes, jax.tree.leaves(tree), strict=True))

    def _init(self, seed: Any) -> Tree:
        return self._function.init(jax.random.key(seed), self._nuclei, self._spins)

    def _amplitude(self, layers: Layers, nuclei: Nuclei, electrons: Value) -> Amplitude:
        shapes = self.parameter_shapes
        tree = self.as_tree({name: layers.parameter(name, shape, zeros) for name, shape in shapes.items()})
        positions = jets.value_of(electrons)
        found = self._function.apply(tree, positions, nuclei, self._spins)
        if (
            not isinstance(found, tuple | list)
            or [*map(np.shape, found)] != [(), ()]
            or any(map(jnp.iscomplexobj, found))
        ):
            raise InputError(
                "the function's apply must return two real scalars: the sign of psi, and log|psi|."
            )
        # A float64 constant in the function would otherwise change the type of all that follows.
        return Amplitude(*(jnp.asarray(part, positions.dtype) for part in found))
