"""A report's CSV files."""

import json
from typing import Any

from qmc_mpi.config.identity import DMC, EXECUTION, SERIES
from qmc_mpi.reporting.groups import Group
from qmc_mpi.reporting.runs import Run
from qmc_mpi.reporting.states import ELECTRONVOLTS, largest_overlap, wavelength
from qmc_mpi.reporting.summary import UNITS, Summary
from qmc_mpi.reporting.sums import Sum
from qmc_mpi.reporting.text import csv_text

_UNIT_NAMES = [unit.lower().replace("/", "_per_") for unit in UNITS]
_SUM_COLUMNS = [
    "sum",
    *(f"{what}_{unit}" for unit in _UNIT_NAMES for what in ("energy", "error")),
    *("seed_error_ha", "warnings", "method", "vmc_energy_ha", "vmc_error_ha", "hf_energy_ha"),
    *("reference_energy_ha", "reference_uncertainty_ha", "reference"),
]
_SEED_COLUMNS = (
    "calculation formula charge multiplicity network runs seeds energy energy_error scatter keys warnings"
)
# They have columns of their own, are too long for one, or do not bear on the energy.
_UNLISTED = (
    EXECUTION | DMC | SERIES | {"run.seed", "molecule.atoms", "molecule.ecp_tables", "evaluate.neighbours"}
)


def sheets(summary: Summary) -> dict[str, str]:
    """By file name."""
    keys = _differing_keys(summary.runs)
    runs = [_run_row(run) | _settings(run, keys) for run in summary.runs]
    for key, cause in summary.damaged.items():
        runs.append(dict.fromkeys(runs[0]) | {"run": key, "key": key, "status": "failed", "cause": cause})
    seeds = [[*_seed_row(group), *_shared(group, keys)] for group in summary.groups]
    states = [_state_row(run, rank) for run in summary.runs for rank in range(len(run.states))]
    spectra = {"states.csv": csv_text(list(states[0]), [list(x.values()) for x in states])} if states else {}
    features = [[key, *each] for key, own in summary.features.items() for each in own]
    header = ["key", "quantity", "value", "error", "unit", "remark"]
    structure = {"structure.csv": csv_text(header, features)} if features else {}
    return (
        spectra
        | structure
        | {
            "runs.csv": csv_text(list(runs[0]), [list(row.values()) for row in runs]),
            "seeds.csv": csv_text([*_SEED_COLUMNS.split(), *keys], seeds),
            "sums.csv": csv_text(_SUM_COLUMNS, map(_sum_row, summary.sums)),
        }
    )


def _differing_keys(runs: list[Run]) -> list[str]:
    first, *others = (run.settings.flat() for run in runs)
    return [key for key in first if key not in _UNLISTED and any(x[key] != first[key] for x in others)]


def _settings(run: Run, keys: list[str]) -> dict[str, Any]:
    values = run.settings.flat()
    return {key: json.dumps(x) if isinstance(x := values[key], list | tuple | dict) else x for key in keys}


def _shared(group: Group, keys: list[str]) -> list[Any]:
    """Empty where the seeds differ, as in the steps that each fitted into a budget."""
    rows = [_settings(run, keys) for run in group.runs]
    return [rows[0][key] if all(row[key] == rows[0][key] for row in rows) else None for key in keys]


def _run_row(run: Run) -> dict[str, Any]:
    molecule, dmc, verdict = run.molecule, run.dmc or {}, run.result.get("verdict") or {}
    return {
        "run": run.name,
        "formula": molecule.formula,
        "charge": molecule.charge,
        "multiplicity": molecule.multiplicity,
        "network": run.settings.ansatz.name,
        "seed": run.settings.run.seed,
        "train_steps": run.train_steps,
        "state": run.state,
        "provisional": int(run.is_provisional),
        "energy": run.energy,
        "energy_error": run.error,
        "variance": run.variance,
        "hf_energy": run.hf_energy,
        "reference_energy": run.reference and run.reference.energy,
        "dmc_energy": dmc.get("energy"),
        "dmc_energy_error": dmc.get("energy_error"),
        "warnings": " | ".join(run.warnings),
        "key": run.key,
        "status": run.condition.status,
        "cause": run.condition.cause,
        "limit": verdict.get("limit"),
        "correlation_share": verdict.get("share"),
        **{key: run.result.get(key) for key in ("ranks", "device", "date")},
        "wall_seconds": run.wall_seconds,
        "training_seconds": run.training_seconds and round(run.training_seconds, 3),
    }


def _state_row(run: Run, rank: int) -> dict[str, Any]:
    state = run.states[rank]
    measured = ("energy", "excitation_energy", "oscillator_strength", "spin_squared")
    return {
        "run": run.name,
        "state": rank,
        **{key: state[key] for name in measured for key in (name, f"{name}_error")},
        "excitation_ev": ELECTRONVOLTS * state["excitation_energy"],
        "excitation_error_ev": ELECTRONVOLTS * state["excitation_energy_error"],
        "wavelength_nm": wavelength(state),
        "largest_overlap": largest_overlap(run.states, rank),
        "key": run.key,
    }


def _seed_row(group: Group) -> list[Any]:
    molecule = group.first.molecule
    return [
        *(group.name, molecule.formula, molecule.charge, molecule.multiplicity),
        *(group.first.settings.ansatz.name, len(group.runs)),
        " ".join(str(run.settings.run.seed) for run in group.runs),
        *(group.energy, group.error, group.scatter),
        " | ".join(run.key for run in group.runs),
        " | ".join(["It is provisional."] * group.first.is_provisional + Sum("", {group: 1}).term_warnings),
    ]


def _sum_row(each: Sum) -> list[Any]:
    best, guess = each.best, each.reference
    return [
        each.text,
        *(size * x for size in UNITS.values() for x in (best.energy, best.error)),
        *(
            best.error_from_seeds,
            " | ".join(each.all_warnings),
            each.method,
            *each.vmc[:2],
            each.hartree_fock,
        ),
        *((guess.energy, guess.uncertainty, guess.name) if guess else (None,) * 3),
    ]
