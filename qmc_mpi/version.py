"""The release number, and those of the packages that results depend on."""

import platform
from contextlib import suppress
from importlib import metadata

__version__ = "0.1.0"


def installed_versions() -> dict[str, str]:
    versions = {"qmc_mpi": __version__, "python": platform.python_version()}
    for package in ("jax", "jaxlib", "numpy", "optax", "pyscf", "mpi4py", "mpi4jax"):
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions
