"""How every picture is made."""

import io
import warnings
from collections.abc import Callable

import matplotlib.style
from matplotlib.figure import Figure


def png_of(inches: tuple[float, float], draw: Callable[[Figure], None]) -> bytes:
    # A user's own style could send the labels through TeX. A font may lack a name's letters.
    with matplotlib.style.context("default"), warnings.catch_warnings(action="ignore"):
        figure = Figure(inches, dpi=110, layout="constrained")
        draw(figure)
        figure.savefig(stream := io.BytesIO(), format="png", metadata={"Software": None})
    return stream.getvalue()
