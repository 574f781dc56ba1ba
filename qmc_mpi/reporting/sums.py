"""Sums of runs' energies, such as N2 - 2 N, and the reasons to doubt them."""

import math
import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from qmc_mpi.errors import InputError
from qmc_mpi.molecule.atom_lines import with_plain_minus
from qmc_mpi.molecule.formula import formula_in_order, hill_formula
from qmc_mpi.reporting.groups import Group
from qmc_mpi.reporting.mismatches import mismatches, time_step_mismatches
from qmc_mpi.reporting.runs import Potential, Run, Yardstick

_FACTOR = re.compile(r"(\d{1,6}(?:\.\d{1,6})?)(?:/([1-9]\d{0,5}))?\s*[*×]?\s*", re.ASCII)
_END_OF_TERM = r"\s*(?=[-+]|$)"


class Estimate(NamedTuple):
    energy: float
    error: float  # with the seeds' scatter
    error_from_seeds: float | None  # what the scatter alone gives, if every term has several seeds


@dataclass(frozen=True)
class Sum:
    text: str
    factors: dict[Group, float]

    @property
    def runs(self) -> list[Run]:
        return [*{(run.measurement, run.name): run for group in self.factors for run in group.runs}.values()]

    @property
    def method(self) -> str:
        return "DMC" if all(run.dmc for run in self.runs) else "VMC"

    @property
    def vmc(self) -> Estimate:
        return _estimate(self.factors)

    @property
    def best(self) -> Estimate:
        """By its `method`."""
        if self.method == "VMC":
            return self.vmc
        return _estimate({group.by_dmc(): factor for group, factor in self.factors.items()})

    @property
    def hartree_fock(self) -> float | None:
        """In the reference's large bases, if every term has those, and else in the start's."""
        larger = [(group.first.result.get("reference") or {}).get("hf_energy") for group in self.factors]
        for energies in (larger, [group.first.hf_energy for group in self.factors]):
            if None not in energies:
                return math.fsum(x * (y or 0) for x, y in zip(self.factors.values(), energies, strict=True))
        return None

    @property
    def reference(self) -> Yardstick | None:
        """Of each term's best guess at its exact energy."""
        parts = [(x, factor) for group, factor in self.factors.items() if (x := group.first.yardstick)]
        if len(parts) < len(self.factors):
            return None
        # The guesses for one system share their error.
        weights: dict[Yardstick, float] = defaultdict(float)
        for each, factor in parts:
            weights[each] += factor
        return Yardstick(
            " and ".join(dict.fromkeys(each.name for each in weights)),
            math.fsum(factor * each.energy for each, factor in weights.items()),
            math.hypot(*(factor * each.uncertainty for each, factor in weights.items())),
        )

    @property
    def term_warnings(self) -> list[str]:
        return [f"{run.name}: {text}" for run in self.runs for text in run.warnings]

    @property
    def all_warnings(self) -> list[str]:
        return [*self.warnings, *mismatches(self.runs), *self.term_warnings]

    @property
    def warnings(self) -> list[str]:
        atoms: dict[str, float] = defaultdict(float)
        for group, factor in self.factors.items():
            for symbol in group.first.molecule.symbols * group.first.molecule.copies:
                atoms[symbol] += factor
            atoms["electrons of a gas"] += (
                factor * group.first.molecule.is_gas * group.first.molecule.n_electrons
            )
        found = []
        if left := ", ".join(f"{count:g} {symbol}" for symbol, count in atoms.items() if abs(count) > 1e-9):
            found.append(f"The atoms of {self.text} do not balance: {left} left over.")
        found += [
            f"{self.text} takes the ground state below {group.name}, and not the state that it trained. The "
            "run's own states give that excitation energy."
            for group in self.factors
            if group.first.settings.states.below and not group.first.is_provisional
        ]
        if any(group.first.is_provisional for group in self.factors):
            found.append(f"{self.text} rests on a provisional energy.")
        return found + (time_step_mismatches(self.runs) if self.method == "DMC" else [])


def _estimate(factors: dict[Group, float]) -> Estimate:
    # Sampling goes by run, which may be named alone and among its seeds.
    weights: dict[Hashable, float] = defaultdict(float)
    for group, factor in factors.items():
        for run in group.runs:
            weights[run.measurement] += factor * (run.error or 0) / len(group.runs)
    beyond = (factor * math.sqrt(x.error**2 - x.sampling_error**2) for x, factor in factors.items())
    scatters = [factor * (x.scatter or 0) / len(x.runs) ** 0.5 for x, factor in factors.items()]
    return Estimate(
        math.fsum(factor * group.energy for group, factor in factors.items()),
        math.hypot(*weights.values(), *beyond),
        None if any(group.scatter is None for group in factors) else math.hypot(*scatters),
    )


def obvious_sums(groups: Sequence[Group]) -> list[Sum]:
    """Differences from the first run with the same atoms and cores, and molecules less their atoms."""
    # Only the user knows what a script's potential may be compared with.
    groups = [group for group in groups if group.first.settings.potential.is_coulombs]
    # A cell's energy holds an error from its size, which no other run shares.
    groups = [group for group in groups if not group.first.molecule.cell]
    # A run above others only measures their ground state again.
    groups = [group for group in groups if not group.first.settings.states.below]
    by_atoms: dict[frozenset[object], list[Group]] = defaultdict(list)
    for group in groups:
        by_atoms[frozenset(group.first.nuclei.items())].append(group)
    found = [
        Sum(f"{other.name} - {first.name}", {other: 1, first: -1})
        for first, *others in by_atoms.values()
        for other in others
    ]
    for group in groups:
        molecule = group.first.molecule
        counts = group.first.nuclei
        alone = (by_atoms.get(frozenset({(kind, 1)}), []) for kind in counts)
        atoms = [[atom for atom in each if not atom.first.molecule.charge] for each in alone]
        if len(molecule.symbols) > 1 and not molecule.charge and all(len(each) == 1 for each in atoms):
            parts = {atom: count for (atom,), count in zip(atoms, counts.values(), strict=True)}
            text = "".join(f" - {n} {atom.name}" if n > 1 else f" - {atom.name}" for atom, n in parts.items())
            found.append(Sum(group.name + text, {group: 1} | {atom: -n for atom, n in parts.items()}))
    return found


def parse_sum(text: str, groups: Sequence[Group]) -> Sum:
    """A term is a run's name, or a formula that one calculation has: then its seeds are averaged."""
    names = _names(groups)
    factors: dict[Group, float] = defaultdict(float)
    rest = with_plain_minus(text).strip()
    while rest or not factors:
        sign = -1 if rest.startswith("-") else 1
        rest = re.sub(r"^[-+]\s*", "", rest)
        factor, name = 1.0, _name_at(rest, names)
        if name is None and (match := _FACTOR.match(rest)):
            factor, rest = float(match[1]) / int(match[2] or 1), rest[match.end() :]
            name = _name_at(rest, names)
        if name is None or len(names[name]) > 1:
            fault = (
                f"{name!r} fits several calculations"
                if name
                else f"{rest[:40]!r} names no run with an energy"
            )
            known = ", ".join(run.name for group in groups for run in group.runs)[:200] or "none"
            raise InputError(
                f"--sum {text[:80]!r}: {fault}. Write it as in 'N2 - 2 N', with formulas or these "
                f"runs: {known}."
            )
        factors[names[name][0]] += sign * factor
        rest = rest[len(name) :].lstrip()
    check_cores_cancel(f"--sum {text[:80]!r}", factors)
    return Sum(" ".join(text.split()), dict(factors))


def check_cores_cancel(name: str, factors: dict[Group, float]) -> None:
    """Each pseudopotential has a zero of energy of its own."""
    left: dict[str, dict[Potential, float]] = defaultdict(lambda: defaultdict(float))
    users: dict[str, dict[Potential, str]] = defaultdict(dict)
    for group, factor in factors.items():
        for (symbol, potential), count in group.first.nuclei.items():
            left[symbol][potential] += factor * count
            table = group.first.molecule.pseudopotential_of(symbol)
            users[symbol].setdefault(
                potential, f"{table.source if table else 'all electrons'} in {group.first.name}"
            )
    is_difference = min(factors.values()) < 0 < max(factors.values())
    for symbol, counts in left.items():
        unbalanced = [potential for potential, count in counts.items() if abs(count) > 1e-9]
        if unbalanced and len(counts) > 1:
            cause = f"{symbol} has {' but '.join([*users[symbol].values()][:2])}"
            remedy = "Give these runs the same molecule.ecp"
        elif is_difference and any(potential and potential[0] for potential in unbalanced):
            cause = (
                f"{abs(counts[unbalanced[0]]):g} {symbol} with {users[symbol][unbalanced[0]]} is left over"
            )
            remedy = "Balance the atoms"
        else:
            continue
        raise InputError(f"{name}: its cores do not cancel, since {cause}. {remedy}.")


def _names(groups: Sequence[Group]) -> dict[str, list[Group]]:
    names: dict[str, list[Group]] = defaultdict(list)
    for group in groups:
        for name in set(_formulas(group.first)):
            names[name].append(group)
    for group in groups:
        for run in group.runs:
            names[run.name] = [group if len(group.runs) == 1 else Group(run.name, (run,))]
    return names


def _formulas(run: Run) -> Iterator[str]:
    """As chemists write it, in Hill's order and in the input's; an ion as Li(1+) or Li+."""
    symbols, charge = run.molecule.symbols, run.molecule.charge
    for formula in (run.molecule.formula, hill_formula(symbols), formula_in_order(symbols)):
        yield formula + run.system.removeprefix(run.molecule.formula)
        if abs(charge) == 1 and run.settings.potential.is_coulombs:
            yield formula + "-+"[charge > 0]


def _name_at(text: str, names: dict[str, list[Group]]) -> str | None:
    fitting = (name for name in names if re.match(re.escape(name) + _END_OF_TERM, text))
    return max(fitting, key=len, default=None)
