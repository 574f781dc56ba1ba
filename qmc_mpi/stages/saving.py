"""From a snapshot to a checkpoint's named arrays, and back."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from qmc_mpi.chunks import Tree
from qmc_mpi.errors import Diverged, InputError
from qmc_mpi.molecule.gaussians import GaussianOrbitals
from qmc_mpi.molecule.hartree_fock import HartreeFock
from qmc_mpi.sampling.walkers import Walkers
from qmc_mpi.stages.job import Chain, Job, Snapshot
from qmc_mpi.stages.system import State
from qmc_mpi.storage.checkpoint import Checkpoint


def save(job: Job, chain: Chain) -> Snapshot:
    """Writes a training checkpoint. Every process must call this."""
    snapshot = chain.snapshot()
    step = int(snapshot.state.step)
    if len(set(job.backend.fingerprints(chain.state.parameters))) > 1:
        raise Diverged(
            f"the shards hold different parameters at step {step}. Use one kind of device and one set of "
            "library versions for all of them, and run the same command again."
        )
    others = {"walkers": snapshot.walkers, "hartree_fock": snapshot.hartree_fock}
    arrays = _named(snapshot.state) | _named(others | {"nuclei": job.molecule.nuclei(np.float64)})
    path = job.backend.team.on_leader(
        lambda: job.directory.save_checkpoint(Checkpoint("train", step, job.settings, arrays))
    )
    job.journal.record(f"Saved {path}; the parameters are bit-identical on all shards")
    return snapshot


def restore(checkpoint: Checkpoint, blank: State) -> Snapshot:
    """`blank` gives the state's structure, shapes and dtypes."""
    arrays = checkpoint.arrays

    def fill(path: Any, leaf: Any) -> np.ndarray:
        name = _name(path)
        if name not in arrays or arrays[name].size != np.size(leaf):
            raise InputError(
                f"the checkpoint's {name} is missing or of another size. Restore the original file."
            )
        return arrays[name].reshape(np.shape(leaf)).astype(leaf.dtype)

    state = jax.tree.map_with_path(fill, blank)
    dtype = next(iter(state.parameters.values())).dtype
    walkers = Walkers(arrays["walkers/positions"].astype(dtype), arrays["walkers/ages"])
    return Snapshot(state, walkers, _hartree_fock(arrays) if "hartree_fock/energy" in arrays else None)


def _hartree_fock(arrays: Mapping[str, np.ndarray]) -> HartreeFock:
    scalars = {
        name: arrays[f"hartree_fock/{name}"].item()
        for name in ("energy", "spin_squared", "highest_orbital_energy", "converged", "stable")
    }
    orbitals = GaussianOrbitals(
        *(arrays[f"hartree_fock/orbitals/{name}"] for name in GaussianOrbitals._fields)
    )
    return HartreeFock(**scalars, populations=arrays["hartree_fock/populations"], orbitals=orbitals)


def _name(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator="/")


def _named(tree: Tree) -> dict[str, np.ndarray]:
    return {_name(path): np.asarray(leaf) for path, leaf in jax.tree.leaves_with_path(tree)}
