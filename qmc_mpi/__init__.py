"""Neural-network quantum Monte Carlo in JAX, data-parallel over MPI.

Importing this package starts neither MPI nor a JAX device.
"""

from qmc_mpi.version import __version__

__all__ = ["__version__"]
