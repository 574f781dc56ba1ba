"""From a command to its launch settings, its calculation and its directory."""

import json
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from qmc_mpi.config.carrying_on import formerly_inherited, is_of_earlier_release
from qmc_mpi.config.identity import ADJUSTABLE, DMC, DMC_CHOICES, EXECUTION, LAUNCH, changed_keys
from qmc_mpi.config.loading import load, load_run_settings, parse_overrides
from qmc_mpi.config.own_parts import NO_PARTS, OwnParts
from qmc_mpi.config.relaxing import load_relaxation
from qmc_mpi.config.resolution import SOURCES, Calculation
from qmc_mpi.config.run_settings import RunSettings
from qmc_mpi.config.scanning import load_scan
from qmc_mpi.config.settings import Settings, by_dotted_key
from qmc_mpi.errors import InputError
from qmc_mpi.molecule.geometry import WARNING
from qmc_mpi.parallel.job_arrays import ArrayTask
from qmc_mpi.storage.array_claims import ArrayClaims
from qmc_mpi.storage.input_doubts import recorded_doubts
from qmc_mpi.storage.run_directory import SERIES_NAMES, RunDirectory, load_stored
from qmc_mpi.storage.scan_directory import stored_scan
from qmc_mpi.workflows.preflight import as_run_takes_it

# In the arguments of an independent task or of a job array's, this stands for the task's number.
TASK = "{task}"

Loader = Callable[[str, Sequence[str]], Calculation]
# Of the commands that begin from an input, and keep one directory.
LOADERS: dict[str, Loader] = {"run": load, "scan": load_scan, "relax": load_relaxation}


@dataclass(frozen=True)
class Command:
    """What a user asks for, on the command line or from a script."""

    name: str
    subject: str = ""  # an input, or a directory
    overrides: Sequence[str] = ()  # each KEY=VALUE
    output: str | None = None
    own: OwnParts = NO_PARTS
    array_task: ArrayTask | None = None
    on_step: Callable[..., object] | None = None


def launch_settings(command: Command) -> RunSettings | None:
    """None for the commands that compute nothing."""
    if command.name not in (*REQUESTS, "campaign", "doctor", "bench"):
        return None
    source = filled(command.subject, 0) if command.name in (*LOADERS, "campaign", "bench") else None
    return load_run_settings(source, [filled(word, 0) for word in command.overrides])


def load_input(command: Command, task: int | None = None, loader: Loader = load) -> Calculation:
    own = command.own
    given = [filled(word, task) for word in command.overrides]
    calculation = loader(filled(command.subject, task), [*own.overrides, *given])
    own.check_fits(calculation.settings)
    if not {f"molecule.{key}" for key in SOURCES} & overridden(command, task):
        calculation = _with_recorded_doubts(calculation, Path(filled(command.subject, task)))
    return _noting_repeats(calculation, given)


def as_a_new_run(command: Command, task: int | None = None) -> Calculation:
    """The input with the recipe that `run` would give it in an empty directory."""
    return as_run_takes_it(load_input(command, task), None)


def _with_recorded_doubts(calculation: Calculation, config: Path) -> Calculation:
    """Those about the original input, in place of any that its resolved geometry raises again."""
    if config.suffix != ".yaml" or not (doubts := recorded_doubts(config)):
        return calculation
    again = [note for note in calculation.molecule.notes if note.startswith(WARNING)]
    notes = (*(note for note in calculation.notes if note not in again), *(WARNING + text for text in doubts))
    return replace(calculation, notes=notes)


def _noting_repeats(calculation: Calculation, overrides: list[str]) -> Calculation:
    """Scripts append overrides to a common list, so a repeat is allowed."""
    pairs = [word.partition("=")[::2] for word in overrides]
    last = dict(pairs)
    repeated = dict.fromkeys(key for key, value in pairs if "." in key and value != last[key])
    notes = (f"{WARNING}{key} is given more than once. The last holds: {last[key][:60]}" for key in repeated)
    return replace(calculation, notes=(*calculation.notes, *notes))


def run_request(command: Command, task: int | None = None) -> tuple[Calculation, RunDirectory]:
    calculation, directory = _new_request(command, task, load)
    # The loader may itself have filled in these two, for a replaced geometry or a stored run.
    settings, notes = calculation.settings, []
    # A shared scan's settings are what its network is used with.
    is_of_its_network = settings.scan.shared and settings.run.start_from
    if settings.scan.model_dump(exclude_defaults=True, exclude={"unit", "reach"}) and not is_of_its_network:
        notes.append(f"{WARNING}The scan section is left out, since only 'qmc-mpi scan' reads it.")
    return replace(calculation, notes=(*calculation.notes, *notes)), directory


def series_request(command: Command, task: int | None = None) -> tuple[Calculation, RunDirectory]:
    return _new_request(command, task, LOADERS[command.name])


def _new_request(command: Command, task: int | None, loader: Loader) -> tuple[Calculation, RunDirectory]:
    directory = task_directory(run_path(command), task)
    calculation = _as_begun(command, task, loader, directory) or load_input(command, task, loader)
    if task is not None and not any(TASK in word for word in (command.subject, *command.overrides)):
        calculation = with_task_seed(calculation, task)
    return calculation, directory


def _as_begun(
    command: Command, task: int | None, loader: Loader, directory: RunDirectory
) -> Calculation | None:
    """The input as the earlier release that began the directory's run read it, if there is such a run."""
    # Whatever is wrong with the input or the directory is reported on the ordinary path.
    with suppress(InputError):
        stored = stored_scan(directory) or directory.stored_settings()
        given = [filled(word, task) for word in command.overrides]
        if not (stored and is_of_earlier_release(stored)):
            return None
        if inherited := formerly_inherited(filled(command.subject, task), given):
            former = replace(command, overrides=[*inherited, *command.overrides])
            found = load_input(former, task, loader)
            if not any(key.startswith("molecule.") for key in changed_keys(stored, found.settings)):
                return replace(found, notes=(*found.notes, f"The stored run keeps {', '.join(inherited)}."))
    return None


def with_task_seed(calculation: Calculation, task: int) -> Calculation:
    """The tasks would otherwise be copies of one another."""
    run = calculation.settings.run
    run = run.model_copy(update={"seed": (run.seed + task) % 2**31})
    return replace(
        calculation,
        settings=calculation.settings.model_copy(update={"run": run}),
        notes=(*calculation.notes, f"Task {task} takes the seed {run.seed}."),
    )


def run_path(command: Command) -> str:
    name = Path(command.subject).stem
    return command.output or str(
        Path("runs", f"{name}-{command.name}" if command.name in SERIES_NAMES else name)
    )


def resumed_command(command: Command, task: int | None = None) -> str:
    """What `resume` goes on with: run, scan, relax or dmc."""
    directory = stored_directory(command, task)
    if series := directory.series:
        return series
    keys = overridden(command, task)
    # Any other change is for the run itself.
    return "dmc" if keys <= DMC | EXECUTION and (keys & DMC or _is_dmc_unfinished(directory)) else "run"


def resume_request(command: Command, task: int | None = None) -> tuple[Calculation, RunDirectory]:
    work, directory = resumed_command(command, task), stored_directory(command, task)
    if work == "dmc":
        return _dmc_request(command, task, goes_on=True)
    if work in SERIES_NAMES:
        series = _with_overrides(directory.series_config(work), command, task, [], LOADERS[work])
        command.own.check_fits(series.settings)
        return series, directory
    calculation, directory = _stored_request(command, task, [])
    command.own.check_fits(calculation.settings)
    stored = directory.stored_settings() or calculation.settings
    remedy = (
        "A resumed run cannot change that. Start a new one; run.start_from=DIR gives it these parameters."
    )
    directory.check_same_run(stored, calculation.settings, ADJUSTABLE | {"evaluate.checkpoint"}, remedy)
    return calculation, directory


def evaluate_request(command: Command, task: int | None = None) -> tuple[Calculation, RunDirectory]:
    # A stored evaluate.walkers must not hide a walker count that is asked for now.
    asks_count = any(override.startswith("sampler.walkers=") for override in command.overrides)
    calculation, directory = _stored_request(command, task, ["evaluate.walkers=null"] if asks_count else [])
    command.own.check_fits(calculation.settings, needs_optimizer=False)
    return calculation, directory


def dmc_request(command: Command, task: int | None = None) -> tuple[Calculation, RunDirectory]:
    """It goes on from the newest DMC's settings, unless it has time steps of its own."""
    return _dmc_request(command, task, goes_on="dmc.time_step" not in overridden(command, task))


# The commands that work in a run directory.
REQUESTS = {
    "run": run_request,
    "resume": resume_request,
    "evaluate": evaluate_request,
    "dmc": dmc_request,
    "scan": series_request,
    "relax": series_request,
}


def _dmc_request(command: Command, task: int | None, *, goes_on: bool) -> tuple[Calculation, RunDirectory]:
    newest, implied = stored_directory(command, task).dmc_settings(), []
    if goes_on and newest:
        earlier = newest.flat()
        implied = [f"{key}={json.dumps(earlier[key])}" for key in sorted((DMC | DMC_CHOICES) - LAUNCH)]
        # Another seed or population is another walk, which takes the fixed scales only if it was begun.
        if overridden(command, task) & (DMC_CHOICES - EXECUTION | {"dmc.walkers"}):
            implied.append("dmc.scales=null")
    calculation, directory = _stored_request(command, task, implied)
    command.own.check_fits(calculation.settings, needs_optimizer=False)
    return calculation, directory


def _is_dmc_unfinished(directory: RunDirectory) -> bool:
    has_vmc, has_dmc = map(os.path.exists, (directory.result, directory.dmc.result))
    return has_vmc and not has_dmc and directory.dmc_settings() is not None


def overridden(command: Command, task: int | None) -> set[str]:
    return set(by_dotted_key(parse_overrides([filled(word, task or 0) for word in command.overrides])))


def _stored_request(
    command: Command, task: int | None, implied: list[str]
) -> tuple[Calculation, RunDirectory]:
    directory = stored_directory(command, task)
    if series := directory.series:
        parts = "points" if series == "scan" else "steps"
        raise InputError(
            f"{directory.path} holds a {SERIES_NAMES[series]}. Give the directory of one of its {parts}."
        )
    if not os.path.isfile(directory.config):
        raise InputError(
            f"{directory.path} holds no run: it has no config.yaml, and so no checkpoint to go on from. "
            "Give run's output directory, or start the run with 'qmc-mpi run'."
        )
    return _with_overrides(directory.config, command, task, implied, load), directory


def _with_overrides(
    config: Path, command: Command, task: int | None, implied: list[str], loader: Loader
) -> Calculation:
    # Alone first, so that damage to the file is not blamed on the command.
    load_stored(config, lambda path: loader(path, ()))
    # How a run was launched says nothing of how this command is.
    defaults = Settings().flat()
    earlier = [f"{key}={json.dumps(defaults[key])}" for key in sorted(LAUNCH)]
    given = [filled(word, task) for word in command.overrides]
    calculation = _with_recorded_doubts(loader(str(config), [*earlier, *implied, *given]), config)
    return _noting_repeats(calculation, given)


def filled(word: str, task: int | None) -> str:
    return word if task is None else word.replace(TASK, str(task))


def stored_directory(command: Command, task: int | None) -> RunDirectory:
    directory, in_array = task_directory(command.subject, task), command.array_task
    return RunDirectory(ArrayClaims(directory.path, in_array).find()) if in_array else directory


def task_directory(path: str, task: int | None) -> RunDirectory:
    if task is None or TASK in path:
        return RunDirectory(Path(filled(path, task)))
    return RunDirectory(Path(path, f"task-{task}"))
