"""A report's tables and sentences, whatever they are then written as."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from qmc_mpi.reporting import states
from qmc_mpi.reporting.dmc import HEADER, time_step_rows
from qmc_mpi.reporting.durations import in_words
from qmc_mpi.reporting.features import Feature, features_table
from qmc_mpi.reporting.groups import Group, by_seed
from qmc_mpi.reporting.mismatches import mismatches
from qmc_mpi.reporting.observables import observable_rows
from qmc_mpi.reporting.runs import Run
from qmc_mpi.reporting.sums import Sum, obvious_sums, parse_sum
from qmc_mpi.reporting.tables import KCAL_PER_MOL, Table, with_error
from qmc_mpi.reporting.verdict import verdict_sentences
from qmc_mpi.reporting.zero_variance import Extrapolation, extrapolations

# Of one hartree.
UNITS = {"Ha": 1.0, "eV": states.ELECTRONVOLTS, "kcal/mol": KCAL_PER_MOL}
_DECIMALS = {"Ha": 6, "eV": 4, "kcal/mol": 3}
SAMPLING_ONLY = (
    "Error bars are one standard error and cover sampling only, and for a mean of seeds their scatter too. "
    "What training leaves above the exact energy is usually larger, and is not in them."
)


@dataclass(frozen=True)
class Summary:
    runs: list[Run]
    groups: list[Group]
    sums: list[Sum]
    extrapolations: list[Extrapolation]
    damaged: dict[str, str] = field(default_factory=dict)  # why a run was left out, by its key
    features: dict[str, list[Feature]] = field(default_factory=dict)  # of scans and relaxations, by key

    @property
    def tables(self) -> list[Table]:
        repeated = [group for group in self.groups if group.scatter is not None]
        tables = [
            _energies(self.runs),
            features_table(self.features),
            _states(self.runs),
            _beside_others(self.runs),
            _seeds(repeated),
            _sums(self.sums),
        ]
        tables += [_extrapolated(self.extrapolations), _observables(self.runs), _dmc(self.runs)]
        return [table for table in tables if table.rows]

    @property
    def notes(self) -> list[str]:
        found = [SAMPLING_ONLY]
        if any(group.scatter is None for group in self.groups):
            found.append(
                "To see how training scatters, repeat a run with other run.seed and report them all."
            )
        if any(run.is_provisional and run.energy is not None for run in self.runs):
            found.append(
                "A provisional energy (*) is from the evaluation so far, or else from the last tenth of "
                "training, during which the wavefunction was changing."
            )
        found += [
            f"The result of {run.name} is its {run.result_file}." for run in self.runs if run.result_file
        ]
        if any(each.method == "VMC" and any(run.dmc for run in each.runs) for each in self.sums):
            found.append("A sum is of VMC energies unless all its terms have DMC.")
        if any(run.settings.states.are_several for run in self.runs):
            found.append(
                "A finished run of several states has its ground state's energy everywhere but under States. "
                "Its provisional energy and its traces are those of the first state that it trains."
            )
        if self.extrapolations:
            found.append(
                "An energy at zero variance is no upper bound. Its error is the fit's, and does not cover a "
                "line that bends."
            )
        return found

    @property
    def verdicts(self) -> list[str]:
        """And the causes of failures. A run that has work left will get another verdict."""
        found = []
        for run in self.runs:
            if run.condition.cause and run.condition.status != "stopped":
                found.append(f"{run.name} {run.condition.status}: {run.condition.cause}")
            elif (verdict := run.result.get("verdict")) and not run.condition.left:
                subject = run.name + ", of the ground state" * bool(run.states)
                found.append(f"{subject}: {verdict_sentences(verdict)}")
        return found

    @property
    def warnings(self) -> list[str]:
        found = [f"{key} is left out: {cause}" for key, cause in self.damaged.items()]
        found += mismatches([run for run in self.runs if run.energy is not None])
        found += [text for each in self.sums for text in each.warnings]
        return found + [f"{run.name}: {text}" for run in self.runs for text in run.warnings]


def summarise(runs: list[Run], asked: Sequence[str] = ()) -> Summary:
    """`asked` are sums such as 'N2 - 2 N'. They come before those that suggest themselves."""
    groups = by_seed(runs)
    sums = [parse_sum(text, groups) for text in asked]
    shown = [{group: sign * x for group, x in given.factors.items()} for given in sums for sign in (1, -1)]
    sums += [each for each in obvious_sums(groups) if each.factors not in shown]
    return Summary(runs, groups, sums, list(extrapolations(groups, sums)))


def _energies(runs: list[Run]) -> Table:
    rows = [
        [
            run.name,
            f"{run.system}, 2S+1 = {run.molecule.multiplicity}",
            run.settings.ansatz.name,
            "shared" if run.settings.ansatz.geometries and not run.train_steps else str(run.train_steps),
            run.progress,
            with_error(run.energy, run.error)
            + (" *" if run.is_provisional and run.energy is not None else ""),
            "" if run.variance is None else f"{run.variance:.3g}",
        ]
        for run in runs
    ]
    return Table(
        "Energies", ["run", "system", "network", "steps", "state", "energy (Ha)", "variance (Ha^2)"], rows
    )


def _states(runs: list[Run]) -> Table:
    rows = [[run.name, *row] for run in runs for row in states.state_rows(run.states)]
    return Table("States", ["run", *states.HEADER], rows)


def _beside_others(runs: list[Run]) -> Table:
    def cells(run: Run, other: float | None) -> list[str]:
        gap = "" if run.energy is None or other is None else f"{1e3 * (run.energy - other):+.2f}"
        return ["" if other is None else f"{other:.6f}", gap]

    rows = []
    for run in runs:
        known, guess = run.reference, run.yardstick
        if guess or run.hf_energy is not None:
            source = guess and f"{guess.name}, uncertain by {1e3 * guess.uncertainty:.0f} mHa"
            source = f"{known.kind}: {known.source}" if known else source or ""
            share = (run.result.get("verdict") or {}).get("share")
            beside = [*cells(run, run.hf_energy), *cells(run, guess.energy if guess else None)]
            rows.append([run.name, *beside, "" if share is None else f"{share:.1%}", source])
    header = ["run", "Hartree-Fock (Ha)", "above it (mHa)", "reference (Ha)", "above it (mHa)"]
    return Table("Beside Hartree-Fock and known energies", [*header, "correlation", "source"], rows)


def jobs_table(runs: list[Run]) -> Table:
    """Where the result's job ran, and the time that all the run's jobs took."""
    rows = [
        [
            run.name,
            str(run.result.get("date", "")).replace("T", " "),
            *(str(run.result.get(key, "")) for key in ("device", "backend", "ranks")),
            *("" if x is None else in_words(x) for x in (run.wall_seconds, run.training_seconds)),
        ]
        for run in runs
        if run.result or run.wall_seconds
    ]
    return Table("Jobs", ["run", "date", "device", "backend", "ranks", "wall time", "training time"], rows)


def _observables(runs: list[Run]) -> Table:
    rows = [
        [run.name, *row] for run in runs for row in observable_rows(run.observables, run.molecule.symbols)
    ]
    return Table("Observables", ["run", "observable", "value", "unit"], rows)


def _dmc(runs: list[Run]) -> Table:
    rows = []
    for run in runs:
        named = {run.name: run.dmc} | {f"{run.name}, {label}": dmc for label, dmc in run.other_dmc.items()}
        rows += [[name, *row] for name, dmc in named.items() if dmc for row in time_step_rows(dmc)]
    return Table("Diffusion Monte Carlo", ["run", *HEADER], rows)


def _seeds(groups: list[Group]) -> Table:
    rows = [
        [
            group.name,
            ", ".join(str(run.settings.run.seed) for run in group.runs),
            with_error(group.energy, group.error),
            f"{1e3 * (group.scatter or 0):.2f}",
            f"{1e3 * (max(group.energies) - min(group.energies)):.2f}",
            f"{1e3 * group.sampling_error * len(group.runs) ** 0.5:.2f}",
        ]
        for group in groups
    ]
    header = ["calculation", "seeds", "mean (Ha)", "scatter (mHa)", "range (mHa)", "a run's error bar (mHa)"]
    return Table("Scatter between seeds", header, rows)


def _in_units(energy: float, error: float) -> list[str]:
    return [with_error(size * energy, size * error, _DECIMALS[unit]) for unit, size in UNITS.items()]


def _sums(sums: list[Sum]) -> Table:
    rows, size = [], UNITS["kcal/mol"]
    for each in sums:
        best, hartree_fock, guess = each.best, each.hartree_fock, each.reference
        doubts = {f"{len(run.warnings)} of {run.name}": None for run in each.runs if run.warnings}
        own = len(each.all_warnings) - len(each.term_warnings)
        beside = [
            "" if best.error_from_seeds is None else f"{1e3 * best.error_from_seeds:.2f}",
            "" if hartree_fock is None else f"{size * hartree_fock:.1f}",
            ""
            if guess is None
            else f"{with_error(size * guess.energy, size * guess.uncertainty, 1)}, {guess.name}",
            ", ".join([f"{own} of the sum"] * bool(own) + [*doubts]),
        ]
        rows.append([each.text, *_in_units(best.energy, best.error), each.method, *beside])
    header = ["error from seeds (mHa)", "Hartree-Fock (kcal/mol)", "reference (kcal/mol)", "warnings"]
    return Table("Differences and sums", ["sum", *UNITS, "method", *header], rows)


def _extrapolated(found: list[Extrapolation]) -> Table:
    rows = [
        [
            text,
            str(runs),
            with_error(fit.slope, fit.slope_error, 3),
            *(
                _in_units(fit.energy, fit.error)
                if fit.is_usable
                else ["none: no clear positive slope", "", ""]
            ),
        ]
        for text, runs, fit in found
    ]
    return Table("Extrapolated to zero variance", ["system or sum", "runs", "slope (1/Ha)", *UNITS], rows)
