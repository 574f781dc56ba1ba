"""Chooses the recipe of an input that names none."""

from dataclasses import replace

from qmc_mpi.config.carrying_on import C, carried_on
from qmc_mpi.config.recipes import network_of
from qmc_mpi.config.settings import Settings
from qmc_mpi.config.sizing import sized_for
from qmc_mpi.config.validation import validate
from qmc_mpi.parallel.pinning import expects_gpu
from qmc_mpi.workflows.doubles_check import with_sound_doubles


def with_defaults_or_stored(calculation: C, stored: Settings | None) -> C:
    """For a directory that has the `stored` settings, or none, and a run that starts from no other."""
    calculation = with_default_recipe(calculation, stored)
    return carried_on(calculation, stored) if stored else with_sound_doubles(calculation)


def with_default_recipe(calculation: C, earlier: Settings | None = None) -> C:
    """`earlier` are the settings of the run that it carries on, or starts from."""
    asked = calculation.settings
    settings, stated = sized_for(calculation.molecules, settled(asked, earlier)), asked.stated_keys()
    note = f"Recipe: {settings.recipe}"
    if "recipe" not in stated and not earlier:
        note += f", the default on {'GPUs' if expects_gpu(asked.run) else 'CPUs'}"
        if settings.ansatz.name == "ferminet" and "ansatz.name" not in stated:
            note += ". The network is FermiNet, to which the given settings belong"
    return replace(calculation, settings=settings, notes=(note + ".", *calculation.notes))


def settled(asked: Settings, earlier: Settings | None) -> Settings:
    if "recipe" in asked.stated_keys():
        return asked
    given = asked.model_dump(exclude_unset=True)
    network = network_of(given)
    given["recipe"] = earlier.recipe if earlier else "standard" if expects_gpu(asked.run) else "quick"
    if network != "anchored":
        given["ansatz"] = {"name": network} | given.get("ansatz", {})
    return validate(given)
