"""Job scripts for Slurm, PBS and LSF."""
