"""One run's validated settings, and what identifies it."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

import torch
from annotated_types import Ge, Le

from uqbench.config.build import build
from uqbench.core.data import Data, Dataset, Evaluated
from uqbench.core.forecast import SpreadScore
from uqbench.core.method import Method
from uqbench.core.network import Backbone
from uqbench.core.options import Few, Natural, Options
from uqbench.core.prediction import ProbabilityScore
from uqbench.core.stage import Trainer
from uqbench.metrics.settings import Declared, MetricSettings
from uqbench.pipeline.datasets import load_data
from uqbench.pipeline.plan import Request
from uqbench.report.metrics import Margins
from uqbench.results.mirror import WandbSettings
from uqbench.results.record import Fingerprints, RunKey
from uqbench.results.store import Store
from uqbench.system import format_1
from uqbench.system.code.marks import Marks, code_marks
from uqbench.system.errors import UserError
from uqbench.system.fingerprint import derive_seed, digest


@dataclass(frozen=True, kw_only=True)
class Tuning(Options):
    unhashed = ("split",)

    trials: Annotated[int, Ge(0), Le(10_000)] = 0
    metric: Literal["auto", "nll", "brier", "ece", "accuracy", "aurc", "auroc", "rmse", "crps"] = (
        "auto"
    )
    chosen: dict[str, Any] | None = None  # by dotted name, once the trials are over
    split: str | None = None  # the `Job.split_id` that they ran on

    @property
    def is_due(self) -> bool:
        return self.trials > 0 and self.chosen is None


@dataclass(frozen=True, kw_only=True)
class Published(Options):
    """Figures that a preset's runs are shown beside."""

    source: str = ""
    # By data set, by method or `any`, and by metric.
    figures: dict[str, dict[str, dict[str, float]]] = field(default_factory=dict)

    def of(self, key: RunKey) -> dict[str, float]:
        by_method = self.figures.get(key.dataset, {})
        return by_method.get(key.method, by_method.get("any", {}))


@dataclass(frozen=True, kw_only=True)
class Job(Options):
    """The top level of conf/config.yaml."""

    method: Method
    backbone: Backbone
    dataset: Dataset
    trainer: Trainer
    seed: Natural
    evaluate: Evaluated
    shift: bool
    metrics: MetricSettings
    output_dir: str
    data_dir: str | None
    device: str
    threads: Few | None
    force: bool
    figures: bool
    figure_grid: Annotated[int, Ge(10), Le(2000)]
    report: bool
    wandb: WandbSettings
    workers: Literal["auto"] | Few = "auto"
    examples: bool | Literal["auto"] = "auto"
    tune: Tuning = field(default_factory=Tuning)
    margins: Margins = field(default_factory=Margins)
    published: Published = field(default_factory=Published)

    @property
    def store(self) -> Store:
        return Store(Path(self.output_dir).expanduser())

    @property
    def options(self) -> dict[str, Any]:
        """What the config id hashes."""
        groups = ["method", "backbone", "dataset", "trainer"]
        if not self.method.trains_network:
            groups = groups[:3] if self.backbone.has_stem else ["method", "dataset"]
        groups += ["tune"] if self.tune.trials else []
        return {group: getattr(self, group).identity() for group in groups}

    @property
    def fold(self) -> int | None:
        return self.dataset.identity().get("fold")

    @property
    def shows_examples(self) -> bool:
        return self.dataset.is_public if self.examples == "auto" else self.examples

    @property
    def split_id(self) -> str:
        return digest(self.dataset.identity() | {"inner_fold": None})[:8]

    @property
    def fitting_seed(self) -> int:
        """Each fold starts from weights of its own, or one unlucky start would pass for a fact."""
        inner, _ = self.dataset.inner_fold or (0, 1)
        return derive_seed("fold", self.seed, self.fold, inner) if self.fold or inner else self.seed

    @property
    def declared(self) -> Declared:
        return Declared(self.method.ood_score, self.method.error_score or self.method.ood_score)

    @cached_property
    def key(self) -> RunKey:
        names = (self.dataset.name, self.backbone.name, self.method.name)
        return RunKey(*names, digest(self.options)[:8], self.seed)

    def data(self) -> Data:
        return load_data(self.dataset, self.data_dir, self.evaluate)

    @cached_property
    def code(self) -> Marks:
        """The data's code is not part of it, since their fingerprint covers what it gives."""
        kinds = map(type, [self.method, self.backbone, *_nested(self.method)])
        return code_marks("uqbench.pipeline.runner", *kinds, *self.backbone.outside_code())

    def fingerprints(self) -> Fingerprints:
        evaluation = (self.evaluate, self.shift, self.metrics.identity(), self.figure_grid)
        scores = filter(None, [self.method.ood_score, self.method.error_score])
        shown = [] if self.examples == "auto" else [self.examples]
        return Fingerprints(
            data=self.data().fingerprint,
            code=digest(self.code, self.backbone.fingerprint()),
            evaluation=digest(evaluation, *scores, *shown),
        )

    def format_1_code(self) -> str | None:
        """The fingerprint that release 951dc97 gave the same code, if it had such code."""
        if not format_1.applies(self.code):
            return None
        sources = format_1.packages("run"), format_1.definitions(map(type, _nested(self)))
        outside = format_1.backbone(self.backbone.outside_code(), self.backbone.fingerprint())
        return digest(digest(sources, str(torch.__version__)), outside)


def job_of(request: Request) -> Job:
    """Call in a session."""
    try:
        job = build(Job, request.config, classes=request.objects.classes)
    except UserError as error:
        if request.in_sweep and str(error).startswith("method."):  # methods share option names
            raise UserError(f"For {request.config['method'].get('name')}, {error}") from error
        raise
    if (scores := job.method.score_names()) and job.declared.error_score not in (
        *scores,
        *get_args(Literal[ProbabilityScore, SpreadScore]),
    ):
        raise UserError(
            f"method.error_score={job.declared.error_score} is not a score of {job.method.name}. "
            f"Choose from: {', '.join(scores)}."
        )
    if job.tune.chosen and job.tune.split not in (None, job.split_id):
        raise UserError(
            "This config was tuned on another split, whose rows may be this one's test set. Run "
            "the command in its run.json with your changes, which tunes it again."
        )
    if request.objects.data is not None:
        given: dict[str, Any] = {"in_memory": request.objects.data}
        job = replace(job, dataset=replace(job.dataset, **given))
    # Read now, so that an edit during the sweep is not credited to the code that is loaded.
    code_marks("uqbench.pipeline.runner", *map(type, [job.method, *_nested(job.method)]))
    return job


def _nested(options: Options) -> list[Options]:
    children = [value for value in vars(options).values() if isinstance(value, Options)]
    return [item for child in children for item in (child, *_nested(child))]
