"""Named atoms and molecules, at the geometries that published benchmarks use."""

from typing import NamedTuple

from qmc_mpi.errors import InputError, did_you_mean
from qmc_mpi.molecule.elements import SYMBOLS


class Preset(NamedTuple):
    atoms: str  # bohr
    charge: int = 0


PRESETS = {symbol: Preset(f"{symbol} 0 0 0") for symbol in SYMBOLS[:18]} | {
    "H-": Preset("H 0 0 0", -1),
    "He+": Preset("He 0 0 0", 1),
    "Li+": Preset("Li 0 0 0", 1),
    "H2+": Preset("H 0 0 0; H 0 0 2.0", 1),
    "H2": Preset("H 0 0 0; H 0 0 1.4"),
    "H3+": Preset("H 0 0 0; H 1.65 0 0; H 0.825 1.428941916 0", 1),
    "HeH+": Preset("He 0 0 0; H 0 0 1.4632", 1),
    "LiH": Preset("Li 0 0 0; H 0 0 3.015"),
    "Li2": Preset("Li 0 0 0; Li 0 0 5.051"),
    "N2": Preset("N 0 0 0; N 0 0 2.068"),
    "CO": Preset("C 0 0 0; O 0 0 2.173"),
    "NO": Preset("N 0 0 0; O 0 0 2.175"),
    "H2O": Preset("O 0 0.22167 0; H 1.43053 -0.88647 0; H -1.43053 -0.88647 0"),
    "NH3": Preset(
        "N 0 0 0.22013; H 0 1.77583 -0.51364; H 1.53791 -0.88791 -0.51364; H -1.53791 -0.88791 -0.51364"
    ),
    "CH4": Preset(
        "C 0 0 0; H 1.18886 1.18886 1.18886; H -1.18886 -1.18886 1.18886; "
        "H 1.18886 -1.18886 -1.18886; H -1.18886 1.18886 -1.18886"
    ),
    "H10": Preset("; ".join(f"H 0 0 {1.8 * index:.1f}" for index in range(10))),
}
_BY_LOWER_CASE = {name.lower(): preset for name, preset in PRESETS.items()}


def is_preset(name: str) -> bool:
    return name.strip().lower() in _BY_LOWER_CASE


def find_preset(name: str) -> Preset:
    if name.strip() == "Co":
        raise InputError("'Co' is cobalt, which has no preset. For carbon monoxide write CO.")
    if not is_preset(name):
        raise InputError(
            f"there is no preset {name!r}.{did_you_mean(name, PRESETS)} "
            f"The presets are H to Ar, {', '.join(list(PRESETS)[18:])}."
        )
    return _BY_LOWER_CASE[name.strip().lower()]
