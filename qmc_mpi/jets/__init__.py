"""The forward Laplacian: operations that take a plain array, or a `Jet` that carries its derivatives."""

from qmc_mpi.jets.attention import attention
from qmc_mpi.jets.determinants import log_determinant_sum
from qmc_mpi.jets.displacements import electron_electron, electron_nucleus, track
from qmc_mpi.jets.functions import (
    append_constant,
    concatenate,
    elementwise,
    exp,
    mean_over_electrons,
    mean_over_partners,
    norm,
    of_electrons,
    per_feature,
    standardize,
    stored,
    tanh,
    total,
)
from qmc_mpi.jets.jet import Jet, Sparsity, Value, value_of

__all__ = [
    "Jet",
    "Sparsity",
    "Value",
    "append_constant",
    "attention",
    "concatenate",
    "electron_electron",
    "electron_nucleus",
    "elementwise",
    "exp",
    "log_determinant_sum",
    "mean_over_electrons",
    "mean_over_partners",
    "norm",
    "of_electrons",
    "per_feature",
    "standardize",
    "stored",
    "tanh",
    "total",
    "track",
    "value_of",
]
