"""Lists of the electrons within a range, in a fixed number of slots."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from qmc_mpi.fusion import materialised, short_sum


class Listing(NamedTuple):
    """The True entries along a mask's last axis, in their order. Those beyond the slots are left out."""

    members: jax.Array  # (..., slot): their indices, and then any valid index
    present: jax.Array  # (..., slot): False for that filling
    slots: jax.Array  # (..., N): where each True entry went
    size: jax.Array  # (...,): how many slots it would have taken

    @classmethod
    def of(cls, mask: jax.Array, room: int) -> Self:
        side = mask.shape[-1]
        # A running count. As a product it is exact in any precision, and far quicker than cumsum on a CPU.
        ends = materialised(mask.astype(jnp.float32) @ np.tri(side, dtype=np.float32).T)
        before = (ends[..., None, :] <= np.arange(room, dtype=np.float32)[:, None]).sum(-1, jnp.int32)
        before, ends = materialised(before), ends.astype(jnp.int32)
        return cls(
            jnp.minimum(before, side - 1), before < side, jnp.clip(ends - 1, 0, room - 1), ends[..., -1]
        )


class Neighbours(NamedTuple):
    """Each electron's partners. If j is one of i's, then i is one of j's."""

    partners: jax.Array  # (N, slot)
    present: jax.Array  # (N, slot)
    returns: jax.Array  # (N, slot): the slot that the electron has in that partner's list

    @classmethod
    def of(cls, electrons: jax.Array, reach: float, room: int) -> Self:
        """Valid only if `crowding` is at most `room`, which counts the electron itself."""
        is_near = _within(electrons, reach) & ~np.eye(len(electrons), dtype=bool)
        found = Listing.of(is_near, max(room - 1, 1))
        returns = found.slots[found.members, np.arange(len(electrons))[:, None]]
        return cls(materialised(found.members), found.present, materialised(returns))

    def by_moved_electron(self, gradient: jax.Array) -> jax.Array:
        """From the gradient of a jet with `Sparsity.NEIGHBOURS` to (N, 3, member, ...).

        That is, for each electron the slopes by its position of its own row and then of its partners' rows.
        """
        count, rest = len(self.partners), gradient.shape[2:]
        slots = jnp.pad(self.returns + 1, [(0, 0), (1, 0)])
        rows = (3 * slots[:, None] + np.arange(3, dtype=np.int32)[:, None]) * count + self.members[:, None]
        present = jnp.pad(self.present, [(0, 0), (1, 0)], constant_values=True)
        found = rows_of(materialised(gradient).reshape(-1, *rest), materialised(rows))
        return jnp.where(present.reshape(count, 1, -1, *(1,) * len(rest)), found, 0)

    @property
    def members(self) -> jax.Array:
        """(N, 1 + slot): each electron, and then its partners."""
        return jnp.hstack([np.arange(len(self.partners), dtype=np.int32)[:, None], self.partners])


def crowding(electrons: jax.Array, reach: float) -> jax.Array:
    """The most electrons within the range of one, itself included."""
    return _within(electrons, reach).sum(1, jnp.int32).max()


def rows_of(table: jax.Array | np.ndarray, rows: jax.Array) -> jax.Array:
    """`table[rows]`, for rows that are known to exist."""
    return jnp.asarray(table).at[rows].get(mode="promise_in_bounds", wrap_negative_indices=False)


def separations(these: jax.Array, those: jax.Array) -> jax.Array:
    """(m, 3) and (n, 3) -> (3, m, n). With the axis first, the loops run along the electrons."""
    return materialised(these.T)[:, :, None] - materialised(those.T)[:, None]


def _within(electrons: jax.Array, reach: float) -> jax.Array:
    # Stored, so that every reader sees the same rounding.
    return materialised(short_sum(separations(electrons, electrons) ** 2, 0) < reach**2)
