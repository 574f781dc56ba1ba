"""Small wavefunctions at random parameters and positions."""

from typing import NamedTuple

import numpy as np

from qmc_mpi.ansatz import Wavefunction, build_wavefunction
from qmc_mpi.config.loading import load
from qmc_mpi.molecule import Molecule, Nuclei

SMALL = "ansatz={layers: 3, width: 8, pair_width: 4, determinants: 2}"


class Trial(NamedTuple):
    molecule: Molecule
    wavefunction: Wavefunction
    parameters: dict
    nuclei: Nuclei
    positions: np.ndarray  # (walker, electron, 3)

    def log_abs(self, electrons):
        return self.wavefunction.amplitude(self.parameters, self.nuclei, electrons).log_abs


def molecule(source, *overrides):
    return load(source, overrides).molecule


def trial(source, *overrides, walkers=3):
    calculation = load(source, [SMALL, *overrides])
    wavefunction = build_wavefunction(calculation.settings.ansatz, calculation.molecule)
    rng = np.random.default_rng(1)
    # The noise moves the envelopes off their start, where all are equal and would hide a wrong index.
    parameters = {
        name: value + 0.2 * rng.standard_normal(value.shape)
        for name, value in wavefunction.initial_parameters(rng, np.float64).items()
    }
    positions = rng.standard_normal((walkers, calculation.molecule.n_electrons, 3))
    return Trial(
        calculation.molecule, wavefunction, parameters, calculation.molecule.nuclei(np.float64), positions
    )
