"""Functions of arrays or jets. Axis 0 runs over electrons (0 and 1 for pairs), the last over features."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np

from qmc_mpi.fusion import materialised, short_dot, short_sum
from qmc_mpi.jets.jet import BY_ROW, Jet, Sparsity, Value, common_slots, value_of


def stored(x: Value) -> Value:
    """The same value, computed once. It speeds up a CPU where several later steps read the value."""
    return per_feature(materialised, x)


def _mean(array: jax.Array, axis: int) -> jax.Array:
    if not jnp.issubdtype(array.dtype, jnp.floating):
        return jnp.mean(array, axis)
    return materialised(short_sum(array, axis) / array.shape[axis])


def tanh(x: Value) -> Value:
    value = jnp.tanh(value_of(x))
    if not isinstance(x, Jet):
        return value
    slope = 1 - value**2
    return x.chain(value, slope, -2 * value * slope)


def exp(x: Value) -> Value:
    value = jnp.exp(value_of(x))
    return x.chain(value, value, value) if isinstance(x, Jet) else value


def elementwise(function: Callable[[jax.Array], jax.Array], x: Value) -> Value:
    """Applies a smooth function of one number, such as `jnp.log1p` or `jax.nn.gelu`, to every entry."""
    if not isinstance(x, Jet):
        return function(x)
    ones = jnp.ones_like(x.value)
    (value, slope), (_, curvature) = jax.jvp(
        lambda at: jax.jvp(function, (at,), (ones,)), (x.value,), (ones,)
    )
    return x.chain(value, slope, curvature)


def per_feature(function: Callable[[jax.Array], jax.Array], x: Value) -> Value:
    """Applies a linear map (a matmul, reshape, slice or sum) that leaves the electron axes as they are."""
    return x.linear(function) if isinstance(x, Jet) else function(x)


def spread(x: Value, matrix: np.ndarray) -> Value:
    """x @ matrix, from a few features to many. It is written out, so that its loop runs along the many."""
    constant = jnp.asarray(matrix, value_of(x).dtype)
    return per_feature(lambda array: short_dot(array[..., None], constant, -2), x)


def norm(vectors: Value, *, zero_diagonal: bool = False) -> Value:
    """Length along the last axis, which is kept with size 1.

    `zero_diagonal` is for pair vectors (N, N, 3): r_i - r_i has no direction, so its length is
    taken of a shifted vector and then multiplied by zero, which keeps every derivative finite.
    """
    if zero_diagonal:
        diagonal = np.eye(vectors.shape[0], dtype=value_of(vectors).dtype)[..., None]
        return norm(vectors + diagonal) * (1 - diagonal)
    square = per_feature(lambda array: short_sum(array, -1)[..., None], vectors * vectors)
    length = jnp.sqrt(value_of(square))
    if not isinstance(square, Jet):
        return length
    return square.chain(length, 0.5 / length, -0.25 / (length * square.value))


def concatenate(parts: Sequence[Value], axis: int = -1) -> Value:
    """Joins arrays, or jets. Along an electron axis, any but those with neighbour lists turn dense."""
    if any(isinstance(part, Jet) and part.sparsity is Sparsity.NEIGHBOURS for part in parts):
        # A loop that both computes and joins them is not vectorised.
        parts = [*map(stored, parts)]
    jets = [part for part in parts if isinstance(part, Jet)]
    value = jnp.concatenate([value_of(part) for part in parts], axis)
    if not jets:
        return value
    if len(jets) != len(parts):
        raise TypeError("concatenate takes all arrays or all jets; add a constant to `0 * jet` first")
    axis %= value.ndim
    electron_axes = 2 if jets[0].sparsity is Sparsity.PAIR else 1
    if axis >= electron_axes:
        jets = common_slots(jets)
    elif jets[0].sparsity is not Sparsity.NEIGHBOURS:
        jets = [jet.dense() for jet in jets]
    return replace(
        jets[0],
        value=value,
        gradient=jnp.concatenate([jet.gradient for jet in jets], axis + 1),
        laplacian=jnp.concatenate([jet.laplacian for jet in jets], axis),
    )


def of_electrons(x: Value, rows: range) -> Value:
    """The rows of some consecutive electrons."""
    chosen = slice(rows.start, rows.stop)
    if not isinstance(x, Jet):
        return x[chosen]
    if x.sparsity in BY_ROW:
        return replace(x.linear(lambda array: array[chosen]), first_electron=x.first_electron + rows.start)
    return x.dense().linear(lambda array: array[chosen])


def mean_over_electrons(x: Value, rows: range) -> Value:
    """(N, ...) -> (1, ...): the mean over some consecutive electrons."""
    x = of_electrons(x, rows)
    if not isinstance(x, Jet):
        return _mean(x, 0)[None]
    if x.sparsity is Sparsity.DENSE:
        return x.linear(lambda array: _mean(array, 0)[None])
    if x.sparsity is Sparsity.NEIGHBOURS:
        assert x.neighbours is not None and len(rows) == x.n_electrons
        slots = short_sum(materialised(x.neighbours.by_moved_electron(x.gradient)), 2) / len(rows)
    else:
        # Each electron's slots hear from its own row alone.
        slots = _pad_electrons(x.gradient.swapaxes(0, 1), x.first_electron, x.n_electrons) / len(rows)
    return Jet(
        _mean(x.value, 0)[None],
        slots.reshape(-1, 1, *x.shape[1:]),
        _mean(x.laplacian, 0)[None],
        Sparsity.DENSE,
        x.n_electrons,
    )


def mean_over_partners(pairs: Value, partners: range) -> Value:
    """(N, N, ...) -> (N, ...): for each electron i, the mean of pairs[i, j] over consecutive j."""
    chosen = slice(partners.start, partners.stop)

    def mean(array: jax.Array) -> jax.Array:
        return _mean(array[:, chosen], 1)

    if not isinstance(pairs, Jet):
        return mean(pairs)
    if pairs.sparsity is not Sparsity.PAIR:
        return pairs.linear(mean)
    # Row i moves with r_i through every pair, and against r_j through the pair (i, j) alone.
    through_own = replace(pairs, gradient=pairs.by_member(0), sparsity=Sparsity.ELECTRON).linear(mean).dense()
    by_partner = jnp.moveaxis(pairs.by_member(1)[:, :, chosen], 2, 0) / len(partners)
    by_partner = _pad_electrons(by_partner, partners.start, pairs.n_electrons)
    return replace(through_own, gradient=through_own.gradient - by_partner.reshape(-1, *through_own.shape))


def total(x: Value) -> Value:
    """The sum of all entries, as a scalar."""
    if not isinstance(x, Jet):
        return x.sum()
    rows = range(x.shape[0])
    if x.sparsity is Sparsity.PAIR:
        return total(mean_over_partners(x, rows)) * len(rows)
    if x.sparsity in BY_ROW:
        return total(mean_over_electrons(x, rows)) * len(rows)
    return x.linear(jnp.sum)


def append_constant(x: Value, constant: jax.Array | np.ndarray) -> Value:
    """Adds features (..., n) that do not depend on the electrons' positions, such as their spins."""
    before, after = [(0, 0)] * (len(x.shape) - 1), constant.shape[-1]
    widened = per_feature(lambda array: jnp.pad(array, [*before, (0, after)]), x)
    return widened + jnp.pad(constant.astype(value_of(x).dtype), [*before, (x.shape[-1], 0)])


def standardize(x: Value, epsilon: float = 1e-5) -> Value:
    """To zero mean and unit variance along the last axis."""

    def mean(array: jax.Array) -> jax.Array:
        return materialised(array.mean(-1, keepdims=True))

    centred = per_feature(lambda array: array - mean(array), stored(x))
    if not isinstance(centred, Jet):
        return centred * materialised(jax.lax.rsqrt(mean(centred**2) + epsilon))
    variance = centred.chain(centred.value**2, 2 * centred.value, jnp.asarray(2, centred.value.dtype))
    return centred * stored(elementwise(jax.lax.rsqrt, variance.linear(mean) + epsilon))


def _pad_electrons(slots: jax.Array, first: int, n_electrons: int) -> jax.Array:
    """(some electrons, ...) -> (N, ...), with zeros for the others."""
    return jnp.pad(slots, [(first, n_electrons - first - len(slots))] + [(0, 0)] * (slots.ndim - 1))
