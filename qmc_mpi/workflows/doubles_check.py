"""Keeps double excitations from a state that one restricted determinant cannot start, such as a diradical."""

from dataclasses import replace
from functools import cache

from qmc_mpi.config.carrying_on import C
from qmc_mpi.config.sizing import sized_for
from qmc_mpi.config.validation import validate
from qmc_mpi.molecule.geometry import WARNING
from qmc_mpi.molecule.molecule import Molecule
from qmc_mpi.molecule.restriction import MOST_RESTRICTION_COST


def with_sound_doubles(calculation: C) -> C:
    """For a new run. A default gives way, and excitations that were asked for or inherited get a warning."""
    settings = calculation.settings
    if not settings.ansatz.virtuals:
        return calculation
    basis = settings.pretrain.basis
    costs = (
        _cost(x, basis if isinstance(basis, str) else tuple(basis.items())) for x in calculation.molecules
    )
    if (cost := next((each for each in costs if each > MOST_RESTRICTION_COST), None)) is None:
        return calculation
    cause = f"restricted Hartree-Fock lies {1e3 * cost:.0f} mHa above UHF, as in a diradical"
    if "ansatz.virtuals" in settings.stated_keys():
        note = (
            f"{WARNING}Double excitations suit this state poorly, since {cause}. They may describe another "
            "state. Compare with a fresh run that has ansatz.virtuals=0."
        )
    else:
        given = settings.model_dump(exclude_unset=True)
        given["ansatz"] = given.get("ansatz", {}) | {"name": "anchored", "virtuals": 0}
        settings = sized_for(calculation.molecules, validate(given))
        note = f"The network takes no double excitations, since {cause}."
    return replace(calculation, settings=settings, notes=(*calculation.notes, note))


@cache
def _cost(molecule: Molecule, basis: str | tuple[tuple[str, str], ...]) -> float:
    """Once for all the runs of a campaign."""
    # It imports JAX.
    from qmc_mpi.molecule.hartree_fock import restriction_cost

    return restriction_cost(molecule, basis if isinstance(basis, str) else dict(basis))
