"""The only code that knows of MPI, pmap, launchers and GPUs.

`team` and `launch` join the processes and import no JAX; `start` then claims devices and gives a backend.
"""
