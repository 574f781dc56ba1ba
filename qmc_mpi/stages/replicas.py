"""Keeps the shards' copies of the state together, although two GPUs may round the same program differently.

Each step gathers a short sketch of every copy. Copies that have drifted are mended from one of them. Those
that are further apart than rounding can explain have parted, and end the job.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from qmc_mpi.chunks import Tree
from qmc_mpi.parallel.backend import Backend, Step
from qmc_mpi.parallel.collectives import Collectives

SKETCHES = "replicas/sketches"  # in a step's report: (shard, field, bucket), of the state that it was given
BUCKETS = 8
_LONG_FIELD, _FIRST_SIGNS = 10_000, (1, -1, -1, 1, 1, 1, -1, 1)
# Gaps, relative to a field's size. The first is about a hundred of float32's last bits.
_DRIFTED, _PARTED = 1e-5, 3e-4
# No step watches the optimizer's state, whose long averages gather more rounding between two mendings.
_PARTED_OPTIMIZERS = 0.05
# They are large. The first shows in the parameters a step later, and the second follows from them.
_UNWATCHED = ("optimizer", "mean_parameters")


class _Copy(NamedTuple):
    """What one shard tells the others of its state."""

    sketch: np.ndarray  # (field, bucket)
    stride: float  # the gap between its parameters and its own of a step before
    damping_raises: int


def with_sketches(step: Step) -> Step:
    """The same step, whose first gather also carries the sketches, so that they cost no collective call."""

    def sketching(collectives: Collectives, state: Any, walkers: Any, inputs: Any) -> tuple[Any, Any, Any]:
        if (plain := collectives.gather_buffer) is None:
            return step(collectives, state, walkers, inputs)
        own = _sketch([field for name, field in _fields(state).items() if name not in _UNWATCHED], jnp)
        found: dict[str, jax.Array] = {}

        def gather(buffer: jax.Array) -> jax.Array:
            if found:
                return plain(buffer)
            rows = plain(jnp.concatenate([buffer.astype(own.dtype), own.ravel()]))
            found[SKETCHES] = rows[:, len(buffer) :].reshape(-1, *own.shape)
            return rows[:, : len(buffer)].astype(buffer.dtype)

        state, walkers, report = step(replace(collectives, gather_buffer=gather), state, walkers, inputs)
        return state, walkers, report | found

    # Profiles and JAX's logs show this name.
    sketching.__name__ = getattr(step, "func", step).__name__
    return sketching


def have_drifted(sketches: np.ndarray) -> bool:
    # The first test is the usual answer, and saves a millisecond on a thousand shards.
    return bool((sketches != sketches[0]).any() and (_gaps(sketches, sketches[0]) > _DRIFTED).any())


def common_state(backend: Backend, state: Any, before: Any) -> tuple[Tree | None, str | None]:
    """The host arrays that all shards should take, or None if they agree; and the cause, if they had parted.

    `before` are the parameters of a step earlier. Every process must call this, and all get the same answer.
    """
    if backend.shards == 1 or len(set(backend.fingerprints(state))) == 1:
        return None, None
    own, team = backend.copies(state), backend.team
    told = team.gather(list(map(_described, own, backend.copies(before))))
    source, cause = _verdict([copy for process in told for copy in process], list(_fields(state)))
    rank, device = divmod(source, len(own))
    leaves, structure = jax.tree.flatten(own[device])
    offered = team.gather(leaves if team.rank == rank else [])
    return jax.tree.unflatten(structure, offered[rank]), cause


def _described(state: Any, before: Any) -> _Copy:
    with np.errstate(all="ignore"):
        sketch = _sketch(list(_fields(state).values()), np)
        (stride,) = _gaps(_sketch([state.parameters], np), _sketch([before], np))
    raises = getattr(_fields(state).get("optimizer"), "damping_raises", 0)
    return _Copy(sketch, float(stride), int(np.sum(raises)))


def _verdict(copies: Sequence[_Copy], names: Sequence[str]) -> tuple[int, str | None]:
    """The shard whose copy is kept, and the cause if the copies have parted."""
    sketches = np.stack([copy.sketch for copy in copies])
    limits = np.array([_PARTED_OPTIMIZERS if name == "optimizer" else _PARTED for name in names])
    allies = [(_gaps(sketches, sketch) <= limits).all(-1).sum() for sketch in sketches]
    # A last bit can decide whether a factorisation fails. Both steps are then sound, though they differ.
    is_excused = len({copy.damping_raises for copy in copies}) > 1 and np.isfinite(sketches).all()
    if allies[0] == len(copies) or is_excused:
        return 0, None
    # The largest finite party's. Between equals the lowest shard's, unless its last step was far the longer.
    allies = [count * np.isfinite(sketch).all() for count, sketch in zip(allies, sketches, strict=True)]
    party = [shard for shard, count in enumerate(allies) if count == max(allies)]
    shortest = min(copies[shard].stride for shard in party)
    source = next(shard for shard in party if copies[shard].stride <= 2 * shortest)
    gaps = _gaps(sketches, sketches[source])
    shard, field = np.unravel_index((gaps / limits).argmax(), gaps.shape)
    return source, (
        f"the shards hold different {'parameters' if names[field] == 'parameters' else 'states'}: in "
        f"'{names[field]}', shard {shard} is off by {gaps[shard, field]:.1g} of shard {source}'s values, "
        f"which is far more than rounding. Shard {source}'s were kept."
    )


def _fields(state: Any) -> dict[str, Tree]:
    return {name: field for name, field in state._asdict().items() if jax.tree.leaves(field)}


def _sketch(fields: Sequence[Tree], xp: Any) -> Any:
    """(field, bucket), float64: sums with fixed random signs, which keep the lengths of differences.

    `xp` is NumPy on the host, and jax.numpy in a step.
    """

    def buckets(field: Tree) -> Any:
        flat = xp.concatenate([xp.ravel(leaf) for leaf in jax.tree.leaves(field)])
        if len(flat) > _LONG_FIELD:
            # Sums this short round too little to need float64, which would double the bytes read.
            parts = xp.pad(flat, (0, -len(flat) % len(_FIRST_SIGNS))).reshape(len(_FIRST_SIGNS), -1)
            flat = sum(sign * part for sign, part in zip(_FIRST_SIGNS, parts, strict=True))
        rows = xp.pad(flat.astype(np.float64), (0, -len(flat) % BUCKETS)).reshape(-1, BUCKETS)
        return np.random.default_rng(0).choice([-1.0, 1.0], len(rows)) @ rows

    return xp.stack(list(map(buckets, fields)))


def _gaps(sketches: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """(..., field). It takes no sums, so that every processor rounds it alike and all decide the same."""
    is_same = (sketches == reference) | (np.isnan(sketches) & np.isnan(reference))
    with np.errstate(all="ignore"):
        # A field near zero, such as a mean of differences, is rounded like the larger numbers behind it.
        gaps = np.abs(sketches - reference) / np.fmax(np.abs(reference).max(-1, keepdims=True), 1)
    return np.where(is_same, 0, np.where(np.isnan(gaps), np.inf, gaps)).max(-1)
