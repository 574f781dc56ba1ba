"""The sections that choose the network, its start, the sampler and the optimizer."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, model_serializer, model_validator

from qmc_mpi.config.choices import (
    DEFAULT_LEARNING_RATES,
    chosen_name,
    does_not_apply,
    idle_keys,
    own_defaults,
    tolerated_keys,
)
from qmc_mpi.config.fields import (
    MOST_POINTS,
    AnyCase,
    Count,
    Positive,
    PositiveCount,
    Section,
    TableSource,
)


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
