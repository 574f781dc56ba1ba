"""Psiformer and LapNet against NumPy transcriptions of docs/methods.md."""

from functools import partial

import jax
import numpy as np
import pytest
from scipy.special import softmax
from systems import trial


def attend(q, k, v):
    heads = zip(*(np.hsplit(x, 2) for x in (q, k, v)), strict=True)
    return np.hstack([softmax(q @ k.T / np.sqrt(q.shape[1]), axis=1) @ v for q, k, v in heads])


def dense(parameters, name, x):
    return x @ parameters[f"{name}/weight"] + parameters.get(f"{name}/bias", 0)


def psiformer(parameters, features):
    layer = partial(dense, parameters)

    def normed(name, x):
        standard = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5)
        return standard * parameters[f"{name}/scale"] + parameters[f"{name}/offset"]

    h = layer("embedding", features)
    for n in range(2):
        heard = attend(*(layer(f"{role}_{n}", h) for role in ("query", "key", "value")))
        h = normed(f"attention_norm_{n}", h + layer(f"attended_{n}", heard))
        h = normed(f"update_norm_{n}", h + np.tanh(layer(f"update_{n}", np.tanh(layer(f"hidden_{n}", h)))))
    return h


def lapnet(parameters, features):
    layer = partial(dense, parameters)
    g = h = layer("embedding", features)
    for n in range(2):
        h = h + layer(
            f"attended_{n}", attend(*np.hsplit(layer(f"query_key_{n}", g), 2), layer(f"value_{n}", h))
        )
        h = h + np.tanh(layer(f"update_{n}", h))
        g = g + np.tanh(layer(f"alone_first_{n}", g))
        g = g + np.tanh(layer(f"alone_second_{n}", g))
    return h


def psi(body, parameters, nuclei, electrons):
    """Of three up and two down electrons."""
    vectors = electrons[:, None] - nuclei
    r = np.linalg.norm(vectors, axis=-1, keepdims=True)
    features = np.concatenate([np.log1p(r), vectors * np.log1p(r) / r], -1).reshape(5, -1)
    h = body(parameters, np.column_stack([features, [1, 1, 1, -1, -1]]))
    rows, jastrow = [], 0
    for i, spin in enumerate(["up"] * 3 + ["down"] * 2):
        amplitude, exponent = (parameters[f"envelope_{spin}/{name}"] for name in ("amplitude", "exponent"))
        envelope = (amplitude * np.exp(-np.abs(exponent) * r[i])).sum(0)
        rows.append((dense(parameters, f"orbitals_{spin}", h[i]) * envelope).reshape(-1, 5))
        for j in range(i):
            slope, name = (0.25, "like") if (i < 3) == (j < 3) else (0.5, "unlike")
            (alpha,) = parameters[f"jastrow/{name}"]
            jastrow -= slope * alpha**2 / (alpha + np.linalg.norm(electrons[i] - electrons[j]))
    return np.exp(jastrow) * np.linalg.det(np.stack(rows, 1)).sum()


@pytest.mark.parametrize("body", [psiformer, lapnet])
def test_value_equals_a_numpy_transcription(body):
    found = trial("LiH", "molecule.charge=-1", "ansatz.cusp=false", network=body.__name__)
    amplitude = jax.jit(partial(found.wavefunction.amplitude, found.parameters, found.context))
    for electrons in found.positions:
        sign, log_abs = amplitude(electrons)
        expected = psi(body, found.parameters, found.nuclei.positions, electrons)
        np.testing.assert_allclose(sign * np.exp(log_abs), expected, rtol=1e-9)
