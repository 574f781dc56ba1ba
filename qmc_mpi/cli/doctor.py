"""What `doctor` shows."""

import json
from argparse import Namespace
from functools import partial

from qmc_mpi.config.run_settings import RunSettings
from qmc_mpi.errors import InputError
from qmc_mpi.parallel.doctor import Examination, Findings
from qmc_mpi.parallel.hardware import describe_rank
from qmc_mpi.parallel.launch import speaks_without_team
from qmc_mpi.parallel.team import Team
from qmc_mpi.storage.journal import show


def examine(team: Team, settings: RunSettings, arguments: Namespace) -> None:
    examination = Examination(team)
    examination.run(settings, partial(_present, arguments))

    def conclude() -> None:
        findings = examination.findings()
        _present(arguments, findings)
        for check in findings["checks"]:
            if not check["ok"]:
                raise InputError(f"the {check['name']} check failed: {check['detail']}")

    team.on_leader(conclude)


def show_failed_launch(arguments: Namespace, error: InputError) -> None:
    if speaks_without_team():
        examination = Examination(Team())
        examination.note("launch", error, ok=False)
        _present(arguments, examination.findings())


def _present(arguments: Namespace, findings: Findings) -> None:
    lines = [
        ", ".join(f"{name} {version}" for name, version in findings["versions"].items()),
        f"MPI library: {findings['mpi_library'] or 'none'}; launcher: {findings['launcher'] or 'none'}",
        *([f"Sums travel by {findings['gpu_transport']}"] if findings["gpu_transport"] else []),
        *map(describe_rank, findings["ranks"]),
        *(
            f"{'ok' if check['ok'] else 'FAILED':6} {check['name']}: {check['detail']}"
            for check in findings["checks"]
        ),
    ]
    text = json.dumps(findings, indent=2) if arguments.json else "\n".join(lines)
    show(text + "\n")
