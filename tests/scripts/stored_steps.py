"""Lets the tests' processes hand compiled steps to one another. Most of a tiny job is spent tracing them.

A step is known by what it closes over, its arguments' types, and the settings that tracing it read. So this
does not suit a script that patches what a step calls, or whose network reads variables of its module.
Another script calls `install`. Run by itself, this is qmc-mpi.
"""

import fcntl
import hashlib
import io
import json
import os
import pickle
import sys
import uuid
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from types import FunctionType
from unittest import mock

import jax
from jax.experimental import serialize_executable
from jaxlib.cpu import _lapack
from pydantic import BaseModel

from qmc_mpi.cli import main
from qmc_mpi.parallel import start
from qmc_mpi.parallel.compilation_cache import SharedStore


def install():
    if os.environ.get("QMC_TEST_SHORTCUTS"):
        start.build_backend = storing_backend


def storing_backend(*arguments, build=start.build_backend):
    backend = build(*arguments)
    if backend.name == "mpi" and not backend.team.is_part_of_launch:
        from mpi4py import MPI

        # The handle is compiled in, and only this one's is the same for every rank and job.
        backend._communicator = MPI.COMM_WORLD
    if backend.name != "pmap":
        backend.compile = lambda step, original=backend.compile: StoredStep(step, original(step), backend)
    return backend


class StoredStep:
    def __init__(self, step, jitted, backend):
        self._step, self._jitted, self._backend, self._executables = step, jitted, backend, {}
        self.trace = jitted.trace

    def __call__(self, *arguments):
        if jax.config.jax_disable_jit or not jax.config.jax_compilation_cache_dir:
            return self._jitted(*arguments)
        leaves, structure = jax.tree.flatten(arguments)
        if (types := (structure, *map(jax.typeof, leaves))) not in self._executables:
            self._executables[types] = self._find_or_compile(arguments, types)
        if self._backend.name != "mpi":
            return self._executables[types](*arguments)
        # This backend binds the rank, and the usual call forgets the token that orders MPI's calls.
        return jax.stages.Compiled.call(self._executables[types]._params, *self._jitted.args, *arguments)[0]

    def _find_or_compile(self, arguments, types):
        closure = Fingerprint(self._step, repr(types), circumstances(self._backend))
        folder = Path(os.environ["XDG_CACHE_HOME"], "steps", closure.digest)
        folder.mkdir(parents=True, exist_ok=True)
        with (folder / "lock").open("w") as lock:
            # One rank compiles, and the others wait for it.
            fcntl.flock(lock, fcntl.LOCK_EX)
            for entry in folder.glob("*.json"):
                if all(closure.values(*name) == x for name, x in json.loads(entry.read_text())):
                    return loaded(entry.with_suffix(".step"))
            # What JAX has loaded from its own cache, it cannot write out again.
            with settings_read() as names, mock.patch.object(SharedStore, "get", return_value=None):
                executable = self.trace(*arguments).lower().compile()
            entry = folder / uuid.uuid4().hex
            entry.with_suffix(".step").write_bytes(pickle.dumps(serialize_executable.serialize(executable)))
            entry.write_text(json.dumps([(name, closure.values(*name)) for name in names]))
            entry.rename(entry.with_suffix(".json"))
        return loaded(entry.with_suffix(".step"))


@lru_cache(100)
def loaded(path):
    # Otherwise done by lowering.
    _lapack.initialize()
    return serialize_executable.deserialize_and_load(*pickle.loads(path.read_bytes()))


def circumstances(backend):
    communicator = backend._communicator.handle if backend.name == "mpi" else None
    modes = jax.__version__, jax.config.jax_enable_x64, jax.config.jax_default_matmul_precision
    flags = os.environ.get("XLA_FLAGS"), backend.hardware.compiler_options
    return backend.name, backend.shards, backend.hardware.platform, communicator, modes, flags


class Fingerprint(pickle.Pickler):
    """Of everything in some objects but their settings, which `values` gives one by one."""

    def __init__(self, *objects):
        super().__init__(stream := io.BytesIO())
        # Without its memo, a pickle does not depend on which equal objects are the same one.
        self.fast, self._sections = True, []
        self.dump(objects)
        self.digest = hashlib.sha256(stream.getvalue()).hexdigest()

    def persistent_id(self, thing):
        if isinstance(thing, BaseModel):
            self._sections.append(thing)
            return type(thing), [value for _, value in thing if isinstance(value, BaseModel)]
        if isinstance(thing, FunctionType) and "<" in f"{thing.__module__}.{thing.__qualname__}":
            cells, code = [cell.cell_contents for cell in thing.__closure__ or ()], thing.__code__
            return code.co_filename, [*code.co_positions()], cells, thing.__defaults__, thing.__kwdefaults__
        return None

    def values(self, kind, name):
        found = [getattr(section, name) for section in self._sections if type(section).__name__ == kind]
        return [repr(value) for value in found if not (isinstance(value, BaseModel) or callable(value))]


@contextmanager
def settings_read():
    """Yields a set of (class, attribute). Whatever takes a section whole reads its __dict__."""
    names = set()

    def read(section, name):
        value = object.__getattribute__(section, name)
        names.add((type(section).__name__, name))
        return value

    with mock.patch.object(BaseModel, "__getattribute__", read):
        yield names


if __name__ == "__main__":
    install()
    sys.exit(main())
