"""Sets a run's energy beside the best guess at the exact one, and gives the verdict. On the leader."""

import time
from contextlib import suppress
from dataclasses import replace
from importlib.util import find_spec
from typing import Any

import numpy as np

from qmc_mpi.config.own_parts import OWN_NETWORKS
from qmc_mpi.errors import InputError
from qmc_mpi.estimators.spectra import warnings_of_lowest
from qmc_mpi.estimators.trust import FEWEST_STEPS, SIGNIFICANT, Doubt
from qmc_mpi.estimators.verdict import CHEMICAL_ACCURACY, Evidence, Target, limit_of
from qmc_mpi.molecule.hartree_fock import HartreeFock
from qmc_mpi.molecule.molecule import Molecule
from qmc_mpi.molecule.references import known_reference
from qmc_mpi.reporting.verdict import reference_name
from qmc_mpi.stages.job import Job
from qmc_mpi.storage.tables import read_rows_so_far
from qmc_mpi.workflows.advice import Adviser

# What reference.method=auto may take: this share of the training's time, within so many seconds.
_SHARE_OF_TRAINING, _LEAST_SECONDS, _MOST_SECONDS = 0.02, 4.0, 120.0
# Of UHF's S². From here on a bond is broken, and a restricted start fails coupled clusters.
_BROKEN_BOND = 0.8

UNBOUND = Doubt(
    "unbound_electron",
    "The last electron is not bound: with one electron fewer the system lies as low or lower. Training only "
    "moves that electron further out. Check molecule.charge and molecule.multiplicity.",
)


def earlier_reference(job: Job) -> dict[str, Any] | None:
    """An earlier result's serves again."""
    method = job.settings.reference.method
    found = (result.get("reference") for result in job.directory.results().values())
    return next((each for each in found if each and method in ("auto", each["method"])), None)


def new_reference(job: Job, start: HartreeFock | None) -> dict[str, Any] | None:
    """result.json's `reference`, if there is time for one."""
    method, molecule = job.settings.reference.method, job.molecule
    if method is None or molecule.cell or not job.settings.potential.is_coulombs or not find_spec("pyscf"):
        return None
    times = np.zeros(0)
    with suppress(InputError):
        times = read_rows_so_far(job.directory.table("train")).get("seconds", times)
    if method == "auto" and (len(times) < FEWEST_STEPS or job.pacer.reason_to_stop()):
        return None
    from qmc_mpi.molecule.correlation import estimate_energy

    job.journal.activity = "the reference energy is being computed"
    seconds = float(np.clip(_SHARE_OF_TRAINING * np.nansum(times), _LEAST_SECONDS, _MOST_SECONDS))
    # The forecast is rough, and nothing stops PySCF once it has begun.
    seconds = min(seconds, (job.pacer.deadline - time.monotonic()) / 5)
    is_whole = start is None or start.spin_squared < _BROKEN_BOND

    def estimate(system: Molecule) -> Any:
        is_restricted = is_whole and system.multiplicity == 1
        try:
            return estimate_energy(system, method, seconds, is_restricted=is_restricted)
        # Such as a full temporary folder. The run's own energy does not depend on it.
        except (MemoryError, OSError, RuntimeError, ValueError) as error:
            job.journal.say(f"PySCF could not compute the reference energy: {error!r:.200}")
            return None

    with job.timing("reference"):
        found = estimate(molecule)
        if found is None and method != "auto":
            job.journal.warn(f"reference.method={method} has no bases for these atoms, or did not converge.")
        detached = [each.energy for each in map(estimate, _detached(molecule) if found else ()) if each]
    return found and found._asdict() | {"detached_energy": min(detached, default=None)}


def _detached(molecule: Molecule) -> list[Molecule]:
    """What is left of an anion when an electron of either spin has gone."""
    found = []
    for change in (-1, 1) if molecule.charge < 0 else ():
        try:
            found.append(
                replace(molecule, charge=molecule.charge + 1, multiplicity=molecule.multiplicity + change)
            )
        except InputError:
            continue  # it has no electron of that spin
    return found


def is_unbound(job: Job, start: HartreeFock | None, result: dict[str, Any]) -> bool:
    """Only where the run's own energy, which is an upper bound, does not prove the opposite."""
    reference = result["reference"]
    if job.molecule.charge >= 0 or job.molecule.cell or not job.settings.potential.is_coulombs:
        return False
    if not reference or (threshold := reference["detached_energy"]) is None:
        # Correlation binds an electron whose orbital lies a little above zero, as in Ca-.
        return start is not None and start.highest_orbital_energy > 0.05
    is_below = result["energy"] + SIGNIFICANT * result["energy_error"] < threshold - reference["uncertainty"]
    return reference["energy"] > threshold + CHEMICAL_ACCURACY and not is_below


def verdict_on(result: dict[str, Any], adviser: Adviser) -> dict[str, Any]:
    """Of a result that has an energy."""
    job, reference, energy = adviser.job, result["reference"], result["energy"]
    name, target = _target(job, reference)
    unbound = UNBOUND.kind in result["warning_kinds"]
    walkers, kinds = adviser.trained.sampler.walkers, [doubt.kind for doubt in warnings_of_lowest(result)]
    width = None if job.settings.ansatz.name in OWN_NETWORKS else job.settings.ansatz.width
    limit = limit_of(
        Evidence(energy, result["energy_error"], kinds, adviser.training, walkers, target, unbound, width)
    )
    advice = adviser.against(limit, result["energy_error"])
    hf_energy = reference["hf_energy"] if reference else result["hf_energy"]
    gained = None if hf_energy is None or job.molecule.n_electrons == 1 else energy - hf_energy
    has_share = gained is not None and reference and target and hf_energy - target.energy > CHEMICAL_ACCURACY
    return {
        "correlation_energy": gained,
        "share": gained / (target.energy - hf_energy) if has_share and target else None,
        "target": name,
        "target_energy": target and target.energy,
        "limit": limit,
        "command": advice and advice.command,
        "seconds": advice and advice.seconds,
    }


def _target(job: Job, reference: dict[str, Any] | None) -> tuple[str | None, Target | None]:
    if job.settings.potential.is_coulombs and (known := known_reference(job.molecule)):
        is_exact = known.kind == "exact"
        return f"the {'exact' if is_exact else 'published'} energy", Target(
            known.energy, 0 if is_exact else 1e-3
        )
    if reference:
        return reference_name(reference), Target(reference["energy"], reference["uncertainty"])
    return None, None
