"""Usage: hooke.py COMMANDS. Runs commands on the exact wavefunction of Hooke's atom, with its well at CENTRE.

COMMANDS is a JSON list of [potential, observables, expected status, words]. The first two name entries below.
"""

import json
import os
import signal
import sys
from functools import cache

import jax.numpy as jnp
import numpy as np

from qmc_mpi.ansatz import PlainFunction
from qmc_mpi.cli import main
from qmc_mpi.stages.chain import Chain
from qmc_mpi.workflows import launching

CENTRE = np.array([40.0, 0, -3])
EDGES = np.linspace(0, 8, 9)


def exact(_, electrons, *__):
    return 1.0, jnp.log1p(distance(None, electrons) / 2) - (electrons**2).sum() / 4


def in_a_well(spring):
    return lambda electrons, _: {
        "well": spring / 2 * ((electrons - CENTRE) ** 2).sum(),
        "repulsion": 1 / distance(None, electrons),
    }


def distance(_, electrons):
    return jnp.linalg.norm(electrons[0] - electrons[1])


def displaced(psi, electrons):
    """The overlap with ψ when one electron is moved, in both ways that a script has."""
    place = electrons[1] + np.array([0, 0, 1.0])
    whole = jnp.exp(psi(electrons.at[1].set(place))[1] - psi(electrons)[1])
    return jnp.stack([whole, *psi.ratios(electrons, -1, place[None])])


NETWORK = PlainFunction(lambda *_: np.zeros(1), exact)
POTENTIALS = {"none": None, "hooke": in_a_well(0.25), "stiffer": in_a_well(0.2501)}
OBSERVABLES = {
    "none": None,
    "usual": {
        "distance": distance,
        "pairs": lambda psi, electrons: jnp.histogram(distance(psi, electrons), EDGES)[0],
        "offsets": lambda psi, electrons: jnp.stack([electrons[0], psi.nuclei.positions[0]]) - CENTRE,
        "displaced": displaced,
    },
    "edited": {
        "distance": lambda psi, electrons: distance(psi, electrons) ** 2,
        "root": lambda _, electrons: jnp.sqrt(electrons[0, 1]),
    },
}


def advance(chain, original=Chain.advance, **options):
    if status == 75 and (chain.start.stage, int(chain.state.step)) == ("evaluate", 7):
        os.kill(os.getpid(), signal.SIGTERM)
    return original(chain, **options)


if __name__ == "__main__":
    Chain.advance, launching.Programs = advance, cache(launching.Programs)
    for potential, observables, status, words in json.loads(sys.argv[1]):
        parts = {"potential": POTENTIALS[potential], "observables": OBSERVABLES[observables]}
        assert main(words, network=NETWORK, **parts) == status, words
