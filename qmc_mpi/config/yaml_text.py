"""YAML 1.2, in which 1e-3 is a number, NO is a name and a repeated key is an error."""

import io
import warnings
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from qmc_mpi.errors import InputError


def parse_yaml(text: str, source: str) -> Any:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return YAML(typ="safe", pure=True).load(text)
    except MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark and "\n" in text else ""
        problem = str(error.problem or error.context).split(" with value")[0]
        remedy = "Indent with spaces, not tabs." if "'\\t'" in problem else "Correct the YAML there."
        raise InputError(f"{source}{line}: {problem}. {remedy}") from None
    except (YAMLError, ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        raise InputError(f"{source} is not valid YAML: {error!r:.100}. Correct it.") from None


def format_yaml(data: Any) -> str:
    yaml = YAML()
    yaml.width = 2**30
    stream = io.StringIO()
    yaml.dump(data, stream)
    return stream.getvalue()
