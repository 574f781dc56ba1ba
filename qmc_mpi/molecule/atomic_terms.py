"""The multiplicity of the ground level of a free atom or ion."""

from qmc_mpi.molecule.elements import ATOMIC_NUMBERS

_LETTERS = "spdf"
_NEUTRAL_ORDER = "1s 2s 2p 3s 3p 4s 3d 4p 5s 4d 5p 6s 4f 5d 6p 7s 5f 6d 7p"
# From a charge of 2 on, a d or f shell lies below the next s shell.
_ION_ORDER = "1s 2s 2p 3s 3p 3d 4s 4p 4d 5s 5p 4f 5d 6s 6p"
# By charge, where Hund's rule in those orders misses the level that NIST's Atomic Spectra Database lists.
# The anions have an outer p electron, as photodetachment shows.
_EXCEPTIONS = {
    -1: {"Sc": 1, "Y": 1, "Lu": 1},
    0: {"Cr": 7, "Nb": 6, "Mo": 7, "Ru": 5, "Rh": 4, "Pd": 1, "Ce": 1, "Gd": 9},
    1: {"Co": 3, "Ni": 2, "Y": 1, "Ru": 4, "Rh": 3, "Pd": 2, "Gd": 10, "Lu": 1, "Hf": 2}
    | {"Cu": 1, "Ag": 1, "Pt": 2, "Au": 1},
    2: {"Gd": 9},
}
# In ions with these numbers of electrons, 4f sinks through 5p and 5s as the charge grows.
_CROSSING_SHELLS = range(47, 68)


def atomic_multiplicity(symbol: str, charge: int) -> int:
    if exception := _EXCEPTIONS.get(charge, {}).get(symbol):
        return exception
    remaining = ATOMIC_NUMBERS[symbol] - (charge if charge != 1 else 0)
    occupation = {}
    for shell in (_ION_ORDER if charge > 1 else _NEUTRAL_ORDER).split():
        occupation[shell] = min(remaining, _capacity(shell))
        remaining -= occupation[shell]
    if charge == 1:
        # It loses its outermost electron, which need not be the last one filled.
        filled = (shell for shell, count in occupation.items() if count)
        occupation[max(filled, key=lambda shell: (shell[0], _capacity(shell)))] -= 1
    return (
        1 + remaining % 2 + sum(min(count, _capacity(shell) - count) for shell, count in occupation.items())
    )


def is_measured(symbol: str, charge: int) -> bool:
    """Whether `atomic_multiplicity` is the spectrum's, and not Hund's rule alone."""
    electrons = ATOMIC_NUMBERS[symbol] - charge
    if charge < 0:
        return electrons <= 18 or (charge == -1 and not 57 <= ATOMIC_NUMBERS[symbol] <= 70)
    return charge <= 4 or electrons not in _CROSSING_SHELLS


def _capacity(shell: str) -> int:
    return 4 * _LETTERS.index(shell[1]) + 2
