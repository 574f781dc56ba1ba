"""All the sections together. Each setting's default is that of recipe=production."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from qmc_mpi.config.crystal_settings import CrystalSettings, ElectronGasSettings
from qmc_mpi.config.fields import (
    MOST_POINTS,
    AnyCase,
    Count,
    Distinct,
    FrameNumber,
    Integer,
    OneOrSeveral,
    PathText,
    Positive,
    PositiveCount,
    Section,
    StepOrPath,
    TableSource,
    TableText,
)
from qmc_mpi.config.method_settings import (
    AnsatzSettings,
    OptimizerSettings,
    PretrainSettings,
    SamplerSettings,
)
from qmc_mpi.config.recipes import defaults_beneath
from qmc_mpi.config.run_settings import RunSettings

Observable = Literal[
    "forces", "dipole", "spin_squared", "energy_terms", "density", "structure_factor", "pair_correlation"
]
Pass = Literal["forward", "backward", "fresh"]
MOST_DMC_STEPS = 10**7  # each takes 80 bytes, in memory and in every checkpoint
_LONGEST_EXTENSION = 100  # times evaluate.steps, in pursuit of evaluate.target_error


class SavedTable(Section):
    source: str  # it stands in for this value of molecule.ecp
    table: TableText  # in NWChem's format


class MoleculeSettings(Section):
    """As given. Loading resolves it to `atoms` in bohr, with charge and multiplicity stated."""

    atoms: str | None = None
    file: PathText | None = None
    frame: FrameNumber | None = None
    preset: str | None = None
    unit: Annotated[Literal["angstrom", "bohr"], AnyCase] | None = None
    charge: Integer | None = None
    multiplicity: PositiveCount | None = None
    ecp: TableSource | None = None
    ecp_tables: dict[str, SavedTable] | None = None

    @field_validator("ecp", mode="before")
    @classmethod
    def _empty_is_all_electron(cls, value: Any) -> Any:
        return value or None


class PotentialSettings(Section):
    name: Annotated[Literal["coulomb", "custom"], AnyCase] = "coulomb"
    quadrature: Annotated[Literal["full", "thin"], AnyCase] = "full"

    @property
    def is_coulombs(self) -> bool:
        """Hartree-Fock's energy, reference energies and the virial theorem apply only then."""
        return self.name == "coulomb"


class StatesSettings(Section):
    count: Annotated[PositiveCount, Field(le=100)] = 1  # of those that are trained
    below: Annotated[tuple[PathText, ...], OneOrSeveral] = ()
    penalty: Positive | None = None  # hartree; None chooses it for each pair

    @field_validator("penalty", mode="before")
    @classmethod
    def _auto_is_none(cls, value: Any) -> Any:
        return None if str(value).lower() == "auto" else value

    @property
    def are_several(self) -> bool:
        return self.count > 1 or bool(self.below)


class TrainSettings(Section):
    steps: Count = 200_000
    average_steps: PositiveCount = 100
    runaway: Positive | None = 0.2
    spin_penalty: Positive | Annotated[Literal["auto"], AnyCase] | None = "auto"

    @field_validator("spin_penalty", mode="before")
    @classmethod
    def _zero_is_none(cls, value: Any) -> Any:
        return value or None


class EvaluateSettings(Section):
    steps: Count = 2000
    target_error: Positive | None = None
    walkers: PositiveCount | None = None
    observables: Annotated[tuple[Annotated[Observable, AnyCase], ...], OneOrSeveral, Distinct] = ()
    density_spacing: Positive = 0.2
    density_margin: Positive = 8.0
    neighbours: Annotated[tuple[str, ...], OneOrSeveral] = ()  # geometries in bohr, which a scan fills in
    checkpoint: StepOrPath | None = None

    @field_validator("steps")
    @classmethod
    def _enough_for_an_error_bar(cls, value: int) -> int:
        if value == 1:
            raise ValueError("an error bar needs 2 steps or more; 0 skips the evaluation")
        return value

    @property
    def most_steps(self) -> int:
        return self.steps * (_LONGEST_EXTENSION if self.target_error else 1)

    def is_met_by(self, result: Mapping[str, Any]) -> bool:
        if self.target_error and self.steps <= result["steps"] < self.most_steps:
            return all(each["energy_error"] <= self.target_error for each in result.get("states") or [result])
        return result["steps"] >= self.steps


class ReferenceSettings(Section):
    method: Annotated[Literal["auto", "ccsd(t)", "mp2"], AnyCase] | None = "auto"

    @field_validator("method", mode="before")
    @classmethod
    def _none_is_null(cls, value: Any) -> Any:
        return None if str(value).lower() in ("none", "false") else value


class DmcSettings(Section):
    """As given. DMC chooses for the molecule what is None."""

    time_step: Annotated[tuple[Positive, ...], OneOrSeveral, Distinct] | None = None
    steps: Annotated[Integer, Field(ge=2, le=MOST_DMC_STEPS)] | None = None
    walkers: PositiveCount | None = None
    equilibration: Annotated[PositiveCount, Field(le=MOST_DMC_STEPS)] | None = None
    scales: Annotated[Literal["nuclear", "fixed"], AnyCase] | None = None

    @field_validator("time_step", "steps", "equilibration", "scales", mode="before")
    @classmethod
    def _auto_is_none(cls, value: Any) -> Any:
        return None if str(value).lower() == "auto" else value

    @field_validator("time_step")
    @classmethod
    def _within_reason(cls, values: tuple[float, ...] | None) -> tuple[float, ...] | None:
        if values is None:
            return None
        if not values or min(values) < 1e-6:
            raise ValueError("it must be one or more values from 1e-6 up, such as 0.01")
        if max(values) > 1:
            raise ValueError("a time step above 1 is far too large for a move to follow; try 0.01")
        return values


class ScanSettings(Section):
    """As given. A scan resolves it to `frames`, or to `bond` and `lengths`, in bohr."""

    frames: Annotated[tuple[str, ...], OneOrSeveral] = ()
    bond: Annotated[tuple[PositiveCount, ...], OneOrSeveral] = ()
    lengths: Annotated[tuple[Positive, ...], OneOrSeveral] = ()
    start: Positive | None = None
    stop: Positive | None = None
    points: Annotated[Integer, Field(ge=2, le=MOST_POINTS)] | None = None
    unit: Annotated[Literal["angstrom", "bohr"], AnyCase] | None = None
    steps: Count | None = None
    reach: Positive | None = 1.1
    passes: Annotated[tuple[Annotated[Pass, AnyCase], ...], OneOrSeveral, Distinct] = ("forward",)
    tolerance: Positive = 1e-3
    shared: bool = False
    walkers: PositiveCount | None = None
    correlate: Annotated[Positive, Field(le=0.3)] | None = 0.11  # bohr

    @field_validator("passes")
    @classmethod
    def _at_least_one(cls, values: tuple[str, ...]) -> tuple[str, ...]:
        if not values:
            raise ValueError("it must name one or more of forward, backward and fresh")
        return values


class RelaxSettings(Section):
    tolerance: Positive = 3e-3  # bohr
    angle_tolerance: Positive = 0.4  # degrees
    max_steps: Annotated[Integer, Field(ge=1, le=MOST_POINTS)] = 30
    retrain_steps: PositiveCount | None = None


class Settings(Section):
    # If it is not stated, a job chooses it for the machine.
    recipe: Annotated[
        Literal["quick", "standard", "production", "ferminet-2020", "psiformer-2023"], AnyCase
    ] = "production"
    molecule: MoleculeSettings = MoleculeSettings()
    crystal: CrystalSettings = CrystalSettings()
    electron_gas: ElectronGasSettings = ElectronGasSettings()
    potential: PotentialSettings = PotentialSettings()
    states: StatesSettings = StatesSettings()
    ansatz: AnsatzSettings = AnsatzSettings()
    sampler: SamplerSettings = SamplerSettings()
    pretrain: PretrainSettings = PretrainSettings()
    optimizer: OptimizerSettings = OptimizerSettings()
    train: TrainSettings = TrainSettings()
    evaluate: EvaluateSettings = EvaluateSettings()
    reference: ReferenceSettings = ReferenceSettings()
    dmc: DmcSettings = DmcSettings()
    scan: ScanSettings = ScanSettings()
    relax: RelaxSettings = RelaxSettings()
    run: RunSettings = RunSettings()

    @model_validator(mode="wrap")
    @classmethod
    def _on_the_recipe(cls, given: Any, validate: Any) -> Any:
        if not isinstance(given, dict):
            return validate(given)
        beneath = {
            name: keys
            for name, keys in defaults_beneath(given).items()
            if isinstance(given.get(name, {}), dict)
        }
        settings = validate(given | {name: keys | given.get(name, {}) for name, keys in beneath.items()})
        # What the recipe supplies does not count as stated.
        for name in beneath:
            getattr(settings, name).model_fields_set.intersection_update(given.get(name, {}))
        return settings

    @model_validator(mode="after")
    def _within_a_functions_reach(self) -> Self:
        beyond = {
            "optimizer.name=kfac needs dense layers": self.optimizer.name == "kfac",
            "pretrain.steps above 0 needs orbitals": self.pretrain.steps > 0,
            "run.laplacian=forward needs qmc_mpi.jets": self.run.laplacian == "forward",
        }
        for need, is_asked in beyond.items():
            if is_asked and self.ansatz.name == "function":
                raise ValueError(f"{need}, which a plain function lacks; leave the setting out")
        return self

    @model_validator(mode="after")
    def _a_start_that_suits_the_network(self) -> Self:
        if self.states.below and self.run.start_from:
            raise ValueError("a state above states.below gets a start of its own; leave run.start_from out")
        if self.ansatz.name == "anchored" and self.pretrain.steps:
            raise ValueError("the anchored network starts at Hartree-Fock already; leave pretrain.steps out")
        if (
            self.pretrain.method == "casscf"
            and self.ansatz.name != "anchored"
            and not self.states.are_several
        ):
            raise ValueError("pretrain.method=casscf needs ansatz.name=anchored; add that, or use puhf")
        if self.pretrain.active_space and self.pretrain.method != "casscf":
            raise ValueError("pretrain.active_space needs pretrain.method=casscf; add that, or leave it out")
        return self

    @property
    def starts_from_hartree_fock(self) -> bool:
        return self.pretrain.steps > 0 or self.ansatz.name == "anchored"

    @property
    def trains_one_network(self) -> bool:
        """On all of a scan's points. With run.start_from, a shared scan takes that of another."""
        return self.scan.shared and self.ansatz.geometries > 0 and not self.run.start_from

    @property
    def evaluation_walkers(self) -> int:
        return self.evaluate.walkers or self.sampler.walkers

    @property
    def dmc_walkers(self) -> int:
        return self.dmc.walkers or self.sampler.walkers

    def flat(self) -> dict[str, Any]:
        """Values by dotted key."""
        return by_dotted_key(self.model_dump(mode="json"))

    def stated_keys(self) -> set[str]:
        """The dotted keys that were given, rather than left to their defaults."""
        sections = ((name, section) for name, section in self if isinstance(section, Section))
        dotted = {f"{name}.{key}" for name, section in sections for key in section.model_fields_set}
        return dotted | ({"recipe"} & self.model_fields_set)

    def taking(self, other: "Settings", keys: Iterable[str]) -> "Settings":
        """These settings, with another's values for some dotted keys."""
        theirs = by_dotted_key(other.model_dump())
        return self.changed({key: theirs[key] for key in keys})

    def changed(self, values: Mapping[str, Any]) -> "Settings":
        """With these values by dotted key. All settings then count as stated."""
        sections = self.model_dump()
        for dotted, value in values.items():
            name, _, key = dotted.rpartition(".")
            (sections[name] if name else sections)[key] = value
        return Settings.model_validate(sections)


def by_dotted_key(sections: Mapping[str, Any]) -> dict[str, Any]:
    """The recipe lies in no section, and so has no dot."""
    found: dict[str, Any] = {}
    for name, keys in sections.items():
        found |= {name: keys} if name == "recipe" else {f"{name}.{key}": x for key, x in keys.items()}
    return found
