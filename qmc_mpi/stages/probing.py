"""Tries a script's potential and observables before a job relies on them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from qmc_mpi.config.own_parts import OwnParts
from qmc_mpi.config.settings import Settings
from qmc_mpi.errors import InputError
from qmc_mpi.molecule.molecule import Molecule
from qmc_mpi.parallel.team import Team
from qmc_mpi.stages.marking import marked_observable, marked_potential, potential_terms, probes
from qmc_mpi.storage.checkpoint import Checkpoint
from qmc_mpi.storage.marks import Marks, are_alike, has_observables

# Every evaluation step's means stay in memory and in each checkpoint, as float64.
_MOST_NUMBERS = 25_000_000
_GAP = 1e-6  # bohr, at which a singularity outweighs all else


class Probed(NamedTuple):
    cusp_charges: tuple[float, ...]  # by atom; 0 where the potential has no Coulomb singularity
    potential_marks: Marks | None
    observable_marks: dict[str, Marks]
    digests: tuple[str, ...]  # of the functions as they are now, with whatever variables they read


def probe_script(team: Team, own: OwnParts, settings: Settings, molecule: Molecule) -> Probed:
    """Every process must call this, and all get the same answer."""
    here = team.everywhere(lambda: _probed(own, settings, molecule))
    leaders = team.broadcast(here)

    def compare() -> None:
        if not are_alike(here.potential_marks, leaders.potential_marks) or not has_observables(
            leaders.observable_marks, here.observable_marks, and_no_others=True
        ):
            raise InputError(
                f"the script's potential or observables differ between ranks 0 and {team.rank}. Pass the "
                "same ones on every rank, and seed any random numbers in them."
            )

    team.everywhere(compare)
    return leaders


def check_same_potential(marks: Marks | None, checkpoint: Checkpoint) -> None:
    if not are_alike(checkpoint.notes.get("potential_marks"), marks):
        raise InputError(
            f"the script's potential is not the one that wrote {checkpoint.path}. Put the earlier code back, "
            "or choose another directory; run.start_from begins a new run with these parameters."
        )


def _probed(own: OwnParts, settings: Settings, molecule: Molecule) -> Probed:
    marked = {name: marked_observable(name, x, molecule) for name, x in (own.observables or {}).items()}
    size = sum(each.size for each in marked.values())
    if size * settings.evaluate.most_steps > _MOST_NUMBERS:
        raise InputError(
            f"the script's observables have {size:,} entries, and {settings.evaluate.most_steps:,} steps "
            f"of them pass the limit of {_MOST_NUMBERS:,} numbers. Make them smaller, or lower "
            "evaluate.steps and raise evaluate.walkers."
        )
    observables = {name: each.marks for name, each in marked.items()}
    digests = tuple(name + each.digest for name, each in marked.items())
    if own.potential is None:
        return Probed(molecule.cusp_charges, None, observables, digests)
    potential = marked_potential(own.potential, molecule)
    cusp_charges = _vetted_cusps(own.potential, settings, molecule)
    return Probed(cusp_charges, potential.marks, observables, (*digests, potential.digest))


def _vetted_cusps(potential: Callable[..., Any], settings: Settings, molecule: Molecule) -> tuple[float, ...]:
    """Refuses a potential that tells electrons apart, or lacks a singularity that the network expects."""
    walkers, rows = probes(molecule)[::64], np.arange(molecule.n_electrons)
    batches = [walkers]
    # These generate every permutation within each spin.
    for channel in np.split(rows, [molecule.n_up]):
        for cycle in (channel[:2], channel):
            order = rows.copy()
            order[cycle] = np.roll(cycle, 1)
            batches.append(walkers[:, order])
    # The first electron at two tiny distances from each nucleus, and from the last electron.
    usual = walkers[len(walkers) // 2]
    places = np.vstack([molecule.centred_coordinates, usual[-1]])
    near = np.tile(usual, (2, len(places), 1, 1))
    near[:, :, 0] = places + _GAP * np.array([1, 2])[:, None, None] * [0.6, 0, 0.8]
    found = np.sum([*potential_terms(potential, molecule, np.concatenate([*batches, *near])).values()], 0)
    given, *permuted = found[: len(batches) * len(walkers)].reshape(len(batches), -1)
    if not np.allclose(permuted, given, rtol=1e-5, atol=1e-6):
        raise InputError(
            "the script's potential changes when electrons of one spin are exchanged. Treat them alike, as "
            "by a sum over all electrons or all pairs."
        )
    nearer, farther = found[len(batches) * len(walkers) :].reshape(2, -1)
    is_coulombs = np.isclose(2 * _GAP * (farther - nearer), [*molecule.valence_charges, -1], rtol=1e-3)
    cusp_charges = tuple(np.where(is_coulombs[:-1], molecule.cusp_charges, 0.0).tolist())
    lacking = {
        ("cusp", "a nucleus's -Z/r"): cusp_charges != tuple(molecule.cusp_charges),
        ("jastrow", "the electrons' repulsion 1/r"): len(rows) > 1 and not is_coulombs[-1],
    }
    for (key, term), is_lacking in lacking.items():
        if is_lacking and settings.ansatz.name == "anchored":
            raise InputError(
                f"the anchored network has the cusp of {term}, which the script's potential lacks. Set "
                f"ansatz.name=ferminet and ansatz.{key}=false."
            )
        if is_lacking and settings.flat()[f"ansatz.{key}"]:
            raise InputError(
                f"ansatz.{key} builds in the cusp of {term}, which the script's potential lacks. Set "
                f"ansatz.{key}=false. To keep the Coulomb terms, add those of qmc_mpi.hamiltonian.coulomb."
            )
    return cusp_charges
