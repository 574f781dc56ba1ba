"""From a snapshot to a checkpoint's named arrays, and back."""

import time
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import jax
import numpy as np

from qmc_mpi.ansatz.moves import Rooms
from qmc_mpi.chunks import Tree
from qmc_mpi.errors import InputError, Parted
from qmc_mpi.estimators.pooling import Pool
from qmc_mpi.estimators.runaway import EnergyWatch
from qmc_mpi.estimators.spin_hold import SpinHold
from qmc_mpi.molecule.bloch_orbitals import BlochOrbitals
from qmc_mpi.molecule.gaussians import GaussianOrbitals
from qmc_mpi.molecule.hartree_fock import HartreeFock
from qmc_mpi.optimizers.stacked import stacked
from qmc_mpi.parallel.backend import fingerprint
from qmc_mpi.sampling.walkers import Walkers
from qmc_mpi.stages.chain import Chain
from qmc_mpi.stages.job import Job
from qmc_mpi.stages.snapshot import Evaluation, Snapshot
from qmc_mpi.stages.spectrum import Spectrum
from qmc_mpi.stages.vetting import recognition_marks
from qmc_mpi.steps.system import State
from qmc_mpi.storage.checkpoint import Checkpoint, array_group
from qmc_mpi.storage.states import geometry_count


def save(job: Job, chain: Chain) -> Snapshot:
    """Writes a checkpoint of the chain's stage. Every process must call this."""
    began = time.monotonic()
    cause = chain.mend()
    snapshot = save_snapshot(job, chain.snapshot())
    if chain.mendings:
        job.journal.record(
            f"The shards' copies of the state have been mended {chain.mendings} time(s) so far"
        )
    if cause:
        raise parted_and_saved(job, snapshot, cause)
    job.pacer.save_seconds = max(job.pacer.save_seconds, time.monotonic() - began)
    return snapshot


def parted_and_saved(job: Job, saved: Snapshot, cause: str) -> Parted:
    return Parted(
        f"{cause} The work up to {saved.place} is saved in {job.run_path}. Check the devices with "
        "'qmc-mpi doctor', or take other nodes, and run the same command again to carry on."
    )


def save_snapshot(job: Job, snapshot: Snapshot) -> Snapshot:
    """Every process must call this."""

    def write() -> None:
        # While steps go wrong, the checkpoints from before them must stay.
        is_sound = snapshot.stage != "train" or not (snapshot.state.skipped_streak or snapshot.watch.streak)
        path = job.directory.save_checkpoint(_checkpoint(job, snapshot), prune=is_sound)
        job.journal.record(f"Saved {path}; the parameters are bit-identical on all shards")

    job.write(write)
    job.pacer.saved_at = time.monotonic()
    return snapshot


def restore(checkpoint: Checkpoint, blank: State) -> Snapshot:
    """`blank` gives the structure, shapes and dtypes of one state."""
    arrays, spectrum = checkpoint.arrays, Spectrum.of(checkpoint)
    blank = blank._replace(
        spin_hold=SpinHold() if "spin_hold/penalty" in arrays else None,
        last_parameters=blank.parameters if array_group(arrays, "last_parameters") else None,
    )
    if spectrum:
        blank = stacked([blank] * len(spectrum.trained_roots))._replace(
            move_width=np.zeros(spectrum.n_states),
            step=blank.step,
            skipped_streak=blank.skipped_streak,
            pool=Pool.blank(spectrum.n_states) if "pool/log_norms" in arrays else None,
        )
    elif (count := geometry_count(checkpoint)) > 1:
        holds = blank.spin_hold and stacked([blank.spin_hold] * count)
        blank = blank._replace(move_width=np.zeros(count), spin_hold=holds)
    state = filled(blank, checkpoint)
    dtype = next(iter(state.parameters.values())).dtype
    return Snapshot(
        state,
        Walkers(arrays["walkers/positions"].astype(dtype), arrays["walkers/ages"]),
        _hartree_fock(arrays) if "hartree_fock/energy" in arrays else None,
        checkpoint.stage,
        EnergyWatch(**{name: value.item() for name, value in array_group(arrays, "watch").items()}),
        arrays["settling"].item() if "settling" in arrays else None,
        evaluation_in(checkpoint),
        array_group(arrays, "evaluation") or None,
        arrays["density"].copy() if "density" in arrays else None,
        arrays["walker_sums"].copy() if "walker_sums" in arrays else None,
        arrays.get("axes"),
        Rooms(**checkpoint.notes["rooms"]) if "rooms" in checkpoint.notes else None,
        spectrum,
    )


def filled(blank: Tree, checkpoint: Checkpoint) -> Tree:
    """The checkpoint's arrays, with the names, shapes and dtypes of `blank`'s."""
    arrays = checkpoint.arrays

    def fill(path: Any, leaf: Any) -> np.ndarray:
        name = _name(path)
        if name not in arrays or arrays[name].size != np.size(leaf):
            is_own = name.startswith("optimizer/") and checkpoint.settings.optimizer.name == "optax"
            remedy = (
                "The script's optimizer has changed: put it back, or begin anew with run.start_from."
                if is_own
                else "Restore the original file."
            )
            raise InputError(f"the checkpoint's {name} is missing or of another size. {remedy}")
        return arrays[name].reshape(np.shape(leaf)).astype(leaf.dtype)

    return jax.tree.map_with_path(fill, blank)


def evaluation_in(checkpoint: Checkpoint) -> Evaluation | None:
    return Evaluation(**checkpoint.notes["evaluation"]) if "evaluation" in checkpoint.notes else None


def hash_parameters(parameters: Mapping[str, np.ndarray]) -> str:
    """SHA-256 of them in the order of their names, as float32: it is the same in either precision."""
    return fingerprint([parameters[name].astype("<f4") for name in sorted(parameters)])


def parameters_sha256(checkpoint: Checkpoint) -> str:
    return hash_parameters(array_group(checkpoint.arrays, "parameters"))


def _checkpoint(job: Job, snapshot: Snapshot) -> Checkpoint:
    step = int(snapshot.state.step)
    others = {
        "walkers": snapshot.walkers,
        "hartree_fock": snapshot.hartree_fock,
        "nuclei": job.nuclei(snapshot.axes),
        "axes": snapshot.axes,
        "watch": snapshot.watch,
        "settling": snapshot.settling,
        "density": snapshot.density,
        "walker_sums": snapshot.walker_sums,
        "evaluation": {name: values[:step] for name, values in (snapshot.columns or {}).items()},
    }
    notes: dict[str, Any] = {"history": job.history}
    if snapshot.rooms:
        notes["rooms"] = asdict(snapshot.rooms)
    if snapshot.evaluation:
        notes["evaluation"] = snapshot.evaluation._asdict()
        if job.probed.observable_marks:
            notes["observable_marks"] = job.probed.observable_marks
    if job.probed.potential_marks:
        notes["potential_marks"] = job.probed.potential_marks
    if snapshot.spectrum:
        others, notes = others | snapshot.spectrum.arrays(), notes | snapshot.spectrum.notes()
    checkpoint = Checkpoint(
        snapshot.stage, step, job.settings, _named(snapshot.state) | _named(others), notes
    )
    if job.own.network is not None:
        notes["network_marks"] = recognition_marks(job, checkpoint)
    return checkpoint


def _hartree_fock(arrays: Mapping[str, np.ndarray]) -> HartreeFock:
    scalars = {
        name: arrays[f"hartree_fock/{name}"].item()
        for name in ("energy", "spin_squared", "highest_orbital_energy", "converged", "stable")
    }
    kind = BlochOrbitals if "hartree_fock/orbitals/lattice" in arrays else GaussianOrbitals
    orbitals = kind(*(arrays[f"hartree_fock/orbitals/{name}"] for name in kind._fields))
    return HartreeFock(**scalars, populations=arrays["hartree_fock/populations"], orbitals=orbitals)


def _name(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator="/")


def _named(tree: Tree) -> dict[str, np.ndarray]:
    return {_name(path): np.asarray(leaf) for path, leaf in jax.tree.leaves_with_path(tree)}
