"""What a run directory holds at this moment."""

import os
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from qmc_mpi.config.own_parts import OWN_NETWORKS
from qmc_mpi.config.settings import Settings
from qmc_mpi.errors import InputError
from qmc_mpi.estimators.reblocking import reblock
from qmc_mpi.molecule.molecule import Molecule
from qmc_mpi.molecule.pseudopotential import Identity
from qmc_mpi.molecule.references import Reference, known_reference
from qmc_mpi.reporting.condition import Condition, condition_of
from qmc_mpi.reporting.dmc import dmc_lines, own_warnings
from qmc_mpi.reporting.durations import without_compilation
from qmc_mpi.reporting.observables import observable_rows
from qmc_mpi.reporting.shown_settings import walk_settings
from qmc_mpi.reporting.states import States, state_rows
from qmc_mpi.reporting.verdict import reference_name, verdict_lines
from qmc_mpi.storage.checkpoint import array_group
from qmc_mpi.storage.checkpoint_folder import EVALUATION_STAGES, TRAINING_STAGES
from qmc_mpi.storage.input_doubts import recorded_doubts
from qmc_mpi.storage.marks import Marks
from qmc_mpi.storage.results import best_result, standing_result
from qmc_mpi.storage.run_directory import RunDirectory, load_stored
from qmc_mpi.storage.run_log import wall_seconds
from qmc_mpi.storage.states import first_trained
from qmc_mpi.storage.tables import read_rows_so_far
from qmc_mpi.storage.trees import runs_in

Columns = dict[str, np.ndarray]
Potential = Identity | None  # a table's core and terms; None with all electrons
_FEWEST_STEPS = 2


class Yardstick(NamedTuple):
    """The best guess at an exact energy, in hartree."""

    name: str
    energy: float
    uncertainty: float


@dataclass(frozen=True)
class Run:
    name: str
    key: str  # its path, from the folder that was given
    condition: Condition
    settings: Settings
    molecule: Molecule
    training: Columns  # empty until there is a row
    evaluation: Columns
    state: str  # such as 'finished' or 'training, step 40 of 1000'
    train_steps: int  # behind the energy
    energy: float | None  # hartree
    error: float | None
    variance: float | None
    is_provisional: bool  # the energy is no finished evaluation's
    hf_energy: float | None
    warnings: tuple[str, ...]
    parameters: int | None = None  # it tells a script's networks apart
    observables: dict[str, Any] = field(default_factory=dict)
    dmc: dict[str, Any] | None = None  # result.json's
    walks: dict[str, Columns] = field(default_factory=dict)  # DMC's tables by time step, finished or not
    other_dmc: dict[str, dict[str, Any]] = field(default_factory=dict)  # by what tells them from `dmc`
    unfinished_dmc: Settings | None = None
    input_doubts: tuple[str, ...] = ()  # they are among the warnings too
    potential_marks: Marks | None = None  # they tell a script's potentials apart
    result_file: str | None = None  # from the run's directory, if the energy is not result.json's
    result: dict[str, Any] = field(default_factory=dict)  # all of that file
    wall_seconds: float | None = None  # of all its jobs together

    @property
    def network(self) -> str:
        sizes = self.settings.ansatz.model_dump()
        sizes["parameters"] = self.parameters if sizes["name"] in OWN_NETWORKS else None
        return f"{sizes.pop('name')} ({', '.join(f'{key} {x}' for key, x in sizes.items() if x)})"

    @property
    def states(self) -> States:
        return self.result.get("states", ())

    @property
    def reference(self) -> Reference | None:
        return known_reference(self.molecule) if self.settings.potential.is_coulombs else None

    @property
    def measurement(self) -> Hashable:
        """The same wherever this energy was read from, so that a sum knows which errors are one."""
        sha256 = self.result.get("parameters_sha256")
        return self.system, frozenset(self.nuclei), self.settings.run.seed, sha256, self.energy, self.error

    @property
    def yardstick(self) -> Yardstick | None:
        if known := self.reference:
            return Yardstick(
                *(("exact", known.energy, 0) if known.kind == "exact" else ("published", known.energy, 1e-3))
            )
        found = self.result.get("reference")
        return found and Yardstick(reference_name(found), found["energy"], found["uncertainty"])

    @property
    def progress(self) -> str:
        status, _, left = self.condition
        if status == "finished" or left is None:
            return self.state if status == "finished" else status
        return status if left.stage == "start" else f"{status}: {self.state if self.is_provisional else left}"

    @property
    def training_seconds(self) -> float | None:
        """Of the steps behind the energy, without compilation."""
        seconds = without_compilation(self.training.get("seconds", np.zeros(0)))
        return float(np.nansum(seconds[: self.train_steps])) if np.isfinite(seconds).any() else None

    @property
    def nuclei(self) -> Counter[tuple[str, Potential]]:
        """How many there are of each element with each pseudopotential. Energies compare only if these do."""
        tables = {x.symbol: x.identity for x in self.molecule.pseudopotentials}
        return Counter(
            (symbol, tables.get(symbol)) for symbol in self.molecule.symbols * self.molecule.copies
        )

    @property
    def system(self) -> str:
        if self.molecule.cell:
            return f"{self.molecule.formula} ({self.molecule.periodicity})"
        charge = self.molecule.charge
        name = self.molecule.formula + (f"({abs(charge)}{'-+'[charge > 0]})" if charge else "")
        return name if self.settings.potential.is_coulombs else f"{name} in a script's potential"


def read_runs(given: Sequence[str], on_damage: Callable[[str, str], object] | None = None) -> list[Run]:
    """A folder that is no run stands for the runs in it, such as a campaign's.

    `on_damage` gets the key of one among those that cannot be read, and the cause.
    """
    found: dict[str, tuple[Path, str]] = {}
    for text in given:
        if not (directories := runs_in(Path(text))):
            raise no_run_in(text)
        for path in (each.path for each in directories):
            found[os.path.realpath(path)] = path, key_of(path, Path(text) if len(given) == 1 else None)
    runs, mistakes = [], []
    for (path, key), name in zip(found.values(), _names([path for path, _ in found.values()]), strict=True):
        try:
            runs.append(read_run(path, name, key))
        except InputError as error:
            if on_damage is None or path in map(Path, given):
                raise
            on_damage(key, str(error))
            mistakes.append(error)
    if not runs:
        raise mistakes[0]
    return runs


def no_run_in(folder: str) -> InputError:
    return InputError(f"{folder} holds no run: it has no config.yaml of one. Give run's output directory.")


def key_of(path: Path, folder: Path | None) -> str:
    """Unlike a run's name, it does not depend on which other runs there are."""
    if folder is None:
        return _printable(os.path.normpath(path))
    return _printable(str(path.relative_to(folder)) if path != folder else Path(os.path.abspath(path)).name)


def _printable(text: str) -> str:
    return "".join(x if x.isprintable() else "\N{REPLACEMENT CHARACTER}" for x in text)


def _names(paths: list[Path]) -> list[str]:
    """The directories' own, with as many parents as tell them apart."""
    parts = [Path(os.path.abspath(path)).parts for path in paths]

    def name(own: tuple[str, ...]) -> str:
        depths = range(1, len(own) + 1)
        depth = next((n for n in depths if [other[-n:] for other in parts].count(own[-n:]) == 1), len(own))
        return _printable("/".join(own[-depth:]))

    return list(map(name, parts))


def read_run(path: Path, name: str, key: str) -> Run:
    directory = RunDirectory(path)
    condition, config = condition_of(directory), directory.settings_file
    calculation, doubts = load_stored(config), tuple(recorded_doubts(config))
    settings = calculation.settings
    source, result = standing_result(directory, furthest=True) or (directory.result, None)
    is_measured = result is not None and result["energy"] is not None
    training = read_rows_so_far(directory.table("train"))
    evaluated = RunDirectory(source.parent) if is_measured else directory.evaluating
    evaluation = read_rows_so_far(evaluated.table("evaluate"))
    done = int(training["step"][-1]) if training else 0
    facts: dict[str, Any] = {"name": name, "settings": settings, "molecule": calculation.molecule}
    facts |= {"training": training, "evaluation": evaluation, "input_doubts": doubts}
    facts |= {"key": key, "condition": condition, "result": result or {}}
    facts["wall_seconds"] = wall_seconds(directory)
    if result is None:
        facts |= {"hf_energy": None, "warnings": doubts, "train_steps": done} | _from_checkpoints(directory)
        state = f"training, step {done} of {settings.train.steps}" if done else "before training"
        state = f"evaluating, step {int(evaluation['step'][-1])}" if evaluation else state
    else:
        _check_result(source, result)
        facts |= {x: result.get(x) for x in ("hf_energy", "train_steps", "parameters", "potential_marks")}
        facts["result_file"] = None if source == directory.result else str(source.relative_to(path))
        facts |= _beyond_the_energy(directory, source, result, calculation.molecule)
        warnings = [*map(str, result.get("warnings", ())), *doubts, *own_warnings(facts["dmc"] or {})]
        warnings += [
            f"{label}: {text}" for label, x in facts["other_dmc"].items() for text in own_warnings(x)
        ]
        facts["warnings"], state = tuple(dict.fromkeys(warnings)), "trained, not evaluated"
    if result is not None and is_measured:
        measured = {
            "energy": result["energy"],
            "error": result["energy_error"],
            "variance": result["variance"],
        }
        return Run(**facts, **measured, state="finished", is_provisional=False)
    if settings.trains_one_network:
        # Its table's plain columns are the first geometry's, and its points have the energies.
        facts |= {"hf_energy": None}
        return Run(**facts, **_so_far({}, {}), state="trained" if result else state, is_provisional=True)
    return Run(**facts, **_so_far(training, evaluation), state=state, is_provisional=True)


def _check_result(source: Path, result: dict[str, Any]) -> None:
    needed = [
        "train_steps",
        *(("energy", "energy_error", "variance") if result["energy"] is not None else ()),
        *(("hf_energy",) if result.get("hf_energy") is not None else ()),
    ]
    for key in needed:
        if type(result.get(key)) not in (int, float) or not np.isfinite(result[key]):
            raise InputError(f"{source} has no number for {key}. Restore the original file.")


def _beyond_the_energy(
    directory: RunDirectory, source: Path, result: dict[str, Any], molecule: Molecule
) -> dict[str, Any]:
    observables, dmc = result.get("observables", {}), result.get("dmc")
    try:
        list(observable_rows(observables, molecule.symbols))
        verdict_lines(result)
        list(state_rows(result.get("states", ())))
        tables = (
            {f"{x['time_step']:g}": directory.path / x["table"] for x in dmc["time_steps"]} if dmc else {}
        )
        others = _other_dmc(directory, result)
        for each in filter(None, (dmc, *others.values())):
            dmc_lines(result | {"dmc": each})
            walk_settings(each)
    except (KeyError, TypeError, ValueError, AttributeError):
        raise InputError(
            f"{source} has damaged observables, states, verdict or dmc. Restore the original file."
        ) from None
    unfinished = None if directory.dmc.result.exists() else directory.dmc_settings()
    if unfinished:
        # The walk under way is the one that was written last.
        for path in sorted(directory.dmc.path.glob("*/dmc.csv"), key=os.path.getmtime)[-1:]:
            tables[f"{path.parent.name.rpartition('-')[0]}, unfinished"] = path
    walks = {name: rows for name, path in tables.items() if "energy" in (rows := read_rows_so_far(path))}
    return {
        "observables": observables,
        "dmc": dmc,
        "walks": walks,
        "other_dmc": others,
        "unfinished_dmc": unfinished,
    }


def _other_dmc(directory: RunDirectory, result: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Of the same parameters, and then of other training steps."""
    found = {f"other DMC {number}": each for number, each in enumerate(result.get("other_dmc", ()), 1)}
    for step in sorted({x["train_steps"] for x in directory.results().values() if "dmc" in x}):
        if step != result["train_steps"] and (best := best_result(directory, step, None)):
            for number, each in enumerate([best[1]["dmc"], *best[1].get("other_dmc", ())], 1):
                found[f"DMC {number} of training step {step}"] = each
    return found


def _so_far(training: Columns, evaluation: Columns) -> dict[str, Any]:
    """From the evaluation under way, or else from the last tenth of training."""
    for columns, share in ((evaluation, 1), (training, 10)):
        if {"energy", "variance"} <= columns.keys():
            recent = slice(-max(_FEWEST_STEPS, len(columns["energy"]) // share), None)
            energies, variances = columns["energy"][recent], columns["variance"][recent]
            if (is_finite := np.isfinite(energies + variances)).sum() >= _FEWEST_STEPS:
                found = reblock(energies[is_finite])
                variance = float(variances[is_finite].mean() + energies[is_finite].var())
                return {"energy": found.mean, "error": found.error, "variance": variance}
    return dict.fromkeys(("energy", "error", "variance"))


def _from_checkpoints(directory: RunDirectory) -> dict[str, Any]:
    found: dict[str, Any] = {}
    # A running job may delete a checkpoint meanwhile.
    with suppress(InputError, OSError):
        if saved := directory.saved.newest(TRAINING_STAGES + EVALUATION_STAGES, lambda _: None):
            found["parameters"] = sum(
                array.size for array in array_group(first_trained(saved).arrays, "parameters").values()
            )
            found["potential_marks"] = saved.notes.get("potential_marks")
            if "hartree_fock/energy" in saved.arrays and saved.settings.potential.is_coulombs:
                found["hf_energy"] = saved.arrays["hartree_fock/energy"].item()
            if "evaluation" in saved.notes:
                found["train_steps"] = saved.notes["evaluation"]["train_steps"]
    return found
