"""A script's network, optimizer, potential and observables. Settings can only name their kind."""

import re
from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass
from typing import Any, get_args

from qmc_mpi.config.settings import Observable, Settings
from qmc_mpi.errors import InputError

OWN_NETWORKS = ("custom", "function")


@dataclass(frozen=True)
class OwnParts:
    """Each process has its own, since a closure cannot be sent to another."""

    network: Any = None  # a qmc_mpi.ansatz.Network or PlainFunction
    optimizer: Any = None  # an optax.GradientTransformation
    potential: Any = None  # (electrons, nuclei) -> an energy, or energies by name
    observables: Any = None  # by name, each (psi, electrons) -> an array

    def __bool__(self) -> bool:
        return any(part is not None for part in (self.network, self.optimizer, self.potential)) or bool(
            self.observables
        )

    @property
    def identity(self) -> Hashable:
        """Equal for the very same network and optimizer, while those exist."""
        return id(self.network), id(self.optimizer)

    @property
    def overrides(self) -> list[str]:
        return [f"{section}.name={name}" for section, name in self._names().items() if name]

    def check_fits(
        self, settings: Settings, *, needs_optimizer: bool = True, needs_potential: bool = True
    ) -> None:
        names = self._names()
        for section, what, kinds in (
            ("ansatz", "network", OWN_NETWORKS),
            ("optimizer", "optimizer", ("optax",)),
            ("potential", "potential", ("custom",)),
        ):
            asked = getattr(settings, section).name
            if (what == "optimizer" and not needs_optimizer) or (what == "potential" and not needs_potential):
                continue
            if names[section] not in (None, asked):
                raise InputError(
                    f"this script brings its own {what}, but {section}.name is {asked}. Leave that setting "
                    "out, or use the command that started the run."
                )
            if names[section] is None and asked in kinds:
                raise InputError(
                    f"{section}.name is {asked}, so the {what} comes from a script that calls "
                    f"main({what}=...). Give this command to that script: python SCRIPT.py COMMAND ..."
                )

    def _names(self) -> dict[str, str | None]:
        network = None
        if _has(self.network, "init", "apply"):
            network = "function"
        elif callable(self.network) and not isinstance(self.network, type):
            network = "custom"
        elif self.network is not None:
            raise InputError(
                "network must be a function of (layers, electrons, nuclei, spins), or "
                "PlainFunction(init, apply). If it is a class, pass an instance."
            )
        if self.optimizer is not None and not _has(self.optimizer, "init", "update"):
            raise InputError("optimizer must be an optax transformation, such as optax.adam(1e-3).")
        if self.potential is not None and not callable(self.potential):
            raise InputError("potential must be a function of (electrons, nuclei).")
        _check_observables({} if self.observables is None else self.observables)
        return {
            "ansatz": network,
            "optimizer": None if self.optimizer is None else "optax",
            "potential": None if self.potential is None else "custom",
        }


NO_PARTS = OwnParts()


def check_name(name: Any, what: str, taken: Collection[str]) -> None:
    """It becomes a key in result.json and in checkpoints."""
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,59}", name):
        raise InputError(
            f"{what} cannot be called {name!r:.70}. Use a letter, and then letters, digits and '_'."
        )
    if name in taken:
        raise InputError(f"{what} cannot be called {name!r}, which is a built-in one's name. Choose another.")


def _check_observables(observables: Any) -> None:
    if not isinstance(observables, Mapping) or not all(map(callable, observables.values())):
        raise InputError(
            "observables must be a dict from names to functions of (psi, electrons). The built-in ones are "
            "chosen by evaluate.observables."
        )
    for name in observables:
        check_name(name, "an observable", get_args(Observable))


def _has(part: Any, *methods: str) -> bool:
    return all(callable(getattr(part, method, None)) for method in methods)
