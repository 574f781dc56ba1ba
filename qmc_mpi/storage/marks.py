"""The numbers by which stored files recognise a script's potential and observables."""

from collections.abc import Sequence

import numpy as np

Marks = Sequence[float]


def are_alike(one: Marks | None, other: Marks | None) -> bool:
    """Up to the rounding of another machine. None stands for no function."""
    if one is None or other is None:
        return one is other
    return len(one) == len(other) and np.allclose(one, other, rtol=1e-9, atol=1e-10)
