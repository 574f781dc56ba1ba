"""pmap across processes: where it listens, and what its store carries. tests/rigs has it on two hosts."""

import contextlib
import json
import socket

import pytest
from processes import ROOT, TINY_RUN, free_port, result, started

from qmc_mpi.errors import InputError
from qmc_mpi.parallel.addresses import Endpoint, free, resolved

LISTENING = ROOT / "tests/scripts/listening.py"


def test_every_kind_of_job_runs_by_hand_without_pickles(tmp_path):
    """Between them they send settings, walkers, plans, checkpoints, results and a refusal."""
    scan = ["H2+", *TINY_RUN, "optimizer.name=adam", "scan.lengths=[1, 1.1]", "-o", tmp_path / "scan"]
    point = tmp_path / "scan/forward-000"
    commands = [
        ["scan", *scan],
        ["dmc", point, "dmc={time_step: 0.01, steps: 4, equilibration: 1}"],
        ["resume", point, "run.seed=5"],
    ]
    launch = [f"run.coordinator=localhost:{free_port()}", "run.processes=2"]
    with contextlib.ExitStack() as stack:
        both = []
        for number in range(2):
            words = json.dumps([[*x, *launch, f"run.process_id={number}"] for x in commands], default=str)
            both.append(stack.enter_context(started(LISTENING, tmp_path / "seen", words)))
        told = [process.communicate(timeout=400) for process in both]
    assert [process.returncode for process in both] == [0, 0], told
    assert [json.loads((tmp_path / f"seen.{number}").read_text()) for number in range(2)] == [
        {"statuses": [0, 0, 2], "hosts": ["127.0.0.1"] * count} for count in (2, 1)
    ], told
    assert result(point)["dmc"]["ranks"] == 2


@pytest.mark.parametrize("address", ["0.0.0.0:29500", "[::]:29500", "0:29500"])
def test_an_address_that_stands_for_every_network_is_refused(address):
    with pytest.raises(InputError, match="every network"):
        resolved(Endpoint.parse(address))


def test_a_port_that_is_taken_is_refused():
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(InputError, match="already in use"):
        free(Endpoint(*taken.getsockname()))
