"""A pytest plugin: how pytest-xdist spreads the tests, a file at a time."""

import os

import pytest

# They start first, so that none is left running alone at the end.
LONGEST_FILES = [
    "slurm",
    "packages",
    "builds",
    "hangs",
    "methods",
    "run",
    "dmc",
    "observables",
    "bench",
    "manual",
    "stopping",
    "api",
]
MOST_PROCESSES = 8


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers(config):
    """One more than there are cores, since many tests wait. None for one file, or to see what is printed."""
    if config.option.capture == "no" or [name for name in config.args if ".py" in name] == config.args[:1]:
        return 0
    return min((os.cpu_count() or 1) + 1, MOST_PROCESSES)


def pytest_collection_modifyitems(items):
    places = {f"test_{name}": place for place, name in enumerate(LONGEST_FILES)}
    items.sort(key=lambda item: places.get(item.path.stem, len(places)))
