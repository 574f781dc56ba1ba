"""A network or an optimizer that a script supplies. Settings can only name their kind."""

from dataclasses import dataclass
from typing import Any

from qmc_mpi.config.settings import Settings
from qmc_mpi.errors import InputError

OWN_NETWORKS = ("custom", "function")


@dataclass(frozen=True)
class OwnParts:
    """Each process has its own, since a closure cannot be sent to another."""

    network: Any = None  # a qmc_mpi.ansatz.Network or PlainFunction
    optimizer: Any = None  # an optax.GradientTransformation

    def __bool__(self) -> bool:
        return self.network is not None or self.optimizer is not None

    @property
    def identity(self) -> tuple[int, ...]:
        """Equal for the very same parts, while those exist."""
        return id(self.network), id(self.optimizer)

    @property
    def overrides(self) -> list[str]:
        return [f"{section}.name={name}" for section, name in self._names().items() if name]

    def check_fits(self, settings: Settings, *, needs_optimizer: bool = True) -> None:
        names = self._names()
        for section, what, kinds in (
            ("ansatz", "network", OWN_NETWORKS),
            ("optimizer", "optimizer", ("optax",)),
        ):
            asked = getattr(settings, section).name
            if what == "optimizer" and not needs_optimizer:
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
        return {"ansatz": network, "optimizer": None if self.optimizer is None else "optax"}


NO_PARTS = OwnParts()


def _has(part: Any, *methods: str) -> bool:
    return all(callable(getattr(part, method, None)) for method in methods)
