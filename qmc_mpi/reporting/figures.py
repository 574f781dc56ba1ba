"""How every picture is made."""

import io
import warnings
from collections.abc import Callable, Iterable

import matplotlib.style
from matplotlib.figure import Figure

FORMATS = ("png", "svg", "pdf")
# Without a date, the same runs give the same file.
_METADATA: dict[str, dict[str, None]] = {
    "png": {"Software": None},
    "svg": {"Date": None},
    "pdf": {"CreationDate": None},
}
# Journals refuse the Type 3 fonts that a PDF would otherwise have.
_STYLE = {"svg.hashsalt": "qmc-mpi", "pdf.fonttype": 42}


def png_of(inches: tuple[float, float], draw: Callable[[Figure], None]) -> bytes:
    return pictures_of(inches, draw, ["png"])["png"]


def pictures_of(
    inches: tuple[float, float], draw: Callable[[Figure], None], formats: Iterable[str]
) -> dict[str, bytes]:
    found = {}
    # A user's own style could send the labels through TeX. A font may lack a name's letters.
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings(action="ignore"):
        figure = Figure(inches, dpi=110, layout="constrained")
        draw(figure)
        for name in formats:
            figure.savefig(stream := io.BytesIO(), format=name, metadata=_METADATA[name])
            found[name] = stream.getvalue()
    return found
