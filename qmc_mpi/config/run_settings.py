"""The section that says how a job is launched, computed and saved."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from qmc_mpi.config.fields import (
    Address,
    AnyCase,
    Count,
    Duration,
    Integer,
    OneOrSeveral,
    PathText,
    PositiveCount,
    Section,
    StepsOrDuration,
    duration_seconds,
)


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
