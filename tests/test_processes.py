"""Several processes without the mpi backend: independent tasks, and pmap by hand."""

import contextlib

from processes import (
    FAULTY,
    TINY_RUN,
    assert_same_energies,
    columns,
    free_port,
    python,
    qmc,
    refusal,
    result,
    started,
)

# Nothing listens here, so a process that used this proxy would stall.
PROXY = dict.fromkeys(("http_proxy", "https_proxy", "grpc_proxy"), "http://127.0.0.1:9") | {"no_proxy": ""}
QUICK = ["H2+", *TINY_RUN, "optimizer.name=adam", "run.precision=float64"]


def test_serial_tasks_get_their_own_directory_seed_and_card_without_mpi(tmp_path):
    cards = {"CUDA_VISIBLE_DEVICES": "4,6"}
    done = python(
        FAULTY, "no_mpi", "run", *QUICK, "run.backend=serial", "-o", tmp_path, ranks=2, environment=cards
    )
    tasks = [result(tmp_path / f"task-{task}") for task in range(2)]
    assert [(task["ranks"], task["seed"]) for task in tasks] == [(1, 0), (1, 1)]
    assert [task["placement"][0]["cuda_visible_devices"] for task in tasks] == ["4", "6"]
    assert tasks[0]["energy"] != tasks[1]["energy"]
    assert "[task 1] WARNING: GPUs are listed, but JAX cannot use them" in done.stdout


def test_a_tasks_number_can_name_its_input_and_directory(tmp_path):
    nothing = ["pretrain.steps=0", "sampler={walkers: 2, burn_in: 0}", "train.steps=0", "evaluate.steps=0"]
    qmc(
        "run",
        "Li",
        *nothing,
        "molecule.charge={task}",
        "run.backend=serial",
        "-o",
        tmp_path / "q{task}",
        ranks=2,
    )
    assert [
        (result(tmp_path / name)["charge"], result(tmp_path / name)["seed"]) for name in ("q0", "q1")
    ] == [(0, 0), (1, 0)]


def test_pmap_started_by_hand_behind_a_proxy_equals_a_lone_process_in_an_allocation(tmp_path):
    launch = [f"run.coordinator=127.0.0.1:{free_port()}", "run.processes=2", "run.connect_timeout=2m"]
    with contextlib.ExitStack() as stack:
        arguments = [FAULTY, "no_mpi", "run", *QUICK, *launch, "-o", tmp_path / "pmap"]
        both = [
            stack.enter_context(started(*arguments, f"run.process_id={i}", environment=PROXY))
            for i in range(2)
        ]
        first, second = (process.communicate(timeout=200) for process in both)
    assert [process.returncode for process in both] == [0, 0], (first, second)
    assert second == ("", "")
    assert "Gloo" not in first[0]
    assert (result(tmp_path / "pmap")["backend"], result(tmp_path / "pmap")["shards"]) == ("pmap", 2)

    allocation = {"SLURM_NTASKS": "4", "SLURM_PROCID": "0", "SLURM_LOCALID": "0"}
    qmc("run", tmp_path / "pmap/config.yaml", "-o", tmp_path / "alone", environment=allocation)
    assert len(columns(tmp_path / "alone/train.csv")["step"]) == 3
    assert_same_energies(tmp_path / "pmap", tmp_path / "alone")


def test_a_missing_peer_ends_in_a_timeout_that_says_so(tmp_path):
    launch = [f"run.coordinator=127.0.0.1:{free_port()}", "run.processes=2", "run.connect_timeout=2s"]
    for process in range(2):
        message = refusal("-m", "qmc_mpi", "run", "He", "-o", tmp_path, *launch, f"run.process_id={process}")
        assert f"process {process} timed out after 2s: not all 2 processes" in message
