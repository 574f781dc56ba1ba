"""SPRING's linear system, solved by shards that each hold only their own walkers' rows of the kernel.

It is a left-looking Cholesky factorisation. A panel takes the same rows of every shard, so all have equal
work, and a shard sees no more of the others' rows than one panel's.
"""

from collections.abc import Callable
from itertools import pairwise

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular

from qmc_mpi.optimizers.damping import factorise_surely
from qmc_mpi.parallel.collectives import Collectives

# Every panel is compiled apart, and costs three collective calls.
_LEAST_PANEL_WALKERS, _MOST_PANELS = 512, 16


def panel_count(walkers: int, shards: int) -> int:
    rows = -(-walkers // shards)
    return 1 if shards == 1 else max(1, min(walkers // _LEAST_PANEL_WALKERS, _MOST_PANELS, rows))


def coefficients(
    collectives: Collectives,
    strip: jax.Array,
    residuals: jax.Array,
    included: jax.Array,
    damping: float,
    groups: int = 1,
) -> tuple[jax.Array, jax.Array]:
    """The c for which Oᵀc = Ōᵀ(ŌŌᵀ + λ)⁻¹ε, and the damping's raises.

    `strip` (own walker, walker) is of O Oᵀ, and `residuals` are √B ε, both uncentred. All else that is by
    walker covers every shard's, in their order. Walkers take turns among so many `groups`, each of which has
    a norm of its own, and so is centred apart.
    """
    count, rows = included.sum(), len(strip)
    group, counts = np.arange(len(included)) % groups, included.reshape(-1, groups).sum(0)

    def means(values: jax.Array) -> jax.Array:
        """(..., walker) -> (..., group)."""
        return jnp.where(included, values, 0).reshape(*values.shape[:-1], -1, groups).sum(-2) / counts

    def centred(values: jax.Array) -> jax.Array:
        return jnp.where(included, values - means(values)[group], 0)

    row_means = collectives.gather(means(strip))
    # Centring leaves a null vector for each group, which the diagonal lifts.
    offsets = row_means - (means(row_means.T) + jnp.diag(count / counts)).T[group] / 2
    right = centred(residuals.astype(jnp.float64))

    def solved(damping: jax.Array) -> jax.Array:
        def columns(panel: slice) -> jax.Array:
            ids = np.arange(len(included))
            own, others = collectives.index * rows + ids[panel.start : rows], _in_panel(ids, panel, rows)
            block = _in_panel(strip[panel.start :], panel, rows) - offsets[own][:, others % groups]
            block -= offsets[others][:, own % groups].T
            block = jnp.where(included[own, None] & included[others], block / count, 0)
            return block + jnp.where(own[:, None] == others, damping, 0)

        # Gathered, so that all shards agree on whether it failed, however each rounds.
        return collectives.gather(_own_solution(collectives, columns, right, rows))

    found, raises = factorise_surely(
        solved,
        lambda values: jnp.isfinite(values).all(),
        offsets.sum(1) + right,
        jnp.zeros_like(right),
        damping,
    )
    return centred(found) / count, raises


def _own_solution(
    collectives: Collectives, columns: Callable[[slice], jax.Array], right: jax.Array, rows: int
) -> jax.Array:
    """`columns(panel)` gives the matrix in this shard's rows from the panel's on, and the panel's columns."""
    edges = np.linspace(0, rows, panel_count(len(right), collectives.count) + 1).round().astype(int)
    panels = [slice(start, end) for start, end in pairwise(edges.tolist())]
    # Of the factor L: this shard's rows still to come, in the columns done. `forward` is L⁻¹ right so far.
    done, forward, kept = jnp.zeros((rows, 0)), jnp.zeros(0), []
    for panel in panels:
        block, wanted, height = columns(panel), _in_panel(right, panel, rows), panel.stop - panel.start
        if panel.start:
            beside = collectives.gather(done[:height])
            block, wanted = block - done @ beside.T, wanted - beside @ forward
        corner = jax.lax.linalg.cholesky(collectives.gather(block[:height]), symmetrize_input=False)
        below = solve_triangular(corner, block[height:].T, lower=True).T
        part = solve_triangular(corner, wanted, lower=True)
        done, forward = jnp.hstack([done[height:], below]), jnp.concatenate([forward, part])
        kept.append((corner, below, part))

    own = jnp.zeros(0)
    for corner, below, part in reversed(kept):
        wanted = part - collectives.sum(own @ below) if len(own) else part
        found = solve_triangular(corner, wanted, lower=True, trans="T")
        own = jnp.concatenate([found.reshape(collectives.count, -1)[collectives.index], own])
    return own


def _in_panel(array: jax.Array | np.ndarray, panel: slice, rows: int) -> jax.Array | np.ndarray:
    """(..., walker) -> (..., walker of the panel), in the order of a gather of the panel's rows."""
    return array.reshape(*array.shape[:-1], -1, rows)[..., panel].reshape(*array.shape[:-1], -1)
