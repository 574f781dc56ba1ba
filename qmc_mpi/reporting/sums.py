"""Sums of runs' energies, such as N2 - 2 N, and the reasons to doubt them."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from qmc_mpi.errors import InputError
from qmc_mpi.molecule.atom_lines import with_plain_minus
from qmc_mpi.reporting.groups import Group
from qmc_mpi.reporting.runs import Potential, Run

_FACTOR = re.compile(r"(\d{1,6}(?:\.\d{1,6})?)(?:/([1-9]\d{0,5}))?\s*[*×]?\s*", re.ASCII)
_END_OF_TERM = r"\s*(?=[-+]|$)"


@dataclass(frozen=True)
class Sum:
    text: str
    factors: dict[Group, float]

    @property
    def energy(self) -> float:
        return math.fsum(factor * group.energy for group, factor in self.factors.items())

    @property
    def error(self) -> float:
        """With the seeds' scatter. Sampling goes by run, which may be named alone and among its seeds."""
        weights: dict[int, float] = defaultdict(float)
        for group, factor in self.factors.items():
            for run in group.runs:
                weights[id(run)] += factor * (run.error or 0) / len(group.runs)
        beyond = (factor * math.sqrt(x.error**2 - x.sampling_error**2) for x, factor in self.factors.items())
        return math.hypot(*weights.values(), *beyond)

    @property
    def error_from_seeds(self) -> float | None:
        """The standard error that the scatter gives, if every term has several seeds."""
        if any(group.scatter is None for group in self.factors):
            return None
        parts = self.factors.items()
        return math.hypot(
            *(factor * (group.scatter or 0) / len(group.runs) ** 0.5 for group, factor in parts)
        )

    @property
    def input_doubts(self) -> list[str]:
        runs = {run.name: run for group in self.factors for run in group.runs}
        return [f"{name}: {text}" for name, run in runs.items() for text in run.input_doubts]

    @property
    def warnings(self) -> list[str]:
        atoms: dict[str, float] = defaultdict(float)
        for group, factor in self.factors.items():
            for symbol in group.first.molecule.symbols:
                atoms[symbol] += factor
        found = []
        if left := ", ".join(f"{count:g} {symbol}" for symbol, count in atoms.items() if abs(count) > 1e-9):
            found.append(f"The atoms of {self.text} do not balance: {left} left over.")
        if any(group.first.is_provisional for group in self.factors):
            found.append(f"{self.text} rests on a provisional energy.")
        return found


def obvious_sums(groups: Sequence[Group]) -> list[Sum]:
    """Differences from the first run with the same atoms and cores, and molecules less their atoms."""
    # Only the user knows what a script's potential may be compared with.
    groups = [group for group in groups if group.first.settings.potential.is_coulombs]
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
    _check_cores_cancel(text, factors)
    return Sum(" ".join(text.split()), dict(factors))


def _check_cores_cancel(text: str, factors: dict[Group, float]) -> None:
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
        raise InputError(f"--sum {text[:80]!r}: its cores do not cancel, since {cause}. {remedy}.")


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
    """In the input's order of elements and in Hill's, as in OH2 and H2O; an ion as Li(1+) or Li+."""
    counts, charge = Counter(run.molecule.symbols), run.molecule.charge
    order = sorted(counts, key=lambda x: ("C" in counts and x != "C", "C" in counts and x != "H", x))
    hill = "".join(f"{x}{counts[x]}" if counts[x] > 1 else x for x in order)
    for formula in (run.molecule.formula, hill):
        yield formula + run.system.removeprefix(run.molecule.formula)
        if abs(charge) == 1 and run.settings.potential.is_coulombs:
            yield formula + "-+"[charge > 0]


def _name_at(text: str, names: dict[str, list[Group]]) -> str | None:
    fitting = (name for name in names if re.match(re.escape(name) + _END_OF_TERM, text))
    return max(fitting, key=len, default=None)


_TRAITS: dict[str, Callable[[Run], str]] = {
    "network": lambda run: run.network,
    "training length": lambda run: f"{run.train_steps} steps of {run.settings.sampler.walkers} walkers",
}


def mismatches(runs: Sequence[Run]) -> list[str]:
    """What training leaves above the exact energy cancels only between runs that were made alike."""
    found = []
    for trait, describe in _TRAITS.items():
        names = defaultdict(list)
        for run in runs:
            names[describe(run)].append(run.name)
        if len(names) > 1:
            listed = "; ".join(f"{kind} for {', '.join(each)}" for kind, each in names.items())
            found.append(f"The runs differ in {trait}, and their energy differences reflect that: {listed}.")
    return found + _pseudopotential_mismatches(runs)


def _pseudopotential_mismatches(runs: Sequence[Run]) -> list[str]:
    """Element by element: H2O and H2 match if both treat their hydrogen alike."""
    users: dict[str, dict[object, list[str]]] = defaultdict(lambda: defaultdict(list))
    for run in runs:
        for symbol in dict.fromkeys(run.molecule.symbols):
            table = run.molecule.pseudopotential_of(symbol)
            users[symbol][table and (table.core, table.terms)].append(
                f"{table.source if table else 'all electrons'} on {symbol} for {run.name}"
            )
    listed = "; ".join(texts[0] for tables in users.values() if len(tables) > 1 for texts in tables.values())
    if not listed:
        return []
    return [f"The runs differ in pseudopotential, so their energies do not compare: {listed}."]
