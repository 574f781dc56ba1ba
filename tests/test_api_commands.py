"""The commands from Python, and a loaded wavefunction under JAX's transformations."""

import jax
import numpy as np
import pytest
from processes import ROOT, python, qmc, result

import qmc_mpi

SCRIPT = """
import math, stored_steps, qmc_mpi
stored_steps.install()
tiny = dict(
    ansatz={"layers": 1, "width": 4, "determinants": 1}, sampler={"walkers": 8, "moves": 2, "burn_in": 0},
    pretrain={"steps": 0}, train={"steps": 3}, evaluate={"steps": 4}, optimizer={"name": "adam"},
)
first = qmc_mpi.run("H2", qmc_mpi.make_settings(**tiny), "one", quiet=True)
steps = []
longer = qmc_mpi.resume("one", train={"steps": 5}, on_step=steps.append, quiet=True)
assert longer.fields["train_steps"] == 5 and longer.verdict["limit"] == "walkers"
assert [x.number for x in steps if x.stage == "train"] == ([4, 5] if qmc_mpi.start().rank == 0 else [])
assert qmc_mpi.evaluate("one", evaluate={"steps": 6}, quiet=True).fields["steps"] == 6
walked = qmc_mpi.dmc("one", dmc={"time_step": 0.01, "steps": 4, "equilibration": 1}, quiet=True)
assert walked.dmc_energy == qmc_mpi.load_result("one").fields["dmc"]["energy"]
bond = {"bond": (1, 2), "lengths": [1.4, 1.5], "steps": 2}
points = qmc_mpi.scan("H2", "curve", scan=bond, **tiny, quiet=True)
assert [round(math.dist(*x.molecule.coordinates), 6) for x in points] == [1.4, 1.5]
assert [x.energy for x in qmc_mpi.resume("curve", quiet=True)] == [x.energy for x in points]
seeds = qmc_mpi.campaign("H2", "grid", {"run.seed": range(2)}, **tiny, quiet=True)
assert seeds[0].energy == first.energy != seeds[1].energy
assert len(qmc_mpi.resume(".", quiet=True)) == len(qmc_mpi.status("."))
found = qmc_mpi.report(*seeds, output="out", sums="H2_seed-1 - H2_seed-0", formats="svg", quiet=True)
assert found.sums["H2_seed-1 - H2_seed-0"].to("eV") == (seeds[1] - seeds[0]).to("eV")
try:
    qmc_mpi.resume("one", trian={"steps": 9})
except qmc_mpi.InputError as error:
    print(error)
"""


def test_every_command_works_from_a_script_on_two_ranks_and_can_be_quiet(tmp_path):
    (tmp_path / "script.py").write_text(
        f"import sys; sys.path.append({str(ROOT / 'tests/scripts')!r})\n{SCRIPT}"
    )
    shown = python("script.py", ranks=2, cwd=tmp_path).stdout
    assert shown.replace("\n", "") == "there is no setting 'trian'. Did you mean 'train'?" * 2
    assert result(tmp_path / "one")["ranks"] == 2
    assert "DMC energy" in (tmp_path / "one/run.log").read_text()
    assert (tmp_path / "out/energy.svg").exists()


@pytest.fixture(scope="module")
def hydrogen(tmp_path_factory):
    """Away from the origin, and so close to exact that its density is known."""
    directory = tmp_path_factory.mktemp("hydrogen")
    job = [
        "molecule.atoms=H 1 2 3",
        "molecule.unit=bohr",
        "sampler.walkers=32",
        "train.steps=0",
        "evaluate.steps=0",
    ]
    qmc("run", "H", *job, "-o", directory)
    return qmc_mpi.load_wavefunction(directory)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("is_x64", "tolerance"), [(True, 1e-6), (False, 1e-3)])
def test_log_psi_can_be_differentiated_and_mapped(hydrogen, is_x64, tolerance):
    psi, positions, shifts = hydrogen, hydrogen.walkers[:4], 1e-5 * np.eye(3)
    slopes = np.stack([(psi(positions + x)[1] - psi(positions - x)[1]) / 2e-5 for x in shifts], -1)
    with jax.enable_x64(is_x64):
        found = jax.jit(jax.vmap(jax.grad(psi.log_abs)))(positions)
        by_parameters = jax.jit(jax.grad(psi.log_abs, argnums=1))(positions[0], psi.parameters)
    np.testing.assert_allclose(found[:, 0], slopes, atol=tolerance)
    # A determinant of one electron is linear in its orbital's coefficients.
    linear = [name for name in psi.parameters if name.startswith(("orbitals", "envelopes", "slopes"))]
    assert sum(np.vdot(by_parameters[x], psi.parameters[x]) for x in linear) == pytest.approx(
        1, abs=tolerance
    )


def test_samples_follow_the_density(hydrogen):
    positions = hydrogen.sample(1000, seed=1, steps=30)
    radii = np.linspace(1e-3, 15, 3000)
    weights = radii**2 * np.exp(2 * hydrogen((radii[:, None] * [0.6, 0, 0.8] + [1, 2, 3])[:, None])[1])
    distances = np.linalg.norm(positions[:, 0] - [1, 2, 3], axis=1)
    assert len(set(distances)) == 1000
    assert abs(distances.mean() - np.average(radii, weights=weights)) < 4 * distances.std() / 1000**0.5
    assert not np.array_equal(positions, hydrogen.sample(1000, seed=2, steps=30))
