"""Tries a script's potential and observables on fixed walkers, before a job relies on them.

A run directory holds no code. Their values there, the marks, stand for them in checkpoints and results, so
the probes and the weights must never change.
"""

import math
import traceback
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from qmc_mpi.ansatz.psi import Amplitude, Context, Psi
from qmc_mpi.config.own_parts import OwnParts
from qmc_mpi.config.settings import Settings
from qmc_mpi.errors import InputError
from qmc_mpi.molecule.molecule import Molecule
from qmc_mpi.parallel.team import Team
from qmc_mpi.steps.script_parts import scripts_observable, scripts_potential
from qmc_mpi.storage.checkpoint import Checkpoint
from qmc_mpi.storage.marks import Marks, are_alike

_PROBES = 16
# Every evaluation step's means stay in memory and in each checkpoint, as float64.
_MOST_NUMBERS = 25_000_000


class Probed(NamedTuple):
    potential_marks: Marks | None
    observable_marks: dict[str, Marks]
    cusp_charges: tuple[float, ...]  # by atom; 0 where the potential has no Coulomb singularity


def probe_script(team: Team, own: OwnParts, settings: Settings, molecule: Molecule) -> Probed:
    """Every process must call this, and all get the same answer."""
    if own.potential is None and not own.observables:
        return Probed(None, {}, molecule.cusp_charges)
    here = team.everywhere(lambda: _probed(own, settings, molecule))
    leaders = team.broadcast(here)

    def compare() -> None:
        if not are_alike(here.potential_marks, leaders.potential_marks) or not has_observables(
            leaders.observable_marks, here.observable_marks, and_no_others=True
        ):
            raise InputError(
                f"the script's potential or observables differ between ranks 0 and {team.rank}. Give every "
                "node the same script, and seed any random numbers in it."
            )

    team.everywhere(compare)
    return leaders


def has_observables(stored: dict[str, Any], wanted: dict[str, Marks], *, and_no_others: bool = False) -> bool:
    """Both hold marks by name."""
    has_all = all(are_alike(stored.get(name), marks) for name, marks in wanted.items())
    return has_all and not (and_no_others and stored.keys() - wanted.keys())


def potential_marks(potential: Callable[..., Any], molecule: Molecule) -> Marks:
    return _potential_at(potential, molecule, _probes(molecule)).tolist()


def check_same_potential(marks: Marks | None, checkpoint: Checkpoint) -> None:
    if not are_alike(checkpoint.notes.get("potential_marks"), marks):
        raise InputError(
            f"the script's potential is not the one that wrote {checkpoint.path}. Put the earlier code back, "
            "or choose another directory; run.start_from begins a new run with these parameters."
        )


def _probed(own: OwnParts, settings: Settings, molecule: Molecule) -> Probed:
    observables = {name: _observable_marks(name, x, molecule) for name, x in (own.observables or {}).items()}
    size = sum(int(marks[0]) for marks in observables.values())
    if size * settings.evaluate.steps > _MOST_NUMBERS:
        raise InputError(
            f"the script's observables have {size:,} entries, and {settings.evaluate.steps:,} steps of them "
            f"pass the limit of {_MOST_NUMBERS:,} numbers. Make them smaller, or lower evaluate.steps and "
            "raise evaluate.walkers."
        )
    if own.potential is None:
        return Probed(None, observables, molecule.cusp_charges)
    marks, cusp_charges = _vetted_potential(own.potential, molecule)
    if settings.flat()["ansatz.cusp"] and cusp_charges != tuple(molecule.cusp_charges):
        raise InputError(
            "ansatz.cusp builds in the cusp of a nucleus's -Z/r, which the script's potential lacks. Set "
            "ansatz.cusp=false. To keep the Coulomb terms, add those of qmc_mpi.hamiltonian.coulomb."
        )
    return Probed(marks, observables, cusp_charges)


def _vetted_potential(potential: Callable[..., Any], molecule: Molecule) -> tuple[Marks, tuple[float, ...]]:
    """Its marks, and the charges of the cusps that it makes."""
    probes, rows = _probes(molecule), np.arange(molecule.n_electrons)
    batches = [probes]
    # These generate every permutation within each spin.
    for channel in np.split(rows, [molecule.n_up]):
        for cycle in (channel[:2], channel):
            order = rows.copy()
            order[cycle] = np.roll(cycle, 1)
            batches.append(probes[:, order])
    # The first electron at two tiny distances from each nucleus.
    gap, near = 1e-6, np.tile(probes[_PROBES // 2], (2, len(molecule.symbols), 1, 1))
    near[:, :, 0] = molecule.centred_coordinates + gap * np.array([1, 2])[:, None, None] * [0.6, 0, 0.8]
    found = _potential_at(potential, molecule, np.concatenate([*batches, *near]))
    marks, *permuted = found[: len(batches) * _PROBES].reshape(-1, _PROBES).tolist()
    if not np.isfinite(marks).all():
        raise InputError(
            "the script's potential is not finite at ordinary positions. Leave out each electron's distance "
            "to itself, and replace a hard wall by a steep one."
        )
    if not np.allclose(permuted, marks, rtol=1e-5, atol=1e-6):
        raise InputError(
            "the script's potential changes when electrons of one spin are exchanged. Treat them alike, as "
            "by a sum over all electrons or all pairs."
        )
    nearer, farther = found[len(batches) * _PROBES :].reshape(2, -1)
    is_coulombs = np.isclose(2 * gap * (farther - nearer), molecule.valence_charges, rtol=1e-3)
    return marks, tuple(np.where(is_coulombs, molecule.cusp_charges, 0.0).tolist())


def _potential_at(potential: Callable[..., Any], molecule: Molecule, positions: np.ndarray) -> np.ndarray:
    def total(context: Context, electrons: jax.Array) -> Any:
        return sum(scripts_potential(potential, context, electrons).values())

    return _tried("potential", potential, total, molecule, positions)


def _observable_marks(name: str, observable: Callable[..., Any], molecule: Molecule) -> Marks:
    """How many entries it has, and then a weighted sum of them for each probe."""

    def amplitude(_: Context, electrons: Any) -> Amplitude:
        decays = 1 + 0.1 * np.arange(len(electrons))
        return Amplitude(jnp.ones(()), -jnp.sqrt(1 + (electrons**2).sum(1)) @ decays)

    def value(context: Context, electrons: jax.Array) -> jax.Array:
        return scripts_observable(name, observable, Psi(amplitude, context, molecule.n_up), electrons)

    found = _tried(f"observable {name}", observable, value, molecule, _probes(molecule))
    # Their shape counts too, so that a transposed array is another observable.
    weights = 2 + np.sin(np.arange(found[0].size) + sum(map(math.sqrt, np.cumprod(found.shape[1:]))))
    return [found[0].size, *(np.where(np.isfinite(found), found, 0).reshape(_PROBES, -1) @ weights).tolist()]


def _tried(
    what: str, scripts: Any, function: Callable[[Context, jax.Array], Any], molecule: Molecule, at: np.ndarray
) -> np.ndarray:
    try:
        with jax.enable_x64(True), jax.debug_nans(False):
            return np.asarray(jax.jit(jax.vmap(partial(function, Context.of(molecule, np.float64))))(at))
    except InputError:
        raise
    except Exception as error:
        file = getattr(getattr(scripts, "__code__", None), "co_filename", None)
        lines = [
            frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file
        ]
        cause = str(error).partition("\n")[0][:130].rstrip(".")
        raise InputError(
            f"the script's {what} fails{f' in line {lines[-1]}' if lines else ''} ({type(error).__name__}: "
            f"{cause}). It takes {'(electrons, nuclei)' if what == 'potential' else '(psi, electrons)'} of "
            "one walker, and must use jax.numpy, with jnp.where in place of if."
        ) from None


def _probes(molecule: Molecule) -> np.ndarray:
    """(probe, N, 3): each electron near a nucleus, from a tenth of a bohr in the first to ten in the last."""
    shape = (_PROBES, molecule.n_electrons)
    atoms = np.indices(shape).sum(0) % len(molecule.symbols)
    # From whole numbers, so that every machine and every NumPy gives the same.
    scatter = (7919 * np.arange(1, 3 * math.prod(shape) + 1) ** 2 % 10007 / 5003.5 - 1).reshape(*shape, 3)
    return molecule.centred_coordinates[atoms] + np.geomspace(0.1, 10, _PROBES)[:, None, None] * scatter
