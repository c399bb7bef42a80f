"""The content of run.json: what a run was asked to do, and how it ended."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter

from uqbench.core.options import Config
from uqbench.core.roles import Role
from uqbench.system.files import safe_name

FORMAT = 3
ENCODER_FILE = "encoder.bin"  # a frozen encoder's weights, which runs share as a hard link


@dataclass(frozen=True)
class RunKey:
    """A run's place in the output folder."""

    dataset: str
    backbone: str
    method: str
    config_id: str
    seed: int

    @property
    def path(self) -> Path:
        method = f"{safe_name(self.method)}-{self.config_id}"
        return Path(safe_name(self.dataset), safe_name(self.backbone), method, f"seed{self.seed}")

    def __str__(self) -> str:
        return f"{self.method} on {self.dataset} ({self.backbone}, seed {self.seed})"


class _Stored(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class Fingerprints(_Stored):
    """The hashes of a run's data, code and evaluation. It is up to date while all three match."""

    data: str
    code: str | None = None  # None for an imported run
    evaluation: str


class StageCost(_Stored):
    """What one stage of training cost, when it was first trained."""

    phase: str
    key: str  # in the cache
    reused: bool
    seconds: float
    device: str
    threads: int
    precision: str | None = None  # of a network's encoder; format 1 has it only in the config


class StoredNotice(_Stored):
    """What run.json keeps of a `Notice`, besides its sentence."""

    code: str
    finding: str | None = None  # if the sentence quotes the data, the part before the quotation


class StoredMetric(_Stored):
    """What run.json keeps of a user's metric, so that a report needs none of its code."""

    name: str
    about: str
    larger_is_better: bool
    low: float | None  # its bounds, or None where it has none
    high: float | None
    fingerprint: str
    splits: list[str]  # those on which it has a figure


class Origin(_Stored):
    """The fields of run.json that are known before the run starts."""

    format: int = FORMAT
    dataset: str
    backbone: str
    method: str
    config_id: str
    seed: int
    fold: int | None = None  # with dataset.folds
    evaluate: str
    ood_score: str
    command: str = ""  # reproduces this run alone, if a command made it
    overrides: list[str] = []
    options: Config  # what the config id hashes
    parts: list[str] = []  # the names of its score and its calibrator
    about: str = ""  # the method, in a sentence
    departures: int | None = None  # how many options differ from their defaults
    code: dict[str, str] | None = None  # the versions behind `fingerprints.code`
    published: dict[str, float] = {}  # a paper's figures for the same task, by metric
    published_by: str = ""
    redone: list[str] = []  # why it replaced a finished run

    @property
    def key(self) -> RunKey:
        return RunKey(self.dataset, self.backbone, self.method, self.config_id, self.seed)

    @property
    def title(self) -> str:
        return "+".join([self.method, *self.parts])

    @property
    def description(self) -> str:
        return str(replace(self.key, method=self.title))


class Scored(_Stored):
    """The fields of run.json that follow from the predictions, whichever library made them."""

    error_score: str | None = None  # release 951dc97 ranked errors by the OOD score
    finished_at: str
    metrics: dict[str, float]
    custom_metrics: list[StoredMetric] = []
    warnings: list[str]
    notices: list[StoredNotice] | None = None  # one for each warning; formats 1 and 2 have none
    class_names: list[str]
    costs: Config | None = None  # the matrix behind the metric `cost`, and a review's
    modality: str = ""  # earlier releases did not record it
    split_by: str = ""  # in words, unless the examples were split at random
    group_column: str = ""  # what gave the groups; formats 1 and 2 did not say
    time_column: str = ""
    splits: dict[str, str]  # the fingerprint of each
    out_of_fold: list[str] = []  # the splits that are training rows, each scored by its fold
    ood_groups: dict[str, list[str]] = {}

    @property
    def ood_splits(self) -> list[str]:
        return Role.OOD.among(self.splits)


class Fitting(_Stored):
    """The fields of run.json on what fitting found and cost. An imported run has none of them."""

    fitted: dict[str, Any] = {}  # what the method noted, such as a temperature
    seconds: dict[str, float] = {}
    networks_trained: int = 0
    networks_reused: int = 0
    stages: list[StageCost] = []
    parameters: int | None = None
    latency_ms: float | None = None
    device: str | None = None
    threads: int | None = None
    versions: dict[str, str] = {}


class Finished(Fitting, Scored, Origin):
    """The record of a run that has a result."""

    status: Literal["finished"] = "finished"
    fingerprints: Fingerprints
    calibrated_on: int | None = None  # the number of fresh rows that became its val and cal
    files: dict[str, int] = {}  # the size of each file that the run is not whole without
    checksums: dict[str, str] = {}  # of the same files; release 951dc97 stored none

    @property
    def score_for_errors(self) -> str:
        return self.error_score or self.ood_score

    @classmethod
    def of(
        cls, origin: Origin, fingerprints: Fingerprints, scored: Scored, fitting: Fitting
    ) -> "Finished":
        return cls(**dict(origin), **dict(scored), **dict(fitting), fingerprints=fingerprints)


class Failed(Origin):
    """The record of a run that ended in an error."""

    status: Literal["failed"] = "failed"
    error: str
    fingerprints: Fingerprints | None = None  # None if the data could not be read
    files: dict[str, int] = {}
    checksums: dict[str, str] = {}


Record = Finished | Failed
RECORD: TypeAdapter[Record] = TypeAdapter(Annotated[Record, Field(discriminator="status")])
