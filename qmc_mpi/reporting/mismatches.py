"""The ways in which runs were not made alike, so that their errors do not cancel."""

from collections import defaultdict
from collections.abc import Callable, Sequence

from qmc_mpi.config.sizing import has_added_determinants, usual_virtuals
from qmc_mpi.reporting.runs import Run

_TRAITS: dict[str, Callable[[Run], str]] = {
    "network": lambda run: run.network,
    "training length": lambda run: f"{run.train_steps} steps of {run.settings.sampler.walkers} walkers",
}


def mismatches(runs: Sequence[Run]) -> list[str]:
    """What training leaves above the exact energy cancels only between runs that were made alike."""
    found = []
    for trait, describe in _TRAITS.items():
        names = defaultdict(list)
        for run in runs:
            names[describe(run)].append(run.name)
        if len(names) > 1 and not (trait == "network" and _are_sized_alike(runs)):
            listed = "; ".join(f"{kind} for {', '.join(each)}" for kind, each in names.items())
            found.append(f"The runs differ in {trait}, and their energy differences reflect that: {listed}.")
    return found + _pseudopotential_mismatches(runs) + _cell_mismatches(runs)


def _cell_mismatches(runs: Sequence[Run]) -> list[str]:
    kinds = {(cell.supercell, cell.twist) for run in runs if (cell := run.molecule.cell)}
    return ["The runs differ in supercell or twist, and so in their finite-size errors."] * (len(kinds) > 1)


def _are_sized_alike(runs: Sequence[Run]) -> bool:
    """The defaults size a network by its system, which is no slip of the user's."""
    added = [run for run in runs if has_added_determinants(run.molecule, run.settings)]
    rest = [run for run in runs if not has_added_determinants(run.molecule, run.settings)]
    sizes = [run.settings.ansatz.model_dump() for run in rest]
    usual = {}
    if rest and all(0 < run.settings.ansatz.virtuals == usual_virtuals(run.molecule) for run in rest):
        usual = {"virtuals": 0}
    sizes = [size | usual for size in sizes]
    sizes += [run.settings.ansatz.model_dump() | {"determinants": 1} for run in added]
    counts = [{run.molecule.n_electrons for run in each} for each in (added, rest)]
    return bool(added or usual) and not counts[0] & counts[1] and all(each == sizes[0] for each in sizes)


def time_step_mismatches(runs: Sequence[Run]) -> list[str]:
    """Of runs that all have DMC. An energy that is not extrapolated keeps its time step's error."""
    walks = [run.dmc or {} for run in runs]
    kinds = {"zero" if x["extrapolated"] else f"{x['time_steps'][0]['time_step']:g}" for x in walks}
    if len(kinds) == 1:
        return []
    return [
        f"The DMC energies are of different time steps ({', '.join(sorted(kinds))}), whose errors differ."
    ]


def _pseudopotential_mismatches(runs: Sequence[Run]) -> list[str]:
    """Element by element: H2O and H2 match if both treat their hydrogen alike."""
    users: dict[str, dict[object, list[str]]] = defaultdict(lambda: defaultdict(list))
    for run in runs:
        for symbol in dict.fromkeys(run.molecule.symbols):
            table = run.molecule.pseudopotential_of(symbol)
            users[symbol][table and table.identity].append(
                f"{table.source if table else 'all electrons'} on {symbol} for {run.name}"
            )
    listed = "; ".join(texts[0] for tables in users.values() if len(tables) > 1 for texts in tables.values())
    if not listed:
        return []
    return [f"The runs differ in pseudopotential, so their energies do not compare: {listed}."]
