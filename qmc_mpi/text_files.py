"""Reads the text files that users hand in."""

import math
import re
from pathlib import Path

from charset_normalizer import from_bytes

from qmc_mpi.errors import InputError

LARGEST_FILE = 16 * 2**20  # bytes
_ENCODINGS = ["utf_8", "utf_16", "latin_1"]
# What pasting from a PDF or joining files leaves behind.
_ODD_SPACE, _INVISIBLE = re.compile("[\u00a0\u2000-\u200a\u202f]"), re.compile("[\u200b\ufeff]")


def read_text(path: Path) -> str:
    """The file's text, whatever its encoding and line endings."""
    try:
        with path.open("rb") as file:
            data = file.read(LARGEST_FILE + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}. Check the path.") from None
    if len(data) > LARGEST_FILE:
        raise InputError(f"{path} is over {LARGEST_FILE >> 20} MB. Give a settings file or one geometry.")
    # A sample of one byte leaves the choice to what decodes, which Latin-1 always does. Judged by how its
    # text looks, a short UTF-8 file with Å or ° can pass for Latin-1, or for no text.
    readings = from_bytes(
        data, steps=1, chunk_size=1, threshold=math.inf, cp_isolation=_ENCODINGS, preemptive_behaviour=False
    )
    text = str(readings[0])
    if "\0" in text:
        raise InputError(f"{path} is not a text file. Give a YAML settings file or a geometry.")
    return _INVISIBLE.sub("", _ODD_SPACE.sub(" ", text.replace("\r\n", "\n").replace("\r", "\n")))
