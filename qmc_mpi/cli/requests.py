"""From a subcommand's arguments to its launch settings, its calculation and its directory."""

import json
import os
import sys
from argparse import Namespace
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from qmc_mpi.config.carrying_on import formerly_inherited, is_of_earlier_release
from qmc_mpi.config.identity import ADJUSTABLE, DMC, DMC_CHOICES, EXECUTION, LAUNCH, changed_keys
from qmc_mpi.config.loading import Calculation, load, load_run_settings, parse_overrides
from qmc_mpi.config.own_parts import NO_PARTS, OwnParts
from qmc_mpi.config.resolution import SOURCES
from qmc_mpi.config.scanning import load_scan
from qmc_mpi.config.settings import RunSettings, Settings
from qmc_mpi.errors import InputError
from qmc_mpi.molecule.geometry import WARNING
from qmc_mpi.parallel.batch.script import OWN_PROGRAM
from qmc_mpi.storage.array_claims import ArrayClaims
from qmc_mpi.storage.input_doubts import recorded_doubts
from qmc_mpi.storage.run_directory import RunDirectory
from qmc_mpi.storage.scan_directory import stored_scan

# In the arguments of an independent task or of a job array's, this stands for the task's number.
TASK = "{task}"

Loader = Callable[[str, Sequence[str]], Calculation]


def launch_settings(arguments: Namespace) -> RunSettings | None:
    """None for the commands that compute nothing."""
    if arguments.command not in (*REQUESTS, "doctor", "bench"):
        return None
    source = _filled(arguments.subject, 0) if arguments.command in ("run", "scan", "bench") else None
    return load_run_settings(source, [_filled(word, 0) for word in arguments.overrides])


def own_parts(arguments: Namespace) -> OwnParts:
    return getattr(arguments, "own", NO_PARTS)


def program(arguments: Namespace) -> Sequence[str]:
    """What Python is to start: a job with a script's own parts needs that script."""
    if not own_parts(arguments):
        return OWN_PROGRAM
    module = sys.modules["__main__"]
    if (spec := getattr(module, "__spec__", None)) is not None:
        return ["-m", spec.name]
    if not os.path.isfile(path := getattr(module, "__file__", "")):
        raise InputError("a job needs its network or optimizer in a file. Save the script, and start that.")
    return [os.path.abspath(path)]


def load_input(arguments: Namespace, task: int | None = None, loader: Loader = load) -> Calculation:
    own = own_parts(arguments)
    given = [_filled(word, task) for word in arguments.overrides]
    calculation = loader(_filled(arguments.subject, task), [*own.overrides, *given])
    own.check_fits(calculation.settings)
    if not {f"molecule.{key}" for key in SOURCES} & _overridden(arguments, task):
        calculation = _with_recorded_doubts(calculation, Path(_filled(arguments.subject, task)))
    return _noting_repeats(calculation, given)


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


def run_request(arguments: Namespace, task: int | None = None) -> tuple[Calculation, RunDirectory]:
    calculation, directory = _new_request(arguments, task, load)
    # The loader may itself have filled in these two, for a replaced geometry or a stored run.
    if calculation.settings.scan.model_dump(exclude_defaults=True, exclude={"unit", "reach"}):
        note = f"{WARNING}The scan section is left out, since only 'qmc-mpi scan' reads it."
        calculation = replace(calculation, notes=(*calculation.notes, note))
    return calculation, directory


def scan_request(arguments: Namespace, task: int | None = None) -> tuple[Calculation, RunDirectory]:
    return _new_request(arguments, task, load_scan)


def _new_request(arguments: Namespace, task: int | None, loader: Loader) -> tuple[Calculation, RunDirectory]:
    directory = task_directory(run_path(arguments), task)
    calculation = _as_begun(arguments, task, loader, directory) or load_input(arguments, task, loader)
    if task is not None and not any(TASK in word for word in (arguments.subject, *arguments.overrides)):
        calculation = with_task_seed(calculation, task)
    return calculation, directory


def _as_begun(
    arguments: Namespace, task: int | None, loader: Loader, directory: RunDirectory
) -> Calculation | None:
    """The input as the earlier release that began the directory's run read it, if there is such a run."""
    # Whatever is wrong with the input or the directory is reported on the ordinary path.
    with suppress(InputError):
        stored = stored_scan(directory) or directory.stored_settings()
        given = [_filled(word, task) for word in arguments.overrides]
        if not (stored and is_of_earlier_release(stored)):
            return None
        if inherited := formerly_inherited(_filled(arguments.subject, task), given):
            former = Namespace(**vars(arguments) | {"overrides": [*inherited, *arguments.overrides]})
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


def run_path(arguments: Namespace) -> str:
    return arguments.output or str(
        Path("runs", Path(arguments.subject).stem + "-scan" * (arguments.command == "scan"))
    )


def resumed_command(arguments: Namespace, task: int | None = None) -> str:
    """What `resume` goes on with: run, scan or dmc."""
    directory = _stored_directory(arguments, task)
    if directory.holds_scan():
        return "scan"
    keys = _overridden(arguments, task)
    # Any other change is for the run itself.
    return "dmc" if keys <= DMC | EXECUTION and (keys & DMC or _is_dmc_unfinished(directory)) else "run"


def resume_request(arguments: Namespace, task: int | None = None) -> tuple[Calculation, RunDirectory]:
    command, directory = resumed_command(arguments, task), _stored_directory(arguments, task)
    if command == "dmc":
        return _dmc_request(arguments, task, goes_on=True)
    if command == "scan":
        scan = _with_overrides(directory.scan_config, arguments, task, [], load_scan)
        own_parts(arguments).check_fits(scan.settings)
        return scan, directory
    calculation, directory = _stored_request(arguments, task, [])
    own_parts(arguments).check_fits(calculation.settings)
    stored = directory.stored_settings() or calculation.settings
    remedy = (
        "A resumed run cannot change that. Start a new one; run.start_from=DIR gives it these parameters."
    )
    directory.check_same_run(stored, calculation.settings, ADJUSTABLE | {"evaluate.checkpoint"}, remedy)
    return calculation, directory


def evaluate_request(arguments: Namespace, task: int | None = None) -> tuple[Calculation, RunDirectory]:
    # A stored evaluate.walkers must not hide a walker count that is asked for now.
    asks_count = any(override.startswith("sampler.walkers=") for override in arguments.overrides)
    calculation, directory = _stored_request(arguments, task, ["evaluate.walkers=null"] * asks_count)
    own_parts(arguments).check_fits(calculation.settings, needs_optimizer=False)
    return calculation, directory


def dmc_request(arguments: Namespace, task: int | None = None) -> tuple[Calculation, RunDirectory]:
    """It goes on from the newest DMC's settings, unless it has time steps of its own."""
    return _dmc_request(arguments, task, goes_on="dmc.time_step" not in _overridden(arguments, task))


# The commands that work in a run directory.
REQUESTS = {
    "run": run_request,
    "resume": resume_request,
    "evaluate": evaluate_request,
    "dmc": dmc_request,
    "scan": scan_request,
}


def _dmc_request(
    arguments: Namespace, task: int | None, *, goes_on: bool
) -> tuple[Calculation, RunDirectory]:
    newest, implied = _stored_directory(arguments, task).dmc_settings(), []
    if goes_on and newest:
        earlier = newest.flat()
        implied = [f"{key}={json.dumps(earlier[key])}" for key in sorted((DMC | DMC_CHOICES) - LAUNCH)]
        # Another seed or population is another walk, which takes the fixed scales only if it was begun.
        if _overridden(arguments, task) & (DMC_CHOICES - EXECUTION | {"dmc.walkers"}):
            implied.append("dmc.scales=null")
    calculation, directory = _stored_request(arguments, task, implied)
    own_parts(arguments).check_fits(calculation.settings, needs_optimizer=False)
    return calculation, directory


def _is_dmc_unfinished(directory: RunDirectory) -> bool:
    has_vmc, has_dmc = map(os.path.exists, (directory.result, directory.dmc.result))
    return has_vmc and not has_dmc and directory.dmc_settings() is not None


def _overridden(arguments: Namespace, task: int | None) -> set[str]:
    changes = parse_overrides([_filled(word, task or 0) for word in arguments.overrides])
    return {f"{name}.{key}" for name, keys in changes.items() for key in keys}


def _stored_request(
    arguments: Namespace, task: int | None, implied: list[str]
) -> tuple[Calculation, RunDirectory]:
    directory = _stored_directory(arguments, task)
    if directory.holds_scan():
        raise InputError(f"{directory.path} holds a scan. Give the directory of one of its points.")
    if not os.path.isfile(directory.config):
        raise InputError(
            f"{directory.path} holds no run: it has no config.yaml, and so no checkpoint to go on from. "
            "Give run's output directory, or start the run with 'qmc-mpi run'."
        )
    return _with_overrides(directory.config, arguments, task, implied, load), directory


def _with_overrides(
    config: Path, arguments: Namespace, task: int | None, implied: list[str], loader: Loader
) -> Calculation:
    # How a run was launched says nothing of how this command is.
    defaults = Settings().flat()
    earlier = [f"{key}={json.dumps(defaults[key])}" for key in sorted(LAUNCH)]
    given = [_filled(word, task) for word in arguments.overrides]
    calculation = _with_recorded_doubts(loader(str(config), [*earlier, *implied, *given]), config)
    return _noting_repeats(calculation, given)


def _filled(word: str, task: int | None) -> str:
    return word if task is None else word.replace(TASK, str(task))


def _stored_directory(arguments: Namespace, task: int | None) -> RunDirectory:
    directory, in_array = task_directory(arguments.subject, task), getattr(arguments, "array_task", None)
    return RunDirectory(ArrayClaims(directory.path, in_array).find()) if in_array else directory


def task_directory(path: str, task: int | None) -> RunDirectory:
    if task is None or TASK in path:
        return RunDirectory(Path(_filled(path, task)))
    return RunDirectory(Path(path, f"task-{task}"))
