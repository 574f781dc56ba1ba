"""Small wavefunctions at random parameters and positions."""

import runpy
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from qmc_mpi.ansatz import PlainFunction, build_wavefunction
from qmc_mpi.ansatz.psi import Amplitude, Context, Psi
from qmc_mpi.ansatz.wavefunction import Wavefunction
from qmc_mpi.chunks import ChunkSizes
from qmc_mpi.config.loading import load
from qmc_mpi.hamiltonian.local_energy import Hamiltonian
from qmc_mpi.hamiltonian.pseudopotential import pseudopotentials_of
from qmc_mpi.molecule.molecule import Molecule

SMALL = "ansatz={layers: 3, width: 8, pair_width: 4, determinants: 2}"
NETWORKS = {
    "ferminet": SMALL,
    "psiformer": "ansatz={name: psiformer, layers: 2, width: 6, heads: 2, determinants: 2}",
    "lapnet": "ansatz={name: lapnet, layers: 2, width: 6, heads: 2, determinants: 2}",
    "anchored": "ansatz={name: anchored, layers: 2, width: 6, pair_width: 4, determinants: 2}",
    "custom": "ansatz.name=custom",
    "function": "ansatz.name=function",
}
CHUNKS = ChunkSizes(16, 16, 16, 128)


class Trial(NamedTuple):
    molecule: Molecule
    wavefunction: Wavefunction
    parameters: dict
    context: Context
    positions: np.ndarray  # (walker, electron, 3)

    def log_abs(self, electrons):
        return self.wavefunction.amplitude(self.parameters, self.context, electrons).log_abs

    @property
    def nuclei(self):
        return self.context.nuclei

    @property
    def psi(self):
        return self.wavefunction.bind(self.parameters, self.context)

    def local_energy(self, electrons, laplacian="forward"):
        hamiltonian = Hamiltonian(CHUNKS, laplacian, pseudopotentials_of(self.molecule))
        return hamiltonian.local(self.psi, electrons[None], one_key())[0].energy[0]


def one_key():
    return jax.random.split(jax.random.key(0), 1)


def psi_from(amplitude, nuclei=None, n_up=1):
    """`amplitude` takes positions to a sign and log|ψ|."""
    return Psi(lambda _, electrons: Amplitude(*amplitude(electrons)), Context(nuclei, {}), n_up)


def positive_psi(log_abs, nuclei=None, n_up=1):
    return psi_from(lambda electrons: (1.0, log_abs(electrons)), nuclei, n_up)


def dense_derivatives(function, electrons):
    """The gradient and the Laplacian, from a whole Hessian."""

    def flat(coordinates):
        return function(coordinates.reshape(electrons.shape))

    hessian = jax.hessian(flat)(electrons.ravel())
    return jnp.moveaxis(jax.jacobian(flat)(electrons.ravel()), -1, 0), jnp.trace(hessian, axis1=-2, axis2=-1)


def molecule(source, *overrides):
    return load(source, overrides).molecule


def example(name):
    """What a script in examples/ defines."""
    return runpy.run_path(str(Path(__file__).parent.parent / "examples" / f"{name}.py"))


def own_network(name):
    if name == "function":
        script = example("plain_function")
        return PlainFunction(script["init"], script["apply"])
    return example("own_network")["gated_network"] if name == "custom" else None


def trial(source, *overrides, walkers=3, network="ferminet"):
    calculation = load(source, [NETWORKS[network], *overrides])
    wavefunction = build_wavefunction(calculation.settings.ansatz, calculation.molecule, own_network(network))
    rng = np.random.default_rng(1)
    # The noise moves the envelopes off their start, where all are equal and would hide a wrong index.
    parameters = {
        name: value + 0.2 * rng.standard_normal(value.shape)
        for name, value in wavefunction.initial_parameters(rng, np.float64).items()
    }
    positions = rng.standard_normal((walkers, calculation.molecule.n_electrons, 3))
    return Trial(
        calculation.molecule,
        wavefunction,
        parameters,
        Context.of(calculation.molecule, np.float64),
        positions,
    )
