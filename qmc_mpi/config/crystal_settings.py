"""The sections that describe a periodic system."""

import re
from contextlib import suppress
from fractions import Fraction
from typing import Annotated, Any

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field, field_validator

from qmc_mpi.config.fields import Count, Integer, Number, Positive, PositiveCount, Section
from qmc_mpi.molecule.cell import IDENTITY, Matrix
from qmc_mpi.molecule.molecule import MOST_ELECTRONS

_MOST_TWISTS = 1000


def _words(value: Any) -> list[Any]:
    """A number, text such as '4 0 0; 0 4 0; 0 0 4', or lists of those, as one list."""
    if isinstance(value, list | tuple):
        return [word for each in value for word in _words(each)]
    return re.findall(r"[^\s,;]+", value) if isinstance(value, str) else [value]


def _three(value: Any) -> list[Any]:
    """One number stands for all three."""
    if len(words := _words(value)) not in (1, 3):
        raise ValueError("it must be three numbers, or one for all three")
    return words * (3 // len(words))


def _matrix(value: Any) -> list[list[Any]]:
    if len(words := _words(value)) == 9:
        return [words[:3], words[3:6], words[6:]]
    if len(words) not in (1, 3):
        raise ValueError("it must be three rows of three numbers, or the three or one on their diagonal")
    return [[each if row == column else 0 for column in range(3)] for row, each in enumerate(_three(words))]


def _fraction(value: Any) -> Any:
    with suppress(ValueError, ZeroDivisionError, OverflowError):
        return float(Fraction(value)) if isinstance(value, str) and "/" in value else value
    return value


def _near_halves(value: float) -> float:
    """What is printed as a real twist is one."""
    half = round(2 * value) / 2
    return half if abs(value - half) < 1e-5 else value


_Length = Annotated[Number, Field(ge=-1e4, le=1e4)]
_Multiple = Annotated[Integer, Field(ge=-1000, le=1000)]
_Fraction = Annotated[Number, Field(ge=-1, le=1), BeforeValidator(_fraction), AfterValidator(_near_halves)]


class CrystalSettings(Section):
    """As given. Loading resolves the lattice to bohr."""

    lattice: Annotated[tuple[tuple[_Length, ...], ...], BeforeValidator(_matrix)] | None = None
    supercell: Annotated[tuple[tuple[_Multiple, ...], ...], BeforeValidator(_matrix)] = IDENTITY
    twist: Annotated[tuple[_Fraction, ...], BeforeValidator(_three)] = (0.0, 0.0, 0.0)
    twists: Annotated[tuple[PositiveCount, ...], BeforeValidator(_three)] | None = None

    @field_validator("supercell")
    @classmethod
    def _has_a_volume(cls, rows: Matrix) -> Matrix:
        if not round(np.linalg.det(rows)):
            raise ValueError("its three rows must not lie in one plane")
        return rows

    @field_validator("twists")
    @classmethod
    def _within_reason(cls, counts: tuple[int, ...] | None) -> tuple[int, ...] | None:
        if counts and np.prod(counts, dtype=float) > _MOST_TWISTS:
            raise ValueError(f"a grid has at most {_MOST_TWISTS} twists")
        return counts


class ElectronGasSettings(Section):
    rs: Annotated[Positive, Field(ge=0.01, le=200)] | None = None  # bohr
    n_up: Annotated[PositiveCount, Field(le=MOST_ELECTRONS // 2)] | None = None
    n_down: Count | None = None
