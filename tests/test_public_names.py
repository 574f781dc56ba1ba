"""Every name that the manual shows to scripts, called with the arguments that it shows."""

import inspect
import re

import ase
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from processes import ROOT, python
from systems import dense_derivatives

import qmc_mpi
from qmc_mpi import ansatz, jets
from qmc_mpi.ansatz.psi import Context
from qmc_mpi.ansatz.wavefunction import Wavefunction
from qmc_mpi.ase import QmcMpi
from qmc_mpi.jets.elimination import slogdet
from qmc_mpi.molecule import Nuclei

SCRIPT = """
import numpy as np, qmc_mpi
from qmc_mpi.cli import main

atoms = "H 0 0 0; H 0 0 1.4"
molecule = qmc_mpi.make_molecule(atoms, charge=0, multiplicity=1, unit="bohr", frame=None, ecp=None)
assert isinstance(molecule, qmc_mpi.Molecule) and molecule.n_up == 1 and "bohr" in " ".join(molecule.notes)
settings = qmc_mpi.make_settings(
    None, ansatz={"layers": 1, "width": 4, "determinants": 1}, sampler={"walkers": 8, "burn_in": 0},
    pretrain={"steps": 0}, train={"steps": 2}, evaluate={"steps": 3},
)
assert isinstance(settings, qmc_mpi.Settings)
place = qmc_mpi.start(settings, communicator=None)
assert isinstance(place, qmc_mpi.Place) and (place.rank, place.size, place.task) == (0, 1, None)

steps = []
ran = qmc_mpi.run(
    molecule, settings, "run", on_step=steps.append, communicator=None, network=None, optimizer=None
)
found = qmc_mpi.load_result("run")
assert isinstance(found, qmc_mpi.Result) and isinstance(steps[0], qmc_mpi.Step)
assert [(step.stage, step.number) for step in steps[:3]] == [("train", 1), ("train", 2), ("evaluate", 1)]
assert [step.values["energy"] for step in steps[:2]] == list(found.table("train")["energy"])
for name in ("energy", "energy_error", "variance", "hf_energy"):
    assert getattr(ran, name) == getattr(found, name) == found.fields[name], name
assert "spin_squared" in found.observables and any("too short" in text for text in found.warnings)
assert (found.directory.name, found.molecule.n_up, found.settings.train.steps) == ("run", 1, 2)

psi = qmc_mpi.load_wavefunction("run", step=2, network=None)
assert isinstance(psi, qmc_mpi.TrainedWavefunction) and (psi.step, psi.molecule.n_up) == (2, 1)
assert [np.shape(x) for x in (*psi(psi.walkers), psi.local_energy(psi.walkers))] == [(8,)] * 3
assert main(["inspect", "He"], network=None, optimizer=None) == 0
"""


def test_the_python_interface(tmp_path):
    assert "He" in python("-c", SCRIPT, cwd=tmp_path).stdout


def test_every_error_is_a_qmc_error():
    assert all(
        issubclass(x, qmc_mpi.QmcError) for x in (qmc_mpi.InputError, qmc_mpi.Stopped, qmc_mpi.Diverged)
    )


def test_the_calculators_arguments(tmp_path):
    options = {"warm_start": False, "communicator": None, "network": None, "optimizer": None}
    options |= {"potential": None, "observables": None}
    calculator = QmcMpi(ROOT / "examples/h2.yaml", tmp_path, force_error=0.1, max_steps=1000, **options)
    assert ase.Atoms("H", calculator=calculator).calc.results == {}
    assert calculator.result is None


def every_function(layers: ansatz.Layers, electrons: jets.Value, nuclei: Nuclei, spins):
    vectors, distances = layers.from_nuclei(electrons, nuclei)
    features = ansatz.electron_features(vectors, distances, spins)
    wide = layers.dense("first", [features], 6, bias=False)
    hidden = jets.tanh(layers.layer_norm("norm", layers.dense_after("first", features, "second", wide, 4)))
    lengths = jets.norm(jets.electron_electron(electrons), zero_diagonal=True)
    parts = [
        jets.stored(hidden) * layers.parameter("scale", (4,), lambda rng, shape: rng.random(shape)),
        jets.mean_over_partners(jets.exp(0 - lengths), spins["up"]),
        jets.attention(hidden, hidden, hidden, 2) / 2,
        jets.elementwise(jnp.sin, jets.per_feature(lambda x: x[..., :2], hidden) + 1),
    ]
    joined = jets.standardize(jets.concatenate(parts))
    joined = jets.append_constant(joined, jnp.full((joined.shape[0], 1), nuclei.charges.sum()))
    hidden = jets.tanh(layers.dense("last", [joined, jets.mean_over_electrons(hidden, spins["down"])], 4))
    hidden = hidden + jets.total(jets.of_electrons(hidden, spins["up"]))
    return ansatz.enveloped_orbitals(layers, hidden, distances, spins, 2)


def test_a_network_of_every_function_has_the_right_derivatives():
    lithium, rng = qmc_mpi.make_molecule("Li"), np.random.default_rng(0)
    wavefunction = Wavefunction(every_function, lithium)
    parameters, electrons = wavefunction.initial_parameters(rng, np.float64), rng.standard_normal((3, 3))

    def log_abs(positions):
        return wavefunction.amplitude(parameters, Context.of(lithium, np.float64), positions).log_abs

    found = jax.jit(lambda x: log_abs(jets.track(x)).laplacian)(electrons)
    np.testing.assert_allclose(
        found, jax.jit(lambda x: dense_derivatives(log_abs, x))(electrons)[1], rtol=1e-8
    )


def test_that_network_lacks_no_function_of_the_manual():
    shown = re.findall(r"`((?:layers|ansatz|jets)\.\w+)[(`]", (ROOT / "docs/own-network.md").read_text())
    settings = {f"ansatz.{name}" for name in qmc_mpi.Settings.model_fields["ansatz"].annotation.model_fields}
    source = inspect.getsource(every_function)
    assert len(shown) > 20
    assert [name for name in shown if name not in settings and f"{name}(" not in source] == []


def test_a_plain_functions_parts():
    matrix = np.random.default_rng(0).standard_normal((3, 3))
    assert tuple(slogdet(matrix)) == pytest.approx(tuple(np.linalg.slogdet(matrix)))
    assert ansatz.PlainFunction(init=min, apply=max) == ansatz.PlainFunction(min, max)
