"""What `import qmc_mpi` offers to scripts. docs/python.md describes it."""
