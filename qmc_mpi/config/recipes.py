"""Named sets of defaults, which lie beneath the user's own settings."""

from dataclasses import dataclass, field
from typing import Any

from qmc_mpi.config.choices import chosen_name, idle_keys

Defaults = dict[str, dict[str, Any]]  # by section


@dataclass(frozen=True)
class Recipe:
    network: str  # unless the user names one
    common: Defaults = field(default_factory=dict)
    by_network: dict[str, Defaults] = field(default_factory=dict)


# What a network needs under any recipe.
_OF_NETWORKS: dict[str, Defaults] = {
    # It has no dense layers, no orbitals and no forward Laplacian.
    "function": {"optimizer": {"name": "spring"}, "pretrain": {"steps": 0}, "run": {"laplacian": "loop"}},
    "anchored": {
        "potential": {"quadrature": "thin"},
        "sampler": {"name": "scaled"},
        "pretrain": {"steps": 0},
        "optimizer": {"learning_rate": 0.02, "anneal_steps": 400, "damping": 5e-4, "curvature_decay": 0.98},
        "train": {"average_steps": 1000},
    },
}
_CASSCF_DETERMINANTS = 8
# A diffuse orbital's values are so small that a short pretraining's misfit buries them.
_PRETRAINING_OF_STATES = 5000
_SMALL_ATTENTION: Defaults = {"ansatz": {"layers": 2, "width": 64, "determinants": 4}}
RECIPES = {
    "quick": Recipe(
        "anchored",
        {
            "sampler": {"walkers": 256},
            "pretrain": {"steps": 200},
            "train": {"steps": 3000},
            "evaluate": {"steps": 1000},
        },
        {
            "ferminet": {"ansatz": {"layers": 3, "width": 64, "pair_width": 16, "determinants": 4}},
            "psiformer": _SMALL_ATTENTION,
            "lapnet": _SMALL_ATTENTION,
        },
    ),
    "standard": Recipe(
        "anchored",
        {"sampler": {"walkers": 2048}, "train": {"steps": 20_000}},
        {
            "anchored": {
                "ansatz": {"layers": 2, "width": 128, "pair_width": 32, "determinants": 4},
                "optimizer": {"anneal_steps": 5000},
            }
        },
    ),
    "production": Recipe("ferminet"),
    "ferminet-2020": Recipe(
        "ferminet",
        {
            "sampler": {"jumps": 0, "exchanges": 0},
            "pretrain": {"method": "uhf", "basis": "sto-3g"},
            "optimizer": {"input_period": 1},
        },
        {"ferminet": {"ansatz": {"blocks": True, "anisotropic": True, "cusp": False}}},
    ),
    "psiformer-2023": Recipe(
        "psiformer",
        {
            "sampler": {"moves": 30, "jumps": 0, "exchanges": 0},
            "pretrain": {"steps": 20_000, "method": "uhf", "basis": "sto-6g", "optimizer": "lamb"},
            "optimizer": {"decay_steps": 100_000, "input_period": 1},
        },
        {"psiformer": {"ansatz": {"cusp": False}}},
    ),
}


def network_of(given: dict[str, Any]) -> str:
    """The one that a job will take, from settings that are not validated yet."""
    sections = _sections(given)
    if _is_casscf(sections) or (_has_anchoreds_keys(sections) and "recipe" not in given):
        usual = "anchored"
    elif "recipe" in given:
        usual = _recipe_of(given).network
    else:
        # Where neither a recipe nor a network is named, sizes and pretraining are FermiNet's.
        sizes = sections.get("ansatz", {}).keys() - {"geometries", "terms"}
        usual = "ferminet" if sizes or "steps" in sections.get("pretrain", {}) else "anchored"
    if usual == "anchored" and _rules_out_anchored(sections):
        usual = "ferminet"
    return chosen_name("ansatz", {"name": usual} | sections.get("ansatz", {}))


def defaults_beneath(given: dict[str, Any]) -> Defaults:
    """For settings that are not validated yet. A mistake in them is left for the validation to report."""
    recipe, sections = _recipe_of(given), _sections(given)
    network = network_of(given if _has_anchoreds_keys(sections) else {"recipe": "production"} | given)
    found: Defaults = {"ansatz": {"name": network}}
    for layer in (recipe.common, _OF_NETWORKS.get(network, {}), recipe.by_network.get(network, {})):
        for name, keys in layer.items():
            found[name] = found.get(name, {}) | keys
    if _is_casscf(sections) and network == "anchored":
        found["ansatz"]["determinants"] = _CASSCF_DETERMINANTS
    if has_several_states(sections):
        # A minimal basis holds no excited state.
        (start := found.setdefault("pretrain", {})).pop("basis", None)
        if start.get("steps") != 0:
            start["steps"] = max(start.get("steps", 0), _PRETRAINING_OF_STATES)
    optimizer = chosen_name("optimizer", sections.get("optimizer", {}))
    if optimizer != "kfac":
        # The other values are KFAC's. Only a step under a norm constraint needs annealing.
        kept = {"name", *["anneal_steps"] * (optimizer in ("spring", "minsr"))}
        found["optimizer"] = {key: x for key, x in found.get("optimizer", {}).items() if key in kept}
    return found


def has_several_states(sections: Defaults) -> bool:
    states = sections.get("states", {})
    return bool(states.get("below")) or states.get("count") not in (None, 1)


def _recipe_of(given: dict[str, Any]) -> Recipe:
    return RECIPES.get(str(given.get("recipe")).strip().lower(), RECIPES["production"])


def _sections(given: dict[str, Any]) -> Defaults:
    return {name: keys for name, keys in given.items() if isinstance(keys, dict)}


def _has_anchoreds_keys(sections: Defaults) -> bool:
    """A null range is a choice too, but not in a stored run, which names its network."""
    ansatz = sections.get("ansatz", {})
    return (
        any(ansatz.get(key) is not None for key in ("virtuals", "diffuse", "mirrored"))
        or ("range" in ansatz and "name" not in ansatz)
        or bool(ansatz.get("range"))
    )


def _is_casscf(sections: Defaults) -> bool:
    return str(sections.get("pretrain", {}).get("method")).lower() == "casscf"


def _rules_out_anchored(sections: Defaults) -> bool:
    ansatz = sections.get("ansatz", {})
    return (
        any(ansatz.get(key) is not None for key in idle_keys("ansatz", "anchored"))
        or bool(sections.get("pretrain", {}).get("steps"))
        or str(sections.get("potential", {}).get("name")).lower() == "custom"
    )
