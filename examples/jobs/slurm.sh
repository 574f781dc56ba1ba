#!/bin/bash -l
# N2 at the production defaults on 2 nodes of 4 GPUs. From the clone: sbatch examples/jobs/slurm.sh
#SBATCH --job-name=n2
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --cpus-per-task=8
#SBATCH --gres=gpu:4
#SBATCH --time=24:00:00
#SBATCH --signal=USR1@300
#SBATCH --output=%x-%j.log

set -e
# Load the modules that ci/setup was run with here.
# --mpi=pmix is for Open MPI; MPICH and Intel MPI take --mpi=pmi2.
exec srun --mpi=pmix --cpus-per-task=8 --kill-on-bad-exit=1 .venv/bin/qmc-mpi run N2 run.device=gpu
