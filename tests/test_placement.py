"""Launchers, cores and cards, as pure functions."""

from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from qmc_mpi.config.run_settings import RunSettings
from qmc_mpi.errors import InputError
from qmc_mpi.parallel.hardware import Hardware, claim_devices
from qmc_mpi.parallel.launchers import Launch, detect_launch
from qmc_mpi.parallel.mpi_library import MpiLibrary, choose_gpu_transport
from qmc_mpi.parallel.placement import Card, Seat, crowding, share_cards, share_cores


def variables(text):
    return dict(pair.split("=") for pair in text.split())


BATCH_SCRIPT = variables("SLURM_NTASKS=8 SLURM_PROCID=0 SLURM_LOCALID=0")
# What ranks inherit when mpirun reaches its nodes through srun.
OUTER_STEP = BATCH_SCRIPT | variables("SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=2")
HYDRA = "PMI_RANK=5 PMI_SIZE=8 MPI_LOCALRANKID=1 MPI_LOCALNRANKS=4"


@pytest.mark.parametrize("inherited", [{}, BATCH_SCRIPT, OUTER_STEP])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        (
            "Open MPI",
            "OMPI_COMM_WORLD_RANK=5 OMPI_COMM_WORLD_SIZE=8 OMPI_COMM_WORLD_LOCAL_RANK=1 PMIX_RANK=5",
        ),
        ("MPICH", HYDRA),
        ("Intel MPI", f"{HYDRA} I_MPI_ROOT=/opt/intel"),
        ("MVAPICH", "MV2_COMM_WORLD_RANK=5 MV2_COMM_WORLD_SIZE=8 MV2_COMM_WORLD_LOCAL_RANK=1"),
        ("MVAPICH", "MVP_COMM_WORLD_RANK=5 MVP_COMM_WORLD_SIZE=8 MVP_COMM_WORLD_LOCAL_RANK=1"),
        ("Cray PALS", "PALS_RANKID=5 PMI_SIZE=8 PALS_LOCAL_RANKID=1"),
        ("jsrun", "JSM_NAMESPACE_RANK=5 JSM_NAMESPACE_SIZE=8 JSM_NAMESPACE_LOCAL_RANK=1"),
        ("Flux", "FLUX_TASK_RANK=5 FLUX_JOB_SIZE=8 FLUX_TASK_LOCAL_ID=1 PMI_RANK=5 PMI_SIZE=8"),
        ("srun", "SLURM_PROCID=5 SLURM_STEP_NUM_TASKS=8 SLURM_LOCALID=1 PMI_RANK=5 PMI_SIZE=8"),
    ],
)
def test_each_launcher_is_read_whatever_it_inherits_from_slurm(name, text, inherited):
    launch = detect_launch(inherited | variables(text))
    assert (launch.launcher, launch.rank, launch.size, launch.local_rank) == (name, 5, 8, 1)


def test_launchers_that_give_no_size():
    assert detect_launch(variables("PMIX_RANK=3")) == Launch("PMIx", 3, None)
    assert detect_launch(variables("PALS_RANKID=3 PMI_LOCAL_RANK=1")) == Launch("Cray PALS", 3, None, 1)


def test_srun_gives_each_nodes_task_count():
    step = OUTER_STEP | {"SLURM_STEP_TASKS_PER_NODE": "4(x2),3"}
    assert [detect_launch(step | {"SLURM_NODEID": node}).local_size for node in "012"] == [4, 4, 3]


def test_flux_spreads_its_tasks_evenly():
    assert detect_launch(variables("FLUX_TASK_RANK=0 FLUX_JOB_SIZE=8 FLUX_JOB_NNODES=2")).local_size == 4


def test_a_lone_process_in_an_allocation_is_no_launch():
    shell = OUTER_STEP | variables("SLURM_PTY_PORT=4000 PMI_RANK=0 PMI_SIZE=2")
    assert detect_launch({}) is detect_launch(BATCH_SCRIPT) is None
    assert detect_launch(OUTER_STEP | {"SLURM_STEP_ID": "4294967290"}) is None
    assert detect_launch(shell, has_terminal=True) is None
    # A step started from that shell inherits its variables, but not its terminal.
    assert detect_launch(shell).size == 2
    assert detect_launch(shell | variables(HYDRA), has_terminal=True).size == 8


@given(st.integers(1, 20), st.integers(1, 20))
def test_ranks_divide_the_cores_evenly_and_share_none_if_there_are_enough(cores, ranks):
    seats = share_cores([Seat("node", tuple(range(cores)))] * ranks)
    assert sum(len(seat.cores) / seat.core_sharers for seat in seats) == pytest.approx(cores)
    assert max(len(seat.cores) for seat in seats) - min(len(seat.cores) for seat in seats) <= 1
    assert ranks > cores or sorted(core for seat in seats for core in seat.cores) == list(range(cores))


def test_a_launchers_binding_is_kept():
    bound = [Seat("a", (0, 1)), Seat("a", (4, 5)), Seat("a", (4, 5)), Seat("b", (0, 1))]
    assert [seat.cores for seat in share_cores(bound)] == [(0, 1), (4,), (5,), (0, 1)]


def cards(*views, most=1, may_share=False):
    """Each view is 'NODE ENTRY,ENTRY'; ENTRY:IDENTITY gives a card an identity of its own."""
    seats = [
        Seat(node, (0,), tuple(Card(card.split(":")[0], card.split(":")[-1]) for card in listed.split(",")))
        for node, listed in map(str.split, views)
    ]
    given = share_cards(seats, most=most, may_share=may_share)
    return [",".join(card.entry for card in seat.cards) + "*" * (seat.card_sharers - 1) for seat in given]


def test_cards_go_by_node_local_rank_and_are_never_renumbered():
    assert cards("a 3,GPU-x,7", "b 3,MIG-y", "a 3,GPU-x,7", "b 3,MIG-y") == ["3", "3", "GPU-x", "MIG-y"]


def test_one_card_a_task_is_left_alone():
    assert cards("a 1", "a 0") == ["1", "0"]
    assert cards("a 0:GPU-x", "a 0:GPU-y") == ["0", "0"]


def test_pmap_divides_a_nodes_cards():
    assert cards("a 0,1,2,3,4", "a 0,1,2,3,4", most=None) == ["0,1", "2,3"]


def test_more_ranks_than_cards_needs_consent():
    with pytest.raises(InputError, match="3 ranks on one node were given 2 GPUs"):
        cards("a 0,1", "a 0,1", "a 0,1")
    assert cards("a 0,1", "a 0,1", "a 0,1", may_share=True) == ["0*", "1", "0*"]


@pytest.mark.parametrize(
    ("platform", "version", "named"),
    [("gpu", "PJRT C API\nrocm 60400", "ROCm"), ("tpu", "", "TPU"), ("gpu", "cuda 13000", None)],
)
def test_untested_devices_are_named(platform, version, named):
    device = SimpleNamespace(platform=platform, client=SimpleNamespace(platform_version=version))
    warnings = Hardware((device,), Seat("a", (0,))).warnings
    assert [f"never been tested on {named}" in warning for warning in warnings] == [True] * bool(named)


@pytest.mark.parametrize(
    ("version", "option"),
    [
        ("Open MPI v4.1.4", "pmix"),
        ("MPICH Version: 4.0.2", "pmi2"),
        ("MPI VERSION : CRAY MPICH version 8.1", "cray_shasta"),
    ],
)
def test_srun_is_told_each_librarys_interface(version, option):
    assert MpiLibrary(version).srun_option == f"--mpi={option}"


@pytest.mark.parametrize(
    ("setting", "variable", "aware", "walled_off", "direct"),
    [
        (None, None, True, False, True),
        (None, None, True, True, False),
        (True, None, True, True, True),
        (None, None, False, False, False),
        (None, "1", False, False, True),
        (False, "1", True, False, False),
    ],
)
def test_device_pointers_need_the_librarys_or_the_users_word(
    monkeypatch, setting, variable, aware, walled_off, direct
):
    environment = {"MPI4JAX_USE_CUDA_MPI": variable} if variable else {}
    monkeypatch.setattr("qmc_mpi.parallel.mpi_library.os", SimpleNamespace(environ=dict(environment)))
    monkeypatch.setattr("qmc_mpi.parallel.mpi_library._is_cuda_aware", lambda: aware)
    # An earlier job's choice must not pass for the user's.
    choose_gpu_transport(not direct, cards_are_walled_off=False)
    assert choose_gpu_transport(setting, cards_are_walled_off=walled_off) is direct


def test_one_node_whose_ranks_cannot_open_each_others_cards_counts_for_all():
    def walls(*views):
        seats = [Seat(node, (0,), (Card("0", own),), reachable=tuple(all_)) for node, own, all_ in views]
        return {seat.is_walled_off for seat in share_cards(seats, most=1, may_share=False)}

    open_nodes = [("x", "a", "ab"), ("x", "b", "ab"), ("y", "c", "c")]
    assert walls(*open_nodes) == {False}
    assert walls(*open_nodes, ("y", "d", "d")) == {True}


def test_shards_on_one_core_are_noticed():
    def ranks(*places):
        return [{"host": host, "core_ids": cores} for host, cores in places]

    assert crowding(ranks(("x", [0]), ("x", [1]), ("y", [0])), 3) is None
    assert "2 shards share 1 core(s) on y" in crowding(ranks(("x", [0]), ("y", [3]), ("y", [3])), 3)
    assert "4 shards share 2 core(s)" in crowding(ranks(("x", [0, 1])), 4)


def test_a_card_that_cuda_had_already_seen_is_not_used_in_silence(monkeypatch):
    monkeypatch.setattr("jax.local_devices", lambda backend: [SimpleNamespace(platform="gpu")] * 4)
    with pytest.raises(InputError, match=r"pinned to 1 GPU.*JAX sees 4"):
        claim_devices(RunSettings(), Seat("a", (0,), (Card("2", "2"),)))
