"""Kinds of value that settings share."""

import os
import re
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from qmc_mpi.errors import InputError
from qmc_mpi.molecule.atom_lines import number
from qmc_mpi.molecule.elements import element_symbol
from qmc_mpi.molecule.nwchem import without_zero_terms

MOST_POINTS = 1000  # of a scan
_SECONDS = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


def _as_typed(value: Any) -> Any:
    """YAML leaves a Fortran exponent, or a minus sign from a PDF, as text."""
    if isinstance(value, bool):
        raise ValueError("it must be a number")
    found = number(value.strip()) if isinstance(value, str) else None
    return value if found is None else found


def _frame(value: Any) -> Any:
    return {"first": 0, "last": -1}.get(value.lower(), value) if isinstance(value, str) else value


def _lower_case(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def duration_seconds(text: str) -> float:
    """Reads '90s', '10m', '1.5h', '2d' or '[D-]HH:MM:SS'."""
    text = text.strip().lower()
    seconds = 0.0
    if match := re.fullmatch(r"(\d+(?:\.\d+)?) ?(s|min|m|h|d)", text):
        seconds = float(match[1]) * _SECONDS[match[2]]
    elif match := re.fullmatch(r"(?:(\d{1,9})-)?(\d{1,9}):([0-5]\d):([0-5]\d)", text):
        seconds = 86400 * int(match[1] or 0) + 3600 * int(match[2]) + 60 * int(match[3]) + int(match[4])
    if not 0 < seconds <= 366 * 86400:
        raise ValueError("it must be a duration such as 30s, 10m, 2h or 12:00:00, of a year at most")
    return seconds


def _duration(value: Any) -> Any:
    duration_seconds(str(value))
    return value


def _address(value: Any) -> Any:
    match = re.fullmatch(r"(?:[\w.-]+|\[[\w:]+\]):(\d{1,5})", str(value), re.ASCII)
    if not match or not 0 < int(match[1]) < 2**16:
        raise ValueError("it must be HOST:PORT, as in node01:29500")
    return value


def _steps_or_duration(value: Any) -> Any:
    if isinstance(value, str):
        return _duration(value)
    if isinstance(value, bool) or not isinstance(value, int | float) or not value >= 1 or value % 1:
        raise ValueError("it must be a step count or a duration such as 10m")
    return int(value)


def _path(value: Any) -> Any:
    # YAML reads a directory called 2 as a number.
    text = str(value) if type(value) is int else value
    if not isinstance(text, str) or not text or "\0" in text:
        raise ValueError("it must be a path; put quotes around one that looks like another kind of value")
    return text


def _step_or_path(value: Any) -> Any:
    if type(value) in (int, float) and value >= 0 and value % 1 == 0:
        return int(value)
    if not isinstance(value, str):
        raise ValueError("it must be a training step or a checkpoint's path")
    return _path(value)


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [] if value is None else [value]


def is_path(source: str) -> bool:
    """Rather than the name of a basis or a pseudopotential."""
    return os.sep in source or "." in source or os.path.isfile(source)


def _name_or_file(value: Any) -> str:
    if not isinstance(value, str) or not value.strip() or "\0" in value:
        raise ValueError("it must be a name or a file, or a mapping from elements to those")
    return value if is_path(value) else value.strip().lower()


def _by_element(value: Any) -> Any:
    if not isinstance(value, dict):
        return _name_or_file(value)
    try:
        symbols = [element_symbol(str(key)) for key in value]
    except InputError as error:
        raise ValueError(str(error).rstrip(".")) from None
    if len(set(symbols)) < len(symbols):
        raise ValueError("it names an element twice")
    pairs = zip(symbols, value.values(), strict=True)
    return {symbol: _name_or_file(each) for symbol, each in pairs if each is not None}


def _distinct(values: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(dict.fromkeys(values))


Distinct = AfterValidator(_distinct)
OneOrSeveral = BeforeValidator(_listed)
AnyCase = BeforeValidator(_lower_case)
# Counts index int32 arrays and random streams.
Integer = Annotated[int, BeforeValidator(_as_typed), Field(gt=-(2**31), lt=2**31)]
FrameNumber = Annotated[Integer, BeforeValidator(_frame)]
Count = Annotated[Integer, Field(ge=0)]
PositiveCount = Annotated[Integer, Field(ge=1)]
Number = Annotated[float, BeforeValidator(_as_typed), Field(allow_inf_nan=False)]
Positive = Annotated[float, BeforeValidator(_as_typed), Field(gt=0, allow_inf_nan=False)]
StepsOrDuration = Annotated[int | str, BeforeValidator(_steps_or_duration)]
Duration = Annotated[str, BeforeValidator(_duration)]
PathText = Annotated[str, BeforeValidator(_path)]
StepOrPath = Annotated[int | str, BeforeValidator(_step_or_path)]
Address = Annotated[str, BeforeValidator(_address)]
TableSource = Annotated[str | dict[str, str], BeforeValidator(_by_element)]
TableText = Annotated[str, AfterValidator(without_zero_terms)]
