import pytest

from qmc_mpi.errors import InputError
from qmc_mpi.parallel.launch import Launch, detect_launch
from qmc_mpi.parallel.placement import choose_card, share_of_cores

BATCH_SCRIPT = {"SLURM_NTASKS": "8", "SLURM_PROCID": "0", "SLURM_LOCALID": "0"}


def test_a_lone_process_in_an_allocation_is_no_launch():
    assert detect_launch(BATCH_SCRIPT) is None


def test_mpirun_inside_a_job_step_outranks_slurm():
    step = BATCH_SCRIPT | {"SLURM_STEP_NUM_TASKS": "2"}
    assert detect_launch(step) == Launch("srun", 0, 2)
    assert detect_launch(step | {"OMPI_COMM_WORLD_RANK": "3", "OMPI_COMM_WORLD_SIZE": "8"}) == Launch(
        "Open MPI", 3, 8
    )


def test_ranks_share_the_cores_out():
    assert [share_of_cores([2, 3, 4, 5, 9], place, 2) for place in range(2)] == [[2, 3], [4, 5, 9]]
    assert [share_of_cores([0, 1], place, 3) for place in range(3)] == [[0], [1], [0]]


def test_each_rank_takes_its_own_card():
    assert [choose_card(["3", "GPU-ab"], rank, 2, given=True) for rank in range(2)] == ["3", "GPU-ab"]
    assert choose_card(["0"], 1, 2, given=True) == "0"
    with pytest.raises(InputError, match="2 ranks were started on a node with 1 GPU"):
        choose_card(["GPU-ab"], 1, 2, given=False)
