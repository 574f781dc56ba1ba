from functools import partial

import jax
import numpy as np
import pytest
from systems import trial

from qmc_mpi.ansatz.orbitals import fitted_envelopes


@pytest.mark.parametrize(("ionisation_energy", "exponent"), [(0.9, 1), (0.18, 0.6), (-0.1, 0.3)])
def test_envelopes_widen_for_a_loosely_bound_electron(ionisation_energy, exponent):
    start = trial("Li").wavefunction.initial_parameters(np.random.default_rng(0), np.float32)
    for name, value in fitted_envelopes(start, ionisation_energy).items():
        assert value.dtype == np.float32
        np.testing.assert_allclose(value, exponent if "exponent" in name else start[name], rtol=1e-6)


def test_an_ions_envelopes_shrink_and_keep_their_norm():
    start = trial("Li").wavefunction.initial_parameters(np.random.default_rng(0), np.float32)
    fitted = fitted_envelopes(start, 50.0)
    exponents, amplitudes = fitted["envelope_up/exponent"], fitted["envelope_up/amplitude"]
    assert ((exponents > 5) & (exponents <= 10)).all()
    np.testing.assert_allclose(amplitudes**2 / exponents**3, 1, rtol=1e-5)


def numpy_ferminet(parameters, nuclei, electrons, n_up, cusp):
    """ψ itself, written straight from the formulas in docs/methods.md."""
    n = len(electrons)
    channels = {name: rows for name, rows in (("up", range(n_up)), ("down", range(n_up, n))) if rows}
    vectors = electrons[:, None] - nuclei.positions
    distances = np.linalg.norm(vectors, axis=-1, keepdims=True)
    near = np.exp(-nuclei.charges[:, None] * distances) if cusp else np.zeros(1)
    distances += near / nuclei.charges[:, None]
    h = np.concatenate([distances, vectors], -1).reshape(n, -1)
    p = np.array([[[np.linalg.norm(r - s), *(r - s)] for s in electrons] for r in electrons])

    def layer(name, old, inputs):
        new = np.tanh(inputs @ parameters[f"{name}/weight"] + parameters[f"{name}/bias"])
        return (old + new) / np.sqrt(2) if old.shape == new.shape else new

    for index in range(3):
        means = [h[rows].mean(0) for rows in channels.values()]
        f = [
            np.concatenate([h[i], *means, *(p[i, rows].mean(0) for rows in channels.values())])
            for i in range(n)
        ]
        h = layer(f"single_{index}", h, np.array(f))
        p = layer(f"pair_{index}", p, p) if index < 2 else None

    matrices = []
    for spin, rows in channels.items():
        amplitude, exponent = (parameters[f"envelope_{spin}/{name}"] for name in ("amplitude", "exponent"))
        for i in rows:
            envelope = (amplitude * np.exp(-np.abs(exponent) * distances[i])).sum(0)
            matrices.append((h[i] @ parameters[f"orbitals_{spin}/weight"] * envelope).reshape(-1, n))
    return np.linalg.det(np.stack(matrices, 1)).sum() * np.exp(near.sum())


@pytest.mark.parametrize(
    "system", [("LiH", "molecule.charge=-1"), ("He", "molecule.multiplicity=3"), ("H2+",)]
)
@pytest.mark.parametrize("cusp", [True, False])
def test_value_equals_a_numpy_transcription(system, cusp):
    found = trial(*system, f"ansatz.cusp={cusp}")
    found.parameters["envelope_up/exponent"][0, 0] *= -1
    amplitude = jax.jit(partial(found.wavefunction.amplitude, found.parameters, found.context))
    for electrons in found.positions:
        sign, log_abs = amplitude(electrons)
        expected = numpy_ferminet(found.parameters, found.nuclei, electrons, found.molecule.n_up, cusp)
        np.testing.assert_allclose(sign * np.exp(log_abs), expected, rtol=1e-9)
