"""result.json's `states`, and the reasons to doubt them. On the leader."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from qmc_mpi.ansatz.psi import Context
from qmc_mpi.estimators.spectra import Entry, close_roots, ionization_doubts, missing_roots, overlap_doubts
from qmc_mpi.estimators.trust import Doubt
from qmc_mpi.optimizers.stacked import unstacked
from qmc_mpi.stages.comparing import overlaps_with_roots
from qmc_mpi.stages.job import Job
from qmc_mpi.stages.snapshot import Snapshot

# Fewer walkers cannot tell a state's overlap with a root from noise.
_FEWEST_WALKERS = 32


def state_entry(
    trained: Snapshot, number: int, measures: Mapping[str, Any], doubts: Sequence[Doubt]
) -> dict[str, Any]:
    """Without what depends on the other states."""
    spectrum, spin = trained.spectrum, measures["observables"].get("spin_squared", {})
    assert spectrum is not None
    return {
        "number": number,
        **measures,
        "spin_squared": spin.get("value"),
        "spin_squared_error": spin.get("error"),
        "warning_kinds": [doubt.kind for doubt in doubts],
        "directory": spectrum.lower[number].directory if number < len(spectrum.lower) else None,
    }


def doubts_of_states(
    job: Job, trained: Snapshot, states: Sequence[Entry], own: Mapping[int, Sequence[Doubt]]
) -> list[Doubt]:
    """`own` are those of each state alone, by its number. One that many states share is told once."""
    by_kind: dict[str, dict[int, str]] = {}
    for rank, each in enumerate(states):
        for doubt in own[each["number"]]:
            by_kind.setdefault(doubt.kind, {}).setdefault(rank, doubt.text)
    found = [*overlap_doubts(states, job.settings.states.penalty), *_against_the_start(job, trained, states)]
    for kind, texts in by_kind.items():
        first, *others = texts
        also = f" The same holds for state(s) {', '.join(map(str, others))}." if others else ""
        found.append(Doubt(kind, f"State {first}: {texts[first]}{also}"))
    return [*found, *_unlike_networks(job)]


def _against_the_start(job: Job, trained: Snapshot, states: Sequence[Entry]) -> Iterator[Doubt]:
    if not (trained.spectrum and (roots := trained.spectrum.roots) and job.settings.potential.is_coulombs):
        return
    yield from ionization_doubts(states, roots.ionization)
    yield from close_roots(roots, len(roots.excitations) - len(trained.spectrum.lower))
    if len(positions := trained.walkers.positions) < _FEWEST_WALKERS:
        return
    context = Context.of(job.molecule, np.float64, trained.axes)
    networks = [(stack.wavefunction, each.parameters) for stack in job.frozen for each in stack.states]
    networks += [(job.wavefunction, each) for each in unstacked(trained.state.parameters)]
    yield from missing_roots(roots, overlaps_with_roots(networks, roots, context, positions))


def _unlike_networks(job: Job) -> Iterator[Doubt]:
    """Up to two electrons, any of the networks is all but exact."""
    own = job.settings.ansatz
    unlike = [x for x in job.frozen if (x.ansatz.name, x.ansatz.virtuals) != (own.name, own.virtuals)]
    if unlike and job.molecule.n_electrons > 2:
        yield Doubt(
            "unlike_networks",
            f"{unlike[0].states[0].directory} has another ansatz.name or ansatz.virtuals, so its error does "
            "not cancel in the excitation energies. Train the states together with states.count.",
        )
