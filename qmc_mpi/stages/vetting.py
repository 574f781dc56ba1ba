"""Checks on a user's own network, whose mistakes would otherwise give a plausible, wrong energy."""

from functools import cache, partial
from typing import Any

import jax
import numpy as np

from qmc_mpi.ansatz.psi import Context
from qmc_mpi.ansatz.wavefunction import Wavefunction, spin_channels
from qmc_mpi.config.own_parts import OWN_NETWORKS
from qmc_mpi.errors import InputError
from qmc_mpi.hamiltonian.terms import LAPLACIANS
from qmc_mpi.jets import Value
from qmc_mpi.molecule import Nuclei
from qmc_mpi.sampling.walkers import initial_walkers
from qmc_mpi.stages.job import Job
from qmc_mpi.storage.checkpoint import Checkpoint, array_group
from qmc_mpi.storage.states import first_trained

_WALKERS = 5
# The checks are in float64, but a network may round to float32 inside.
_TOLERANCE = 1e-4


def vet_network(job: Job) -> None:
    """Every process must call this."""
    if job.settings.ansatz.name not in OWN_NETWORKS:
        return
    job.journal.activity = "checking the script's network"
    team = job.backend.team
    values = team.everywhere(partial(_vet, job))
    everyones = team.gather(values)

    def compare() -> None:
        for rank, theirs in enumerate(everyones):
            if _differ(theirs, everyones[0]):
                raise InputError(
                    f"the script's network differs between ranks 0 and {rank}. Give every node the same "
                    "script, and draw no random numbers outside the initializers."
                )

    team.everywhere(compare)


def recognition_marks(job: Job, checkpoint: Checkpoint) -> list[float]:
    """log|ψ| of a checkpoint's first walkers. It holds no code, so these stand for the network."""
    return _marks(job.wavefunction, checkpoint)


def _marks(wavefunction: Wavefunction, checkpoint: Checkpoint) -> list[float]:
    arrays = first_trained(checkpoint).arrays
    parameters = array_group(arrays, "parameters")
    nuclei = Nuclei(arrays["nuclei/positions"], arrays["nuclei/charges"])
    shapes = wavefunction.parameter_shapes
    if {name: array.size for name, array in parameters.items()} != {n: np.prod(s) for n, s in shapes.items()}:
        return []
    parameters = {name: array.reshape(shapes[name]) for name, array in parameters.items()}
    _, logs = _amplitudes(wavefunction, parameters, nuclei, arrays["walkers/positions"][:_WALKERS])
    return logs.tolist()


def check_same_network(job: Job, checkpoint: Checkpoint) -> None:
    check_wrote(job.wavefunction, checkpoint)


def check_wrote(wavefunction: Wavefunction, checkpoint: Checkpoint) -> None:
    if "network_marks" not in checkpoint.notes:
        return
    found = _marks(wavefunction, checkpoint)
    if not found or _differ(np.array(found), np.array(checkpoint.notes["network_marks"], float)):
        raise InputError(
            f"the script's network is not the one that wrote {checkpoint.path}: "
            f"{'it gives other values' if found else 'it has other parameters'}. Put the earlier code back, "
            "or start a new run in another directory."
        )


def _vet(job: Job) -> np.ndarray:
    wavefunction, nuclei, rng = job.wavefunction, job.molecule.nuclei(np.float64), np.random.default_rng(0)
    # The noise shows what a parameter that starts at zero would hide.
    parameters = {
        name: value + 0.03 * rng.standard_normal(value.shape)
        for name, value in wavefunction.initial_parameters(rng, np.float64).items()
    }
    positions = initial_walkers(job.molecule, _WALKERS, 0, np.float64).positions
    signs, logs = _amplitudes(wavefunction, parameters, nuclei, positions)
    if not np.isfinite(logs).any():
        raise InputError(
            "the script's network gives no finite log|psi| near its first parameters. Look for a division by "
            "zero, or for orbitals that are all alike."
        )
    for spin, rows in spin_channels(job.molecule).items():
        # These two generate every permutation of the channel.
        for cycle in (rows[:2], rows) if len(rows) > 1 else ():
            order = np.arange(job.molecule.n_electrons)
            order[cycle] = np.roll(cycle, 1)
            new_signs, new_logs = _amplitudes(wavefunction, parameters, nuclei, positions[:, order])
            if _differ(new_logs, logs) or _differ(new_signs, signs * (-1) ** (len(cycle) - 1)):
                raise InputError(
                    f"the script's network is not antisymmetric: exchanging {spin} electrons must flip the "
                    "sign and keep log|psi|, or the energy can fall below the true one. Treat electrons of "
                    "one spin alike."
                )
    _check_laplacian(wavefunction, parameters, nuclei, positions, job.settings.run.laplacian)
    return logs


def _check_laplacian(
    wavefunction: Wavefunction, parameters: Any, nuclei: Nuclei, positions: np.ndarray, chosen: str
) -> None:
    def derivatives(method: str, parameters: Any, electrons: jax.Array) -> jax.Array:
        def log_abs(electrons: Value) -> Value:
            return wavefunction.amplitude(parameters, Context(nuclei, {}), electrons).log_abs

        gradient, laplacian = LAPLACIANS[method](log_abs, electrons)
        return laplacian + gradient @ gradient

    def kinetic(method: str) -> np.ndarray:
        compiled = jax.jit(partial(derivatives, method))
        return np.array([compiled(parameters, electrons) for electrons in positions])

    reference = kinetic("loop")
    if not np.isfinite(reference).any():
        raise InputError(
            "the script's network has no finite Laplacian. The usual cause is the length of r_i - r_i: "
            "leave those pairs out, or use jets.norm(vectors, zero_diagonal=True)."
        )
    if chosen == "loop":
        return
    remedy = "Build it from layers and qmc_mpi.jets, or set run.laplacian=loop."
    try:
        fast = kinetic("forward")
    except (TypeError, AttributeError, ValueError) as error:
        cause = str(error).partition("\n")[0][:150].rstrip(".")
        raise InputError(
            f"the script's network cannot take the forward Laplacian ({cause}). {remedy}"
        ) from None
    scale = np.maximum(1, np.abs(reference))
    if _differ(fast / scale, reference / scale):
        raise InputError(
            "the forward Laplacian of the script's network is wrong, as when jets.per_feature is given a map "
            f"that is not linear or mixes electrons, or jets.electron_electron shifted positions. {remedy}"
        )


def _amplitudes(
    wavefunction: Wavefunction, parameters: Any, nuclei: Nuclei, positions: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    wide = jax.tree.map(
        lambda array: np.asarray(array, np.float64), (parameters, Context(nuclei, {}), positions)
    )
    signs, logs = _batched(wavefunction)(*wide)
    return np.asarray(signs), np.asarray(logs)


@cache
def _batched(wavefunction: Wavefunction) -> Any:
    return jax.jit(jax.vmap(wavefunction.amplitude, in_axes=(None, None, 0)))


def _differ(found: np.ndarray, expected: np.ndarray) -> bool:
    """For more than one walker, since one may lie by a node, where rounding is magnified."""
    agrees = np.isclose(found, expected, rtol=0, atol=_TOLERANCE, equal_nan=True)
    return bool((~agrees).sum() > (len(agrees) > 2))
