"""YAML 1.2, in which 1e-3 is a number, NO is a name and a repeated key is an error."""

import io
import warnings
from typing import Any

from ruamel.yaml import YAML, events
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from qmc_mpi.errors import InputError

LONGEST_TEXT = 2**20  # characters
DEEPEST_NESTING = 32
MOST_VALUES = 30_000  # with aliases written out; 2000 atoms as lists are 10,000


def parse_yaml(text: str, source: str) -> Any:
    source = source if len(source) < 200 else source[:60] + "..."
    if len(text) > LONGEST_TEXT:
        raise InputError(
            f"{source} is over {LONGEST_TEXT >> 20} MB, the limit for YAML. Give a settings file."
        )
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            _check_size(text, source)
            return YAML(typ="safe", pure=True).load(text)
    except MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark and "\n" in text else ""
        problem = " ".join(str(error.problem or error.context).split(" with value")[0].split())[:200]
        remedy = "Indent with spaces, not tabs." if "'\\t'" in problem else "Correct the YAML there."
        raise InputError(f"{source}{line}: {problem}. {remedy}") from None
    # The library lets these through, from odd tags, dates and directives.
    except (
        YAMLError,
        ValueError,
        TypeError,
        LookupError,
        AttributeError,
        ArithmeticError,
        AssertionError,
    ) as error:
        raise InputError(f"{source} is not valid YAML: {error!r:.100}. Correct it.") from None


def _check_size(text: str, source: str) -> None:
    """Before anything is built: a few lines of aliases can stand for billions of values."""
    count, sizes = 0.0, dict[str, float]()
    opened: list[tuple[str, float]] = []  # each collection's anchor, and the count at its start
    for event in YAML(typ="safe", pure=True).parse(text):
        if isinstance(event, events.AliasEvent):
            count += sizes.get(event.anchor, 1)
        elif isinstance(event, events.CollectionEndEvent):
            anchor, before = opened.pop()
            sizes[anchor] = count - before
        elif isinstance(event, events.NodeEvent):
            # Until a collection ends, an alias of it would hold itself.
            sizes[event.anchor] = 1 if isinstance(event, events.ScalarEvent) else float("inf")
            if isinstance(event, events.CollectionStartEvent):
                opened.append((event.anchor, count))
            count += 1
        if count > MOST_VALUES or len(opened) > DEEPEST_NESTING:
            limit = f"{MOST_VALUES:,} values, aliases included" if count > MOST_VALUES else None
            raise InputError(
                f"{source}, line {event.start_mark.line + 1}: the YAML is past the limit of "
                f"{limit or f'{DEEPEST_NESTING} levels'}. Give a plain settings file."
            )


def format_yaml(data: Any) -> str:
    yaml = YAML()
    yaml.width = 2**30
    stream = io.StringIO()
    yaml.dump(data, stream)
    return stream.getvalue()
