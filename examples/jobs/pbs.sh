#!/bin/bash -l
# N2 at the production defaults on 2 nodes of 4 GPUs. From the clone: qsub examples/jobs/pbs.sh
#PBS -N n2
#PBS -l select=2:ncpus=32:mpiprocs=4:ngpus=4
#PBS -l place=scatter
#PBS -l walltime=24:00:00
#PBS -j oe
#PBS -k oed

set -e
cd "$PBS_O_WORKDIR"
# Load the modules that ci/setup was run with here.
# These options are Open MPI's; MPICH and Intel MPI take -n 8 -ppn 4.
exec .venv/bin/mpirun -n 8 --map-by ppr:4:node --bind-to none .venv/bin/qmc-mpi run N2 run.device=gpu run.walltime=23:55:00
