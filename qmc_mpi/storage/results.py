"""Which of a run's results stands for it. A poorer measurement never takes the place of a better one."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from qmc_mpi.storage.atomic import writing_to
from qmc_mpi.storage.marks import are_alike
from qmc_mpi.storage.run_directory import RunDirectory

Fields = dict[str, Any]  # of a result.json
_DMC_FIELDS = ("dmc", "other_dmc")
# With fewer steps, an error bar is unreliable however many walkers there are.
_ENOUGH_STEPS = 100


def results_of(directory: RunDirectory, step: int, sha256: str | None) -> dict[Path, Fields]:
    """Those that measured these parameters, or with no hash, any parameters of this step."""
    return {
        path: result
        for path, result in directory.results().items()
        if result["train_steps"] == step and (not sha256 or result["parameters_sha256"] == sha256)
    }


def best_result(directory: RunDirectory, step: int, sha256: str | None) -> tuple[Path, Fields] | None:
    """The most thorough evaluation of these parameters, or the newest such, with their DMC."""
    results = results_of(directory, step, sha256)

    def rank(path: Path) -> tuple[int, int, bool]:
        return *_thoroughness(results[path]), path == directory.result

    ranked = sorted(results, key=rank)[::-1]
    if not ranked:
        return None
    walked = [results[path] for path in ranked if "dmc" in results[path]]
    return ranked[0], results[ranked[0]] | dmc_fields(walked[0] if walked else {})


def standing_result(directory: RunDirectory, *, furthest: bool = False) -> tuple[Path, Fields] | None:
    """The best of result.json's parameters, or with `furthest`, of the last training step that has one.

    Without result.json, only the end of training counts, since training may have gone on.
    """
    anchor, results = directory.read_result(), directory.results().values()
    if anchor is None:
        stored = directory.stored_settings()
        first = max([stored.train.steps if stored else 0, *directory.saved.training_steps()])
    else:
        first = anchor["train_steps"] + 1
    if anchor is None or furthest:
        later = [found for found in results if found["train_steps"] >= first and found["energy"] is not None]
        anchor = max(reversed(later), key=lambda found: found["train_steps"], default=anchor)
    if anchor is None:
        return None
    return best_result(directory, anchor["train_steps"], anchor["parameters_sha256"])


def file_evaluation(directory: RunDirectory) -> Path | None:
    """Moves an evaluation that has ended in `under_way` to its place, and returns its result's path.

    If a kill cuts this short, the next call completes it.
    """
    ended = directory.under_way
    if (new := ended.read_result()) is None:
        return None
    directory.saved.forget_evaluation()
    old = directory.results().get(directory.result)
    if old is None or _takes_over(directory, new, old):
        directory.set_result_aside(even_unfinished=ended.table("evaluate").exists())
        directory.take_density(ended)
        with writing_to(directory.path):
            for path in filter(Path.exists, (ended.table("evaluate"), ended.result)):
                path.rename(directory.path / path.name)
        directory.close_under_way()
        return directory.result
    if _are_of_one_wavefunction(directory, new):
        if "density" not in old.get("observables", {}):
            directory.take_density(ended)
        directory.write_result(_enriched(old, new))
    folder = directory.close_under_way()
    return folder and folder / ended.result.name


def number_of_state(result: Mapping[str, Any], rank: int) -> int:
    """Its place in checkpoints and tables, from its place in the result, which is sorted by energy."""
    return result["states"][rank]["number"] if "states" in result else rank


def dmc_fields(result: Mapping[str, Any]) -> Fields:
    return {name: result[name] for name in _DMC_FIELDS if name in result}


def with_dmc(result: Fields, new: Fields) -> Fields:
    """`dmc` is the newest that is no poorer than the one before it, and `other_dmc` has all the rest."""
    leading, others = result.get("dmc"), [x for x in result.get("other_dmc", ()) if _walks(x) != _walks(new)]
    if leading is None or _walks(leading) == _walks(new):
        leading = new
    elif _is_no_poorer(new, leading):
        leading, others = new, [*others, leading]
    else:
        others.append(new)
    return result | {"dmc": leading} | ({"other_dmc": others} if others else {})


def _is_no_poorer(new: Fields, old: Fields) -> bool:
    # Fixed scales bias the energy at high nuclear charge, and earlier releases gave no warning of that.
    new_rank, old_rank = (
        (not any(x.startswith("dmc_") for x in dmc["warning_kinds"]), dmc.get("scales", "fixed") != "fixed")
        for dmc in (new, old)
    )
    if new_rank != old_rank:
        return new_rank > old_rank
    return _dmc_samples(new) >= _dmc_samples(old) and new["extrapolated"] >= old["extrapolated"]


def _walks(dmc: Fields) -> list[tuple[Any, ...]]:
    return sorted((walk["table"], walk["steps"], walk["equilibration"]) for walk in dmc["time_steps"])


def _dmc_samples(dmc: Fields) -> int:
    return dmc["walkers"] * sum(walk["steps"] for walk in dmc["time_steps"])


def _thoroughness(result: Fields) -> tuple[int, int]:
    steps, samples = (x if isinstance(x := result.get(key), int) else 0 for key in ("steps", "samples"))
    return min(steps, _ENOUGH_STEPS), samples


def _are_of_one_wavefunction(directory: RunDirectory, new: Fields) -> bool:
    return directory.result in results_of(directory, new["train_steps"], new["parameters_sha256"])


def _takes_over(directory: RunDirectory, new: Fields, old: Fields) -> bool:
    """Whoever measures another checkpoint expects that one in result.json, unless it was a mere trial."""
    if _are_of_one_wavefunction(directory, new) or "too_short" in new["warning_kinds"]:
        standing = results_of(directory, old["train_steps"], old["parameters_sha256"]).values()
        return _thoroughness(new) >= max(map(_thoroughness, standing))
    return True


def _enriched(old: Fields, new: Fields) -> Fields:
    """With what a shorter evaluation adds: the pooled energy, and observables that only it measured."""
    number, measured = new["evaluation"], {each["number"]: each for each in new.get("states", ())}

    def news(own: Fields, found: Fields) -> Fields:
        return {
            name: each | {"evaluation": number}
            for name, each in found["observables"].items()
            # A script may have changed what a name stands for.
            if name not in own or not are_alike(own[name].get("marks"), each.get("marks"))
        }

    # Within a degenerate level, the noise decides which state is the lowest.
    added = news(own := old.get("observables", {}), measured.get(number_of_state(old, 0), new))
    result: Fields = old | {"combined": new["combined"] or old.get("combined"), "observables": own | added}
    if measured and "states" in old:
        result["states"] = [
            x | {"observables": x["observables"] | news(x["observables"], measured[x["number"]])}
            for x in old["states"]
        ]
    for kind, text in zip(new["warning_kinds"], new["warnings"], strict=True) if added else ():
        if kind in (
            *new["combined"]["warning_kinds"],
            "masked_forces",
            "masked_observable",
            "density_outside",
        ):
            text = f"Of evaluation {number}, which gave {', '.join(added)}: {text}"
            result["warnings"] = [*result["warnings"], text]
            result["warning_kinds"] = [*result["warning_kinds"], f"observables_{kind}"]
    return result
