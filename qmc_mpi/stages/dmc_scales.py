"""DMC's times and energies, which follow from the nuclear charges: energies grow as Z², and times shrink."""

import math
from typing import NamedTuple

from qmc_mpi.config.settings import MOST_DMC_STEPS, DmcSettings
from qmc_mpi.estimators.dmc import EQUILIBRATION_TIME
from qmc_mpi.molecule.molecule import Molecule

# The largest time step is this over Z², so that a move is shorter than the innermost orbital.
_TIME_STEP_AT_UNIT_CHARGE = 0.2
_LARGEST_TIME_STEP = 0.04
_TIME_STEP_OF_A_GAS = 0.02  # times rs²
# The smallest time step is measured for this many equilibration times, and for no fewer than so many steps.
_EQUILIBRATIONS_MEASURED, _FEWEST_STEPS = 3, 10_000


class Scales(NamedTuple):
    relaxation: float  # the time that the outermost electron takes to settle, as a share of a neutral atom's
    squared_charges: float  # the cutoff on the local energy grows as the root of this


def scales_of(molecule: Molecule, asked: DmcSettings) -> Scales:
    if asked.scales == "fixed":
        return Scales(1.0, molecule.n_electrons)
    if molecule.cell and molecule.cell.rs:
        return Scales(molecule.cell.rs**1.5, molecule.n_electrons)
    # An outer electron sees at least this charge. Gaps within a shell grow only as its first power.
    outer = max(min(molecule.valence_charges) - molecule.n_electrons + 1, 1)
    # Two electrons feel the whole of each nucleus.
    return Scales(1 / outer, molecule.n_electrons + 2 * sum(z**2 for z in _inner_charges(molecule)))


def equilibration(molecule: Molecule, asked: DmcSettings, time_step: float) -> int:
    time = EQUILIBRATION_TIME * scales_of(molecule, asked).relaxation
    return asked.equilibration or math.ceil(time / time_step)


def with_lengths(molecule: Molecule, asked: DmcSettings) -> DmcSettings:
    """With the time steps and their length chosen, where they were left open."""
    time_steps = asked.time_step or _time_steps(molecule)
    time = _EQUILIBRATIONS_MEASURED * EQUILIBRATION_TIME * scales_of(molecule, asked).relaxation
    enough = min(max(1000 * math.ceil(time / min(time_steps) / 1000), _FEWEST_STEPS), MOST_DMC_STEPS)
    steps = asked.steps or (_FEWEST_STEPS if asked.scales == "fixed" else enough)
    return asked.model_copy(update={"time_step": time_steps, "steps": steps})


def _time_steps(molecule: Molecule) -> tuple[float, ...]:
    if molecule.cell and molecule.cell.rs:
        largest = float(f"{min(_TIME_STEP_OF_A_GAS * molecule.cell.rs**2, 1):.1g}")
        return largest, largest / 2, largest / 4
    # All electrons move at once, and each nucleus adds (Z²τ)³ to the variance of the log of the acceptance.
    squared_charge = sum(z**6 for z in _inner_charges(molecule)) ** (1 / 3)
    largest = float(f"{min(_TIME_STEP_AT_UNIT_CHARGE / squared_charge, _LARGEST_TIME_STEP):.1g}")
    return largest, largest / 2, largest / 4


def _inner_charges(molecule: Molecule) -> list[float]:
    """By atom, Z/n of the innermost shell that no pseudopotential replaces: that orbital's decay rate."""
    shells = (1 + (core >= 2) + (core >= 10) + (core >= 28) for core in molecule.cores)
    return [
        charge / shell for charge, shell in zip(molecule.valence_charges, shells, strict=True)
    ] * molecule.copies
