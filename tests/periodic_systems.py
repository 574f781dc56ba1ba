"""Cells as overrides, and the energy of a Hartree-Fock determinant in one, by a sampler of the tests' own."""

import jax
import jax.numpy as jnp
import numpy as np
from processes import ROOT
from systems import CHUNKS, psi_from

from qmc_mpi.hamiltonian.local_energy import Hamiltonian
from qmc_mpi.hamiltonian.pseudopotential import pseudopotentials_of
from qmc_mpi.molecule.hartree_fock import solve_hartree_fock
from qmc_mpi.sampling.walkers import initial_walkers

GAS, LIH = (str(ROOT / f"examples/{name}.yaml") for name in ("electron-gas", "lih-crystal"))
HYDROGEN = ["H", "molecule={atoms: H 0 0 0, unit: bohr}", "crystal.lattice=4"]
DIAMOND = [
    "C",
    "molecule={atoms: C 0 0 0; C 1.685 1.685 1.685, unit: bohr, ecp: ccecp}",
    "crystal.lattice=0 3.37 3.37; 3.37 0 3.37; 3.37 3.37 0",
]


def sampled_hartree_fock(molecule, walkers, rounds, width):
    """The solver's energy, the sampled one, and its error. The twist is real, and moves are `width` bohr."""
    solution = solve_hartree_fock(molecule, "rhf", "auto")[0]
    nuclei, n_up = molecule.nuclei(np.float64), molecule.n_up

    def amplitude(electrons):
        values = solution.orbitals.values(nuclei.positions, electrons)
        up, down = jnp.linalg.slogdet(values[:n_up, :n_up]), jnp.linalg.slogdet(values[n_up:, n_up:])
        return up[0] * down[0], up[1] + down[1]

    psi = psi_from(amplitude, nuclei, n_up)
    hamiltonian = Hamiltonian(CHUNKS, "loop", pseudopotentials_of(molecule), is_thin=True)

    @jax.jit
    def swept(positions, key):
        def move(now, key):
            steps, chances = jax.random.split(key)
            tried = now[0] + width * jax.random.normal(steps, positions.shape)
            logs = jax.lax.map(psi.log_abs, tried, batch_size=32)
            taken = jnp.log(jax.random.uniform(chances, logs.shape)) < 2 * (logs - now[1])
            return (jnp.where(taken[:, None, None], tried, now[0]), jnp.where(taken, logs, now[1])), None

        first = positions, jax.lax.map(psi.log_abs, positions, batch_size=32)
        return jax.lax.scan(move, first, jax.random.split(key, 25))[0][0]

    measure = jax.jit(lambda x, key: hamiltonian.local(psi, x, jax.random.split(key, walkers))[0].energy)
    positions, energies = initial_walkers(molecule, walkers, 0, np.float64).positions, []
    for number in range(-16, rounds):
        moves, grids = jax.random.split(jax.random.key(number + 16))
        positions = swept(positions, moves)
        energies += [measure(positions, grids)] if number >= 0 else []
    by_walker = np.mean(energies, 0)
    return solution.energy, by_walker.mean(), by_walker.std(ddof=1) / walkers**0.5
