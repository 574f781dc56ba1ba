"""Reports on run directories, finished or not. Nothing here imports JAX, takes a lock or changes a run."""
