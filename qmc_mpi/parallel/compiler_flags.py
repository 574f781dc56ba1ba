"""How XLA is asked to compile for a CPU. Its defaults make these kernels many times slower."""

import os
from typing import Any

import jaxlib.version

from qmc_mpi.parallel.jax_internals import devices_have_started

_FLAGS = {
    # YNNPACK's matmuls are the quickest, but its reductions over a short axis are far slower than loops.
    "xla_cpu_experimental_ynn_fusion_type": "individual_dot",
    "xla_cpu_prefer_vector_width": "512",
    # LLVM would unroll a loop over 16 features whole, and then vectorise the loop around it with gathers.
    # The older emitters' loops are as fast, and compile in a third of the time.
    "xla_backend_extra_options": "xla_cpu_disable_loop_unrolling,xla_cpu_disable_new_fusion_emitters",
}
# Before JAX 0.11, this pass removes the barriers of `fusion.materialised` before they have had any effect.
_BEFORE_0_11 = {"xla_disable_hlo_passes": "cse_barrier_expander"}
# As one program's options. The backend's extra options cannot be given so.
_OPTIONS = {
    "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT",
    "xla_cpu_prefer_vector_width": 512,
}
_OWN_VERSIONS = _BEFORE_0_11 if jaxlib.version.__version_info__ < (0, 11) else {}


def with_cpu_flags(given: str) -> str:
    """Adds to the value of XLA_FLAGS. A flag that it already names stays as it is."""
    flags = _FLAGS | _OWN_VERSIONS
    added = [f"--{name}={value}" for name, value in flags.items() if f"--{name}" not in given]
    return " ".join([*added, given]).strip()


def tune_for_cpu() -> None:
    """XLA reads its flags once, when JAX starts its devices."""
    given = os.environ.get("XLA_FLAGS", "").strip()
    # Anything else is the name of a file of flags.
    if (not given or given.startswith("-")) and not devices_have_started():
        os.environ["XLA_FLAGS"] = with_cpu_flags(given)


def missed_cpu_options() -> dict[str, Any]:
    """For a CPU that was started without the flags: by a script, or in place of a GPU that failed."""
    given = os.environ.get("XLA_FLAGS", "")
    return {name: value for name, value in (_OPTIONS | _OWN_VERSIONS).items() if f"--{name}" not in given}
