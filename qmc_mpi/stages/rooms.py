"""The sizes of a stage's neighbour lists: a first guess, and more after a step that overflowed."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from scipy.spatial.distance import cdist

from qmc_mpi.ansatz.moves import Rooms

_SURVEYED_WALKERS = 256
# A move touches two overlapping neighbourhoods.
_WIDENING = 1.2
# Every growth compiles the step again, and every spare slot slows it by a few per cent.
_FIRST_SPARE, _LATER_SPARE = 2, 1


def first_rooms(positions: np.ndarray, reach: float) -> Rooms:
    """From the walkers (..., N, 3)."""
    positions = positions.reshape(-1, *positions.shape[-2:])
    most = max((cdist(each, each) < reach).sum(1).max() for each in positions[:_SURVEYED_WALKERS])
    pairs, moves = (min(math.ceil(x * most) + _FIRST_SPARE, positions.shape[1]) for x in (1, _WIDENING))
    return Rooms(pairs, moves, moves)


def grown(rooms: Rooms, crowding: Mapping[str, int], n_electrons: int) -> Rooms:
    """The same, if no list has overflowed."""
    short = {name: most for name, most in crowding.items() if most > getattr(rooms, name)}
    return replace(rooms, **{name: min(most + _LATER_SPARE, n_electrons) for name, most in short.items()})
