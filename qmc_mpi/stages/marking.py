"""Takes the marks of a script's function, which stand for it in a run directory, since that holds no code.

Stored runs depend on the probes and the weights, so these must never change.
"""

import hashlib
import math
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal, jaxprs_in_params

from qmc_mpi.ansatz.psi import Amplitude, Context, Psi
from qmc_mpi.chunks import map_in_chunks
from qmc_mpi.errors import InputError
from qmc_mpi.molecule.molecule import Molecule
from qmc_mpi.steps.script_parts import scripts_observable, scripts_potential
from qmc_mpi.storage.marks import Marks
from qmc_mpi.version import __version__

_PROBES, _SUMS = 1024, 8  # each mark is a weighted sum over a share of the probes
_AT_A_TIME = 16


class Marked(NamedTuple):
    marks: Marks
    digest: str  # of the traced program, which tells whether this process may reuse a compiled step
    size: int  # how many numbers it returns


def probes(molecule: Molecule) -> np.ndarray:
    """(probe, N, 3): each electron near a nucleus, from a tenth of a bohr in the first to ten in the last."""
    shape = (_PROBES, molecule.n_electrons)
    centres = np.zeros((1, 3)) if molecule.is_gas else molecule.centred_coordinates
    atoms = np.indices(shape).sum(0) % len(centres)
    scatter = _scatter(3 * math.prod(shape)).reshape(*shape, 3)
    return centres[atoms] + np.geomspace(0.1, 10, _PROBES)[:, None, None] * scatter


def marked_potential(potential: Callable[..., Any], molecule: Molecule) -> Marked:
    terms = potential_terms(potential, molecule, probes(molecule))
    if not np.isfinite([*terms.values()]).all():
        raise InputError(
            "the script's potential is not finite at ordinary positions. Leave out each electron's distance "
            "to itself, and replace a hard wall by a steep one."
        )
    return _marked(partial(scripts_potential, potential), molecule, terms)


def potential_terms(
    potential: Callable[..., Any], molecule: Molecule, at: np.ndarray
) -> dict[str, np.ndarray]:
    with _explained("potential", potential, "(electrons, nuclei)"):
        return _mapped(partial(scripts_potential, potential), molecule, at)


def marked_observable(name: str, observable: Callable[..., Any], molecule: Molecule) -> Marked:
    def amplitude(_: Context, electrons: Any) -> Amplitude:
        decays = 1 + 0.1 * np.arange(len(electrons))
        return Amplitude(jnp.ones(()), -jnp.sqrt(1 + (electrons**2).sum(1)) @ decays)

    def value(context: Context, electrons: jax.Array) -> jax.Array:
        return scripts_observable(name, observable, Psi(amplitude, context, molecule.n_up), electrons)

    def folded(context: Context, electrons: jax.Array) -> dict[str, jax.Array]:
        found = value(context, electrons)
        return {
            str(found.shape): jnp.where(jnp.isfinite(found), found, 0).ravel() @ (2 + _scatter(found.size))
        }

    with _explained(f"observable {name}", observable, "(psi, electrons)"):
        values = _mapped(folded, molecule, probes(molecule))
    return _marked(value, molecule, values)


def _marked(function: Callable[..., Any], molecule: Molecule, values: dict[str, np.ndarray]) -> Marked:
    arguments = Context.of(molecule, np.float64), np.zeros((molecule.n_electrons, 3))
    with jax.enable_x64(True), jax.disable_jit(False):
        traced = jax.make_jaxpr(function)(*arguments)
    arrays = [np.asarray(array) for array in _constants(traced)]
    digest = hashlib.sha256(
        b"".join([f"{[*values]} {traced}".encode(), *(array.tobytes() for array in arrays)])
    )
    finite = (np.where(np.isfinite(array), array, 0).ravel() for array in arrays)
    marks = Marks(
        values={
            name: (x * (2 + _scatter(_PROBES))).reshape(_SUMS, -1).sum(1).tolist()
            for name, x in values.items()
        },
        constants=sorted({float((x @ (2 + _scatter(x.size))).real) for x in finite}),
        traced_by=f"qmc_mpi {__version__}, JAX {jax.__version__}",
    )
    return Marked(marks, digest.hexdigest(), sum(out.size for out in traced.out_avals))


def _constants(program: Any) -> Iterator[Any]:
    """The numbers and arrays that a traced program, and any that it calls, holds."""
    yield from (array for array in getattr(program, "consts", ()) if jnp.issubdtype(array.dtype, jnp.number))
    jaxpr = getattr(program, "jaxpr", program)
    for given in (*jaxpr.outvars, *(given for equation in jaxpr.eqns for given in equation.invars)):
        if isinstance(given, Literal):
            yield given.val
    for equation in jaxpr.eqns:
        closed = [each for each in equation.params.values() if hasattr(each, "consts")]
        for inner in closed or jaxprs_in_params(equation.params):
            yield from _constants(inner)


def _mapped(function: Callable[..., Any], molecule: Molecule, at: np.ndarray) -> Any:
    of_walker = partial(function, Context.of(molecule, np.float64))
    with jax.enable_x64(True), jax.disable_jit(False), jax.debug_nans(False):
        return jax.device_get(jax.jit(lambda at: map_in_chunks(of_walker, at, _AT_A_TIME))(at))


@contextmanager
def _explained(what: str, function: Any, signature: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        file = getattr(getattr(function, "__code__", None), "co_filename", None)
        lines = [
            frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file
        ]
        cause = str(error).partition("\n")[0][:130].rstrip(".")
        remedy = f"It takes {signature} of one walker, and must use jax.numpy, with jnp.where in place of if."
        if "'dict'" in cause:
            remedy = 'coulomb returns a dict of terms. Add yours as in coulomb(...) | {"field": energy}.'
        place = f" in line {lines[-1]}" if lines else ""
        raise InputError(
            f"the script's {what} fails{place} ({type(error).__name__}: {cause}). {remedy}"
        ) from None


def _scatter(count: int) -> np.ndarray:
    """Irregular numbers between -1 and 1, made from whole ones so that every machine gives the same."""
    return 7919 * (np.arange(1, count + 1) % 1_000_003) ** 2 % 1_000_003 / 500_001.5 - 1
