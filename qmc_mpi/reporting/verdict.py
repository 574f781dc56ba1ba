"""result.json's verdict, as text."""

from collections.abc import Mapping
from typing import Any

from qmc_mpi.reporting.durations import about

_CAUSES = {
    "unbound": "The last electron is not bound, so this is no state of the ion, and no setting will help",
    "spin": "The limit is the spin, which is not pure",
    "steps": "The limit is the number of training steps",
    "walkers": "The limit is the number of walkers, which leaves the steps noisy",
    "network": "The limit is the size of the network, with which more steps gain little",
    "sampling": "The limit is the error bar, which is too large to show how good the wavefunction is",
    "none": "The energy is within chemical accuracy of the reference",
}


def reference_name(reference: Mapping[str, Any]) -> str:
    return f"{reference['method'].upper()}/{reference['zetas']}"


def verdict_lines(result: Mapping[str, Any]) -> list[str]:
    """None for a result without an energy, or from a release without verdicts."""
    if not (verdict := result.get("verdict")):
        return []
    lines = []
    if (gained := verdict["correlation_energy"]) is not None:
        line = f"Correlation energy gained: {-1e3 * gained:.1f} +/- {1e3 * result['energy_error']:.1f} mHa"
        if verdict["share"] is not None:
            line += f", which is {verdict['share']:.1%} of that to {verdict['target']}"
            line += f", {verdict['target_energy']:.4f} Ha"
        elif not (result.get("reference") or result.get("cell", {}).get("rs")):
            line += ", with the error of Hartree-Fock's small basis"
        lines.append(line + ".")
    return [
        *lines,
        f"Verdict{', of the ground state' if 'states' in result else ''}: {verdict_sentences(verdict)}",
    ]


def verdict_sentences(verdict: Mapping[str, Any]) -> str:
    text = f"{_CAUSES[verdict['limit']]}."
    if verdict["command"]:
        cost = "" if verdict["seconds"] is None else f", which takes {about(verdict['seconds'])}"
        text += f" Run '{verdict['command']}'{cost}."
    return text
