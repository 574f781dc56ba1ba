"""What `run` would refuse, for the commands that plan a job and do not start it."""

import sys
from functools import cache

from qmc_mpi.config.carrying_on import C
from qmc_mpi.config.resolution import Calculation
from qmc_mpi.config.settings import Settings
from qmc_mpi.config.soundness import check_installed, check_sound, check_walkers, open_lengths, walker_counts
from qmc_mpi.errors import InputError
from qmc_mpi.molecule.molecule import Molecule
from qmc_mpi.molecule.spin_check import check_assumed_multiplicity
from qmc_mpi.workflows.default_recipe import with_defaults_or_stored

# From here on, the check of the multiplicity takes long enough to need a word.
_MANY_ELECTRONS = 30


def as_run_takes_it(calculation: C, stored: Settings | None) -> C:
    """With its recipe, and what it inherits from the run in its directory or from the one it starts from."""
    if stored or not calculation.settings.run.start_from:
        return with_defaults_or_stored(calculation, stored)
    # It imports JAX.
    from qmc_mpi.workflows.transfer import with_earlier_settings

    return with_earlier_settings(calculation, None)


def check_would_run(
    calculation: Calculation, stored: Settings | None, ranks: int = 1, *, waits: bool = False
) -> None:
    """All that needs neither the network nor the job's devices. If it `waits`, other runs come first."""
    settings = calculation.settings
    check_sound(calculation, stored)
    check_installed(settings)
    check_walkers(walker_counts(settings, trains=True), ranks, "ranks")
    if settings.evaluate.checkpoint is not None:
        raise InputError("evaluate.checkpoint applies to 'qmc-mpi evaluate' alone. Leave it out.")
    if stored:
        return
    open_lengths(settings)
    if settings.states.below and not waits:
        from qmc_mpi.workflows.lower_runs import read_lower_states

        read_lower_states(calculation)
    if "density" in settings.evaluate.observables:
        from qmc_mpi.estimators.density import Grid

        Grid.around(calculation.molecule, settings.evaluate)
    if settings.starts_from_hartree_fock and not settings.run.start_from:
        from qmc_mpi.molecule.pyscf_bridge import chosen_bases

        chosen_bases(calculation.molecule, settings.pretrain.basis, diffuse=False)
    if calculation.multiplicity_assumed:
        basis = settings.pretrain.basis
        _check_multiplicity(calculation.molecule, basis if isinstance(basis, str) else tuple(basis.items()))


@cache
def _check_multiplicity(molecule: Molecule, basis: str | tuple[tuple[str, str], ...]) -> None:
    """Once for all the runs of a campaign, since it takes two Hartree-Fock calculations."""
    if molecule.n_electrons > _MANY_ELECTRONS:
        # Standard output may be a script or a JSON document.
        text = f"Hartree-Fock is checking {molecule.formula}'s spin, since molecule.multiplicity is not set."
        print(text, file=sys.stderr, flush=True)
    check_assumed_multiplicity(molecule, basis if isinstance(basis, str) else dict(basis))
