"""Each electron's means over its partners of either spin, on their way into a dense layer."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import jax
import jax.numpy as jnp

from qmc_mpi.fusion import materialised, short_sum
from qmc_mpi.jets.functions import concatenate, mean_over_partners
from qmc_mpi.jets.jet import Jet, Sparsity, Value


@dataclass(frozen=True)
class PartnerMeans:
    """The jet of the means, side by side. Half of its gradient is zero, so it is never written out."""

    pairs: Jet  # (N, N, width), of the sparsity PAIR
    channels: Sequence[range]  # they cover all electrons, in order

    @property
    def shape(self) -> tuple[int, int]:
        return self.pairs.shape[0], len(self.channels) * self.pairs.shape[-1]

    def times(self, weight: jax.Array) -> Jet:
        """Row i moves with r_i through every pair, and against r_j through the pair (i, j) alone."""
        by_row = replace(self.pairs, gradient=self.pairs.by_member(0), sparsity=Sparsity.ELECTRON)
        against, means, slopes = self.pairs.by_member(1), [], []
        for rows, block in zip(self.channels, jnp.split(weight, len(self.channels)), strict=True):
            means.append(by_row.linear(partial(_mean_of, rows)))
            by_partner = materialised(jnp.moveaxis(against[:, :, rows.start : rows.stop], 2, 0))
            slopes.append(by_partner @ (block / len(rows)))
        own = concatenate(means)
        assert isinstance(own, Jet)
        own = own.linear(lambda array: materialised(array @ weight)).dense()
        others = materialised(jnp.concatenate(slopes)).reshape(own.gradient.shape)
        return replace(own, gradient=own.gradient - others)


def partner_means(pairs: Value, channels: Sequence[range]) -> Value | PartnerMeans:
    """(N, N, width) -> (N, channel × width), for `Layers.dense` alone."""
    if isinstance(pairs, Jet) and pairs.sparsity is Sparsity.PAIR:
        return PartnerMeans(pairs, channels)
    return concatenate([mean_over_partners(pairs, rows) for rows in channels])


def _mean_of(partners: range, array: jax.Array) -> jax.Array:
    return materialised(short_sum(array[:, partners.start : partners.stop], 1) / len(partners))
