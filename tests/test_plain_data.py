"""What processes that were started by hand send one another."""

import io
import json
import pickle
from argparse import Namespace
from pathlib import Path

import numpy as np
import optax
import pytest

from qmc_mpi.config.loading import load
from qmc_mpi.errors import QmcError, WriteFailed
from qmc_mpi.molecule.hartree_fock import solve_hartree_fock
from qmc_mpi.parallel.plain_data import decode, encode
from qmc_mpi.sampling.streams import Stream
from qmc_mpi.sampling.walkers import Walkers


@pytest.mark.parametrize(
    "value",
    [
        [None, True, 2**70, -0.0, float("inf"), "a\nb\udcff", ("list", ["dict"])],
        {(1, "a"): frozenset({2}), Path("a b/c"): {3}},
        Namespace(command="run", overrides=["a=1"]),
        Walkers(np.arange(12, dtype=np.float32).reshape(2, 2, 3).T, np.zeros((0, 3), np.int32)),
        [np.float64(0.1), np.int32(3), np.True_, np.array(2.5)],
        WriteFailed("the disk is full"),
        Stream.TRAIN,
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_value_arrives_with_its_types(value):
    assert repr(decode(encode(value))) == repr(value)


def test_hartree_focks_solution_arrives_whole():
    sent = solve_hartree_fock(load("H2").molecule, "uhf", "sto-3g")
    np.testing.assert_equal(decode(encode(sent)), sent)


def test_a_calculation_arrives_whole_and_knows_which_settings_were_stated():
    sent = load("LiH", ["molecule.ecp={Li: ccecp}", "train.steps=7"])
    found = decode(encode(sent))
    assert (repr(found), found.settings) == (repr(sent), sent.settings)
    assert found.settings.stated_keys() == sent.settings.stated_keys()


@pytest.mark.parametrize(
    "value", [print, optax.EmptyState(), io.BytesIO()], ids=["function", "tuple", "file"]
)
def test_only_data_is_sent(value):
    with pytest.raises(TypeError, match="not plain data"):
        encode(value)


def record(module, name):
    return json.dumps([["record", module, name, ["tuple"]], 0]).encode()


def array_of_objects():
    stream = io.BytesIO()
    np.save(stream, np.array([None]))
    return b'[["array", 0], 1]\n' + stream.getvalue()


@pytest.mark.parametrize(
    "message",
    [
        pickle.dumps([1, 2]),
        array_of_objects(),
        encode(np.ones(9))[:-8],
        record("collections", "OrderedDict"),
        record("qmc_mpi.storage.atomic", "Path"),
        record("qmc_mpi.version", "installed_versions"),
        record("qmc_mpi.parallel.team", "Team"),
        record("qmc_mpi.__main__", "main"),
    ],
    ids=["pickle", "objects", "cut short", "foreign", "imported", "function", "no record", "program"],
)
def test_only_data_is_received(message):
    with pytest.raises(QmcError, match="not this program's data"):
        decode(message)
