"""From a relaxation's settings to the run of each of its steps."""

from collections.abc import Sequence

from qmc_mpi.config.loading import load
from qmc_mpi.config.resolution import Calculation, as_settings
from qmc_mpi.config.scanning import following_seed, following_steps
from qmc_mpi.config.settings import Settings
from qmc_mpi.errors import InputError, refuse_any
from qmc_mpi.molecule.molecule import Molecule

# A result holds its forces' covariance up to so many, since that grows with their square.
MOST_ATOMS = 40


def load_relaxation(source: str, overrides: Sequence[str] = ()) -> Calculation:
    calculation = load(source, overrides)
    settings, atoms = calculation.settings, len(calculation.molecule.symbols)
    refuse_any("relax", {"a periodic cell": calculation.molecule.cell})
    if not 2 <= atoms <= MOST_ATOMS:
        raise InputError(f"relax takes 2 to {MOST_ATOMS} atoms, not {atoms}. Use 'qmc-mpi run' for this one.")
    others = {
        "run.budget": settings.run.budget,
        "several states": settings.states.are_several,
        "a script's potential, of which Hartree-Fock has no Hessian": not settings.potential.is_coulombs,
        "evaluate.steps=0": not settings.evaluate.steps,
        "evaluate.checkpoint": settings.evaluate.checkpoint is not None,
    }
    refuse_any("relax", others)
    return calculation


def check_retrains(calculation: Calculation) -> None:
    settings, molecule = calculation.settings, calculation.molecule
    if not retraining_steps(settings, molecule, molecule) and not settings.ansatz.geometries:
        raise InputError(
            "the network would not be trained at the later geometries, and its forces there would lead to a "
            "wrong minimum. Set relax.retrain_steps=750, or more."
        )


def retraining_steps(settings: Settings, before: Molecule, after: Molecule) -> int:
    return settings.relax.retrain_steps or following_steps(settings, before, after)


def step_calculation(
    settings: Settings, number: int, molecule: Molecule, steps: int, origin: str | None, measured: int
) -> Calculation:
    """`origin` is where the step before lies. It trains for `steps`, and is `measured` for so many."""
    changes = {
        "train.steps": steps,
        "evaluate.steps": measured,
        "evaluate.observables": [*dict.fromkeys((*settings.evaluate.observables, "forces"))],
        "run.seed": following_seed(settings, number),
        "run.start_from": origin or settings.run.start_from,
    }
    own = settings.changed(changes).model_copy(update={"molecule": as_settings(molecule)})
    return Calculation(own, molecule, False, ())
