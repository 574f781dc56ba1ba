"""Follows each state along a scan by its overlaps from point to point, through crossings. On the leader."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from qmc_mpi.ansatz import build_wavefunction
from qmc_mpi.ansatz.psi import Context
from qmc_mpi.config.own_parts import OwnParts
from qmc_mpi.config.scanning import Point, Scan
from qmc_mpi.molecule.alignment import aligning_axes, to_input, to_network
from qmc_mpi.molecule.molecule import Molecule
from qmc_mpi.sampling.walkers import Walkers, moved_with_nuclei
from qmc_mpi.stages.comparing import MOST_WALKERS, Networks, overlaps_with
from qmc_mpi.storage.checkpoint import array_group
from qmc_mpi.storage.run_directory import RunDirectory
from qmc_mpi.storage.states import one_state
from qmc_mpi.workflows.planning import trained_checkpoint

Measured = tuple[Point, Mapping[str, Any]]  # a run of the scan, and its result


class _Trained(NamedTuple):
    """A point's states, lowest first."""

    molecule: Molecule
    axes: np.ndarray | None
    parameters: list[Any]
    walkers: Walkers


class Follower:
    def __init__(self, scan: Scan, folder: Path, own: OwnParts) -> None:
        self._scan, self._folder, self._own, self._networks = scan, folder, own, Networks()
        self._network: Any = None
        self._known: dict[tuple[Point, Point], np.ndarray] = {}

    def overlaps(self, before: Measured, after: Measured) -> np.ndarray:
        """(state before, state after), by their places in the results."""
        if (key := (before[0], after[0])) not in self._known:
            with jax.enable_x64(True):
                self._known[key] = self._between(self._trained(*before), self._trained(*after))
        return self._known[key]

    def _trained(self, point: Point, result: Mapping[str, Any]) -> _Trained:
        directory = RunDirectory(self._folder / point.name)
        saved = trained_checkpoint(directory, self._scan.settings, result["train_steps"])
        order = [each["number"] for each in result["states"]]
        return _Trained(
            self._scan.geometries[point.number],
            saved.arrays.get("axes"),
            [array_group(one_state(saved, number).arrays, "parameters") for number in order],
            Walkers(*(saved.arrays[f"walkers/{name}"][:MOST_WALKERS, order] for name in Walkers._fields)),
        )

    def _between(self, before: _Trained, after: _Trained) -> np.ndarray:
        """Each electron goes with its nucleus, or a core alone would make all overlaps small."""
        ansatz = self._scan.settings.ansatz
        self._network = self._network or build_wavefunction(ansatz, after.molecule, self._own.network)

        def amplitudes(of: _Trained, positions: np.ndarray) -> Any:
            context = Context.of(of.molecule, np.float64, of.axes)
            return self._networks.amplitudes([(self._network, x) for x in of.parameters], context, positions)

        nuclei = before.molecule.nuclei(np.float64, before.axes).positions
        turn = aligning_axes(after.molecule, nuclei, before.axes)
        turned = after.walkers._replace(
            positions=to_network(to_input(after.walkers.positions, after.axes), turn)
        )
        moved = moved_with_nuclei(turned, after.molecule.nuclei(np.float64, turn).positions, nuclei)
        return overlaps_with(amplitudes(after, after.walkers.positions), amplitudes(before, moved.positions))
