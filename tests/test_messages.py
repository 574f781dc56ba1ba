"""Messages that must not mislead."""

import json
import re
import shlex
import struct

import numpy as np
import pytest
from processes import TINY_RUN, columns, qmc, result
from tensorboardX.proto.event_pb2 import Event

import qmc_mpi
from qmc_mpi.cli import main
from qmc_mpi.estimators.trust import doubts, drift
from qmc_mpi.stages.progress import running_energy

CHEAP = [*TINY_RUN, "optimizer.name=adam"]


@pytest.fixture
def refused(capsys):
    def run(*words):
        assert main(list(map(str, words))) == 2
        return capsys.readouterr().err

    return run


@pytest.mark.parametrize(
    "text", ["train: {steps: 10,000}", "train:\n  steps: 10,000", "train: {steps: 1,500}"]
)
def test_a_number_with_a_comma_is_called_that(refused, tmp_path, text):
    (tmp_path / "he.yaml").write_text(f"molecule: {{preset: He}}\n{text}\n")
    assert "comma" in refused("inspect", tmp_path / "he.yaml")
    assert "comma" in refused("inspect", "He", "train.steps=10,000")


@pytest.mark.parametrize("command", ["resume", "evaluate", "dmc", "report"])
def test_a_damaged_config_is_named(refused, finished, command):
    config = finished / "config.yaml"
    config.write_text(config.read_text().replace("walkers: 11", "walkers: 1l"))
    assert f"{config} no longer loads: sampler.walkers cannot be" in refused(command, finished)


def test_a_mistake_in_the_command_is_not_blamed_on_the_config(refused, finished):
    assert "config.yaml" not in refused("resume", finished, "sampler.walkers=1l")


def test_a_stopped_dmc_names_its_run_and_a_shortened_one_its_steps(finished):
    job = ["dmc", finished, "dmc={time_step: 0.01, steps: 60, equilibration: 5}"]
    shown = qmc(*job, "run.walltime=1s", status=75).stderr
    assert f"It is saved in {finished}: run the same command" in shown
    assert "setting" not in shown
    (run,) = qmc_mpi.status(finished)
    assert (run.status, run.stage, run.cause) == ("stopped", "dmc", "run.walltime (1s) stopped the job")
    qmc("resume", finished.parent, "optimizer.learning_rate=0.004")
    assert qmc_mpi.status(finished)[0].dmc_energy == result(finished)["dmc"]["energy"]
    assert "has 65 steps, of which 25 are asked for" in qmc(*job, "dmc.steps=20").stdout


def test_a_scans_advice_names_the_scan_and_the_setting_that_lengthens_the_point(tmp_path):
    scan = "scan={bond: [1, 2], lengths: [1.4, 1.5], steps: 2, passes: [forward]}"
    qmc("scan", "H2", *CHEAP, "sampler.walkers=64", scan, "-o", tmp_path)
    commands = [
        shlex.split(result(path.parent)["verdict"]["command"])
        for path in sorted(tmp_path.glob("*/result.json"))
    ]
    assert commands == [["qmc-mpi", "resume", str(tmp_path), f"{x}.steps=1000"] for x in ("train", "scan")]


def test_no_drift_is_claimed_from_a_few_blocks():
    rng = np.random.default_rng(0)
    for length in (2, 4, 8, 30):
        walks = rng.standard_normal((200, length)).cumsum(1)
        assert sum(drift(each) is not None for each in walks) <= 200 * (length > 8) * 0.05
    assert drift(np.linspace(0, 3, 400) + rng.standard_normal(400))


@pytest.mark.parametrize(("above", "warns"), [(1.08e-3, False), (8e-3, True)])
def test_an_energy_is_above_hartree_fock_only_beyond_its_error_bar(above, warns):
    noise = 1.6e-3 * 20 * np.random.default_rng(0).standard_normal(400)
    evaluation = {"energy": -0.5 + above + noise - noise.mean(), "masked": np.zeros(400)}
    assert ("above_hartree_fock" in [x.kind for x in doubts(evaluation, None, -0.5)]) == warns


@pytest.mark.parametrize(
    ("word", "hint"),
    [
        ("batch_size=256", "FermiNet's, and sampler.walkers takes its place"),
        ("--config.optim.lr.rate=0.1", "FermiNet's, and optimizer.learning_rate"),
        ("pretrain.iterations=5", "FermiNet's, and pretrain.steps"),
        ("task.steps=5", "DeepQMC's, and train.steps"),
        ("hamil/mol=LiH", "DeepQMC's"),
        ("+hamil.ecp_type=ccECP", "DeepQMC's, and molecule.ecp"),
    ],
)
def test_another_programs_key_points_to_the_page_on_moving_over(refused, word, hint):
    assert re.search(f"{hint}.*docs/moving-over.md", refused("inspect", "He", word))


@pytest.mark.parametrize(
    ("name", "text"),
    [("atom.py", "from ferminet import base_config\n"), ("config.yaml", "defaults:\n  - task: train\n")],
)
def test_so_does_its_file(refused, tmp_path, name, text):
    (tmp_path / name).write_text(text)
    assert "docs/moving-over.md" in refused("inspect", tmp_path / name)


def test_the_progress_lines_error_bar_is_the_scatter_of_its_energy():
    series = np.repeat(np.random.default_rng(0).standard_normal((500, 100)), 3, axis=1)
    shown = np.array(
        [re.fullmatch(r"energy (\S+) \+/- (\S+) Ha", running_energy(x)).groups() for x in series], float
    )
    assert np.sqrt(np.mean(shown[:, 1] ** 2)) == pytest.approx(0.1, rel=0.05)


def test_tensorboard_gets_the_tables_rows_across_a_resume(tmp_path):
    qmc("run", "H", *CHEAP, "run.tensorboard=true", "-o", tmp_path)
    qmc("resume", tmp_path, "train.steps=5")
    energies = {}
    for path in tmp_path.glob("tensorboard/train/events.*"):
        data = path.read_bytes()
        while data:
            # A record is its length, a checksum, the event, and another checksum.
            (length,) = struct.unpack_from("<Q", data)
            event, data = Event.FromString(data[12 : 12 + length]), data[16 + length :]
            energies.update((event.step, x.simple_value) for x in event.summary.value if x.tag == "energy")
    assert [energies[step] for step in range(1, 6)] == pytest.approx(
        columns(tmp_path / "train.csv")["energy"]
    )


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--ranks=16", "sampler.walkers=8"], "fewer than the 16 ranks"),
        (["sampler.walkers=1"], "trains nothing"),
        (["run.budget=1m", "evaluate.target_error=0.001"], "would both decide"),
        (["pretrain.basis=no-such-basis"], "no-such-basis"),
        (["run.start_from=absent"], "no whole checkpoint"),
        (["evaluate.checkpoint=3"], "'qmc-mpi evaluate' alone"),
    ],
)
def test_inspect_refuses_what_run_would(refused, words, cause):
    assert cause in refused("inspect", "He", *words)


def test_inspect_shares_the_walkers_memory_among_the_ranks(capsys):
    sizes = []
    for ranks in (1, 64):
        assert main(["inspect", "Ne", "sampler.walkers=1000000", f"--ranks={ranks}", "--json"]) == 0
        sizes.append(json.loads(capsys.readouterr().out))
    # Two sets of positions, in float32, twice over for the compiler's copies.
    walkers = 2 * 2 * 1e6 * 30 * 4 * (1 - 1 / 64) / 1e6
    for key in ("memory_mb", "card_memory_mb"):
        assert sizes[0][key] - sizes[1][key] == pytest.approx(walkers, abs=2)
