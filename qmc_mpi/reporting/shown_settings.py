"""A run's settings as its page shows them."""

from collections.abc import Mapping
from typing import Any

from qmc_mpi.config.settings import Settings
from qmc_mpi.config.stored import ADDED


def walk_settings(dmc: Mapping[str, Any]) -> dict[str, Any]:
    """Those with which a DMC result was made. Time steps may differ in their lengths."""
    found: dict[str, Any] = {}
    for key in ("time_step", "steps", "equilibration"):
        values = [walk[key] for walk in dmc["time_steps"]]
        found[key] = values if key == "time_step" or len(set(values)) > 1 else values[0]
    found |= {key: dmc[key] for key in ("walkers", "seed", "precision")}
    return found | {"scales": dmc.get("scales", ADDED["dmc.scales"])}


def shown_settings(
    settings: Settings, finished: Mapping[str, Mapping[str, Any]], unfinished: Settings | None
) -> dict[str, dict[str, Any]]:
    """`finished` are DMC results. The run's own `dmc` section is left out: no walk need have used it."""
    sections = settings.model_dump(mode="json", exclude={"dmc"})
    sections["recipe"] = {"name": settings.recipe}
    sections |= {name: walk_settings(dmc) for name, dmc in finished.items()}
    if unfinished:
        own = {
            "walkers": unfinished.dmc_walkers,
            "seed": unfinished.run.seed,
            "precision": unfinished.run.precision,
        }
        sections["unfinished DMC" if finished else "dmc"] = unfinished.dmc.model_dump(mode="json") | own
    return {name: {key: x for key, x in keys.items() if x is not None} for name, keys in sections.items()}
