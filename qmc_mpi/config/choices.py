"""Which settings each network and optimizer takes, and the defaults that depend on the choice."""

from typing import Any

_SIZE = ("layers", "width", "determinants")
_FACTORS = ("jastrow", "cusp")
# The last two come from a script: a network of the public layers, and a plain JAX function.
NETWORK_KEYS = {
    "ferminet": (*_SIZE, "pair_width", *_FACTORS, "blocks", "anisotropic"),
    "psiformer": (*_SIZE, "heads", *_FACTORS),
    "lapnet": (*_SIZE, "heads", *_FACTORS),
    "anchored": (*_SIZE, "pair_width", "virtuals", "range", "diffuse", "mirrored"),
    "custom": _FACTORS,
    "function": (),
}
_NATURAL = ("decay_steps", "damping", "norm_constraint")
OPTIMIZER_KEYS = {
    "kfac": (*_NATURAL, "layer_constraint", "curvature_decay", "inverse_period", "input_period"),
    "spring": (*_NATURAL, "momentum"),
    "minsr": _NATURAL,
    "adam": ("decay_steps",),
    "lamb": ("decay_steps",),
    "optax": (),
}
DEFAULT_LEARNING_RATES = {
    "kfac": 0.05,
    "spring": 0.1,
    "minsr": 0.1,
    "adam": 1e-3,
    "lamb": 3e-3,
    "optax": 1.0,
}
_KEYS = {"ansatz": NETWORK_KEYS, "optimizer": OPTIMIZER_KEYS}


def chosen_name(section: str, given: dict[str, Any]) -> str:
    """From a section that is not validated yet."""
    return str(given.get("name", next(iter(_KEYS[section])))).strip().lower()


def idle_keys(section: str, name: str) -> list[str]:
    """Those that other choices take, and this one does not."""
    table = _KEYS[section]
    everyones = dict.fromkeys(key for keys in table.values() for key in keys)
    return [key for key in everyones if key not in table.get(name, everyones)]


def tolerated_keys(section: str, name: str) -> dict[str, Any]:
    """Idle keys that pass with these values, which stored runs of Adam and LAMB spell out."""
    if section == "optimizer" and name in ("adam", "lamb"):
        return {"damping": 1e-3, "norm_constraint": 1e-3, "curvature_decay": 0.95, "inverse_period": 1}
    return {}


def own_defaults(section: str, name: str) -> dict[str, Any]:
    if section == "ansatz" and name == "anchored":
        return {"layers": 1, "width": 32, "pair_width": 32, "determinants": 1}
    if section == "ansatz":
        # A script's network may not take its distances from the layers, which the cusp needs.
        return {"jastrow": name in ("psiformer", "lapnet"), "cusp": name not in ("custom", "function")}
    rate = {"learning_rate": DEFAULT_LEARNING_RATES.get(name, DEFAULT_LEARNING_RATES["kfac"])}
    if name not in ("kfac", "spring", "minsr"):
        return rate
    # Their cap is on the Euclidean length. At KFAC's value, they spend hundreds of steps leaving the start.
    return rate | {"norm_constraint": 1e-3 if name == "kfac" else 1e-2}


def does_not_apply(section: str, key: str, name: str) -> ValueError:
    *others, last = (choice for choice, keys in _KEYS[section].items() if key in keys)
    takers = f"{', '.join(others)} and {last}" if others else last
    return ValueError(f"{section}.{key} applies to {takers}, not to {name}; leave it out")
