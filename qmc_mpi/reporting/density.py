"""The electron density as a Gaussian cube file, and as a picture."""

import numpy as np
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

from qmc_mpi.estimators.density import Density
from qmc_mpi.molecule.molecule import Molecule
from qmc_mpi.reporting.figures import png_of
from qmc_mpi.storage.run_directory import CUBE_TITLE

_VALUES_A_LINE = 6
_DECADES = 4


def cube_text(density: Density, molecule: Molecule) -> str:
    def line(count: int, *numbers: float) -> str:
        return f"{count:5d}" + "".join(f" {x:13.8f}" for x in numbers)

    atoms = zip(molecule.atomic_numbers, molecule.valence_charges, molecule.coordinates, strict=True)
    kind = "valence electrons" if any(molecule.cores) else "electrons"
    lines = [
        f"{CUBE_TITLE}{molecule.formula}: each voxel's mean, in {kind}/bohr^3",
        "OUTER LOOP: X, MIDDLE LOOP: Y, INNER LOOP: Z",
        line(len(molecule.symbols), *density.origin),
        *(
            line(count, *axis)
            for count, axis in zip(density.values.shape, density.spacing * np.eye(3), strict=True)
        ),
        *(line(number, charge, *position) for number, charge, position in atoms),
    ]
    # A new line starts with each row along z.
    whole, rest = divmod(density.values.shape[2], _VALUES_A_LINE)
    counts = [_VALUES_A_LINE] * whole + ([rest] if rest else [])
    layout = "\n".join(" %12.5E" * count for count in counts)
    rows = density.values.reshape(-1, density.values.shape[2]).tolist()
    return "\n".join([*lines, *(layout % tuple(row) for row in rows), ""])


def density_picture(density: Density, molecule: Molecule) -> bytes:
    """Integrated along each axis in turn, which is far less noisy than a slice."""
    columns = [density.values.sum(axis) * density.spacing for axis in range(3)]
    highest = max(column.max() for column in columns) or 1.0
    scale = LogNorm(highest / 10**_DECADES, highest)
    low = density.origin - density.spacing / 2
    high = low + density.spacing * np.array(density.values.shape)

    def draw(figure: Figure) -> None:
        panels = figure.subplots(1, 3)
        for axes, column, (a, b) in zip(panels, columns, ((1, 2), (0, 2), (0, 1)), strict=True):
            extent = (low[a], high[a], low[b], high[b])
            image = axes.imshow(column.T.clip(scale.vmin), "magma", scale, origin="lower", extent=extent)
            axes.set(xlabel=f"{'xyz'[a]} (bohr)", ylabel=f"{'xyz'[b]} (bohr)")
            for symbol, place in zip(molecule.symbols, molecule.coordinates, strict=True):
                axes.plot(place[a], place[b], "+", color="deepskyblue")
                axes.annotate(symbol, (place[a], place[b]), (6, 4), textcoords="offset points", color="cyan")
        figure.colorbar(image, ax=panels, label="electrons per bohr², along the third axis", shrink=0.85)

    return png_of((12, 4.2), draw)
