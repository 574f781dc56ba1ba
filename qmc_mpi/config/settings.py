"""Every setting, with its type and its default under recipe=production."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, field_validator, model_serializer, model_validator

from qmc_mpi.config.choices import (
    DEFAULT_LEARNING_RATES,
    chosen_name,
    does_not_apply,
    idle_keys,
    own_defaults,
    tolerated_keys,
)
from qmc_mpi.config.crystal_settings import CrystalSettings, ElectronGasSettings
from qmc_mpi.config.fields import (
    Address,
    AnyCase,
    Count,
    Distinct,
    Duration,
    FrameNumber,
    Integer,
    OneOrSeveral,
    PathText,
    Positive,
    PositiveCount,
    Section,
    StepOrPath,
    StepsOrDuration,
    TableSource,
    TableText,
    duration_seconds,
)
from qmc_mpi.config.recipes import defaults_beneath

Observable = Literal[
    "forces", "dipole", "spin_squared", "energy_terms", "density", "structure_factor", "pair_correlation"
]
Pass = Literal["forward", "backward", "fresh"]
MOST_POINTS = 1000  # of a scan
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


class Choice(Section):
    """A section whose `name` decides which other keys apply. Those that do not are written as null."""

    section: ClassVar[str]
    name: str

    @model_validator(mode="wrap")
    @classmethod
    def _only_what_applies(cls, given: Any, validate: Any) -> Any:
        if not isinstance(given, dict):
            return validate(given)
        name = chosen_name(cls.section, given)
        idle, defaults = idle_keys(cls.section, name), own_defaults(cls.section, name)
        for key in idle:
            is_tolerated = key in tolerated_keys(cls.section, name)
            if given.get(key) is not None and not is_tolerated:
                raise does_not_apply(cls.section, key, name)
        stated = {
            key: value for key, value in given.items() if value is not None or key not in (*idle, *defaults)
        }
        section = validate(defaults | tolerated_keys(cls.section, name) | stated)
        section.model_fields_set.intersection_update(stated)
        return section

    @model_validator(mode="after")
    def _tolerated_keys_are_at_their_defaults(self) -> Self:
        for key, value in tolerated_keys(self.section, self.name).items():
            if getattr(self, key) != value:
                raise does_not_apply(self.section, key, self.name)
        return self

    @model_serializer(mode="wrap")
    def _idle_is_null(self, dump: Any) -> dict[str, Any]:
        idle = {*idle_keys(self.section, self.name)} - {*tolerated_keys(self.section, self.name)}
        return {key: None if key in idle else value for key, value in dump(self).items()}


class AnsatzSettings(Choice):
    section = "ansatz"
    name: Annotated[Literal["ferminet", "psiformer", "lapnet", "anchored", "custom", "function"], AnyCase] = (
        "ferminet"
    )
    layers: Annotated[PositiveCount, Field(le=1000)] = 4
    width: PositiveCount = 256
    pair_width: PositiveCount = 32
    heads: PositiveCount = 4
    determinants: PositiveCount = 16
    virtuals: Annotated[Count, Field(le=200)] = 0
    range: Annotated[Positive, Field(ge=1)] | None = None  # bohr
    diffuse: bool = False
    mirrored: bool = False
    jastrow: bool = False
    cusp: bool = True
    blocks: bool = False
    anisotropic: bool = False
    # Of a network that scan.shared trains: its geometries, and the functions of them in its parameters.
    geometries: Annotated[Count, Field(le=MOST_POINTS)] = 0
    terms: Count = 0

    @model_validator(mode="after")
    def _heads_share_the_width(self) -> Self:
        if "heads" not in idle_keys("ansatz", self.name) and self.width % self.heads:
            raise ValueError(
                f"ansatz.heads ({self.heads}) must divide ansatz.width ({self.width}), since each head takes "
                "an equal share of it; change one of them"
            )
        return self

    @model_validator(mode="after")
    def _one_cusp(self) -> Self:
        if self.anisotropic and self.cusp:
            raise ValueError("anisotropic envelopes have cusps of their own; add ansatz.cusp=false")
        return self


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


class SamplerSettings(Section):
    name: Annotated[Literal["metropolis", "scaled", "single", "sweep", "mala"], AnyCase] = "metropolis"
    walkers: PositiveCount = 4096
    moves: PositiveCount = 10
    jumps: Count = 1
    exchanges: Count = 1
    burn_in: Count = 100
    initial_width: Positive = 0.3
    max_age: PositiveCount | None = 200


class PretrainSettings(Section):
    steps: Count = 1000
    method: Annotated[Literal["puhf", "uhf", "rhf", "rohf", "casscf"], AnyCase] = "puhf"
    active_space: tuple[PositiveCount, PositiveCount] | None = None  # electrons and orbitals
    basis: TableSource = "auto"
    optimizer: Annotated[Literal["adam", "lamb"], AnyCase] = "adam"
    learning_rate: Positive = 3e-3


class OptimizerSettings(Choice):
    section = "optimizer"
    name: Annotated[Literal["kfac", "spring", "minsr", "adam", "lamb", "optax"], AnyCase] = "kfac"
    learning_rate: Positive = DEFAULT_LEARNING_RATES["kfac"]
    decay_steps: Positive = 10_000.0
    anneal_steps: Positive | None = None
    anneal_start: Count = 0
    clip: Positive | None = 5.0
    clip_floor: Positive | None = 1.0
    damping: Positive = 1e-3
    norm_constraint: Positive = 1e-3
    layer_constraint: Positive | None = None
    curvature_decay: Annotated[float, Field(ge=0, lt=1)] = 0.95
    inverse_period: PositiveCount = 1
    input_period: PositiveCount = 10
    momentum: Annotated[float, Field(ge=0, lt=1)] = 0.99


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


class RunSettings(Section):
    backend: Annotated[Literal["auto", "serial", "mpi", "pmap"], AnyCase] = "auto"
    device: Annotated[Literal["auto", "cpu", "gpu"], AnyCase] = "auto"
    local_devices: PositiveCount | None = None
    share_gpus: bool = False
    cuda_aware_mpi: bool | None = None
    coordinator: Address | None = None
    processes: PositiveCount | None = None
    process_id: Count | None = None
    connect_timeout: Duration = "5m"
    seed: Count = 0
    precision: Annotated[Literal["float32", "float64"], AnyCase] = "float32"
    matmul_precision: Annotated[Literal["highest", "high", "default"], AnyCase] = "highest"
    laplacian: Annotated[Literal["forward", "loop"], AnyCase] = "forward"
    chunk_size: PositiveCount | None = None
    compilation_cache: PathText | None = "auto"
    checkpoint_every: StepsOrDuration = "10m"
    keep_last: Annotated[Integer, Field(ge=2)] = 3
    keep_every: PositiveCount | None = None
    keep_steps: Annotated[tuple[PositiveCount, ...], OneOrSeveral] = ()
    start_from: PathText | None = None
    budget: Duration | None = None
    walltime: Duration | None = None
    watchdog: Duration | None = "5m"
    tensorboard: bool = False
    debug: bool = False

    @field_validator("watchdog")
    @classmethod
    def _longer_than_a_hiccup(cls, value: str | None) -> str | None:
        if value and duration_seconds(value) < 5:
            raise ValueError("it must be 5s or more, or null for no watchdog")
        return value

    @field_validator("compilation_cache", mode="before")
    @classmethod
    def _on_or_off(cls, value: Any) -> Any:
        word = str(value).lower()
        if "://" in word:
            raise ValueError("it must be a folder on a mounted disk, not an address")
        if word in ("none", "false", "off", "no"):
            return None
        return "auto" if word in ("auto", "true", "on", "yes") else value

    @field_validator("budget", "walltime", mode="before")
    @classmethod
    def _empty_is_no_limit(cls, value: Any) -> Any:
        return value or None

    @model_validator(mode="after")
    def _debug_without_pmap(self) -> Self:
        if self.debug and (self.backend == "pmap" or self.coordinator or (self.local_devices or 1) > 1):
            raise ValueError(
                "run.debug needs the serial or mpi backend, since pmap is unusably slow without jit"
            )
        return self

    @model_validator(mode="after")
    def _whole_launch_by_hand(self) -> Self:
        if self.coordinator and self.backend not in ("auto", "pmap"):
            raise ValueError(f"run.coordinator applies to pmap, not to {self.backend}; leave it out")
        if not self.coordinator and (self.processes, self.process_id) != (None, None):
            raise ValueError("run.processes and run.process_id need run.coordinator=HOST:PORT")
        if self.processes and (self.process_id or 0) >= self.processes:
            raise ValueError(
                f"run.process_id counts from 0, so it must be below run.processes ({self.processes})"
            )
        return self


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
