"""Run directories whose numbers are made up, so that every figure of a report is known."""

import csv
import json

from processes import result

from qmc_mpi.config.loading import load
from qmc_mpi.storage.run_directory import RunDirectory


def made_up(path, system, energy, error=0.001, *overrides, steps=40):
    """Finished, unless `energy` is None."""
    directory = RunDirectory(path)
    directory.create(load(system, ["train.steps=40", *overrides]).settings)
    rows = [f"{n},{(energy or -1) + 0.1 * (-1) ** n},0.5,0.52,0.1\n" for n in range(1, steps + 1)]
    directory.table("train").write_text("step,energy,variance,acceptance,seconds\n" + "".join(rows))
    if energy is not None:
        directory.table("evaluate").write_text(directory.table("train").read_text())
        numbers = {"energy": energy, "energy_error": error, "variance": 0.5, "hf_energy": energy + 0.1}
        measured = {"checkpoint": "", "train_steps": steps, "parameters_sha256": "0", "evaluation": 1}
        directory.write_result(numbers | measured | {"warnings": []})
    return str(path)


def amend(path, **fields):
    (path / "result.json").write_text(json.dumps(result(path) | fields))


def table(path):
    with path.open() as file:
        return list(csv.DictReader(file))
