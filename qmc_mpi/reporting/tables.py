"""A table of text, and how its figures are written."""

from typing import NamedTuple

KCAL_PER_MOL = 627.5094740631  # of one hartree; CODATA 2018


class Table(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]

    def filled(self) -> list[tuple[str, ...]]:
        """The header and the rows, without the columns that are empty."""
        columns = [column for column in zip(self.header, *self.rows, strict=True) if any(column[1:])]
        return list(zip(*columns, strict=True))


def with_error(value: float | None, error: float | None, decimals: int = 6) -> str:
    return "" if value is None else f"{value:.{decimals}f} +/- {error:.{decimals}f}"
