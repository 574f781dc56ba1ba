"""A pytest plugin: which tests are quick, and how pytest-xdist spreads them all, a file at a time."""

import os

import pytest

# They start first, so that none is left running alone at the end.
LONGEST_FILES = [
    "slurm",
    "packages",
    "builds",
    "hangs",
    "methods",
    "ranged_runs",
    "states",
    "shared_scans",
    "solids",
    "dmc",
    "debug",
    "bench",
    "manual",
    "campaigns",
    "observables",
    "api",
    "run",
    "anchored",
    "ranged",
    "dealing",
    "backends",
    "two_hosts",
    "stopping",
    "dmc_scales",
    "compilation_cache",
    "networks",
]
# The mathematics, the readers, and real jobs on two ranks that stop and resume.
QUICK_FILES = """
    attention_networks choices crystal_input differences ferminet geometries kfac local_energy placement
    plain_data progress pseudopotentials recipes resume right_molecule sampling spring statistics
    text_files training_step
"""
MOST_PROCESSES = 8


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers(config):
    """One more than there are cores, since many tests wait. None for one file, or to see what is printed."""
    if config.option.capture == "no" or [name for name in config.args if ".py" in name] == config.args[:1]:
        return 0
    return min((os.cpu_count() or 1) + 1, MOST_PROCESSES)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.stem.removeprefix("test_") in QUICK_FILES.split() and not item.get_closest_marker(
            "accuracy"
        ):
            item.add_marker("quick")
    places = {f"test_{name}": place for place, name in enumerate(LONGEST_FILES)}
    items.sort(key=lambda item: places.get(item.path.stem, len(places)))
