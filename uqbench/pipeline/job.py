"""One run's validated settings, and what identifies it."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from annotated_types import Ge, Le

from uqbench.config.build import build
from uqbench.config.mistakes import no_effect
from uqbench.core.data import Data, Dataset, Evaluated
from uqbench.core.forecast import SpreadScore
from uqbench.core.method import Method
from uqbench.core.network import Backbone
from uqbench.core.options import Few, Natural, Options
from uqbench.core.posthoc import Calibrator, Part, Score
from uqbench.core.prediction import ProbabilityScore
from uqbench.core.stage import Trainer
from uqbench.engine import devices
from uqbench.engine.active import Active
from uqbench.engine.cache import Cache
from uqbench.engine.fit import check
from uqbench.engine.prepared import PreparedData
from uqbench.metrics.settings import Declared, MetricSettings
from uqbench.pipeline.datasets import load_data
from uqbench.pipeline.plan import Request
from uqbench.posthoc.composed import compose
from uqbench.reporting.metrics import Margins
from uqbench.results.record import Fingerprints, RunKey
from uqbench.results.store import Store
from uqbench.results.wandb_logger import WandbSettings
from uqbench.system.errors import UserError
from uqbench.system.fingerprint import derive_seed, digest
from uqbench.system.revisions import code_versions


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
class ModelOptions(Options):
    """The part of a config that a saved model is rebuilt from."""

    method: Method
    backbone: Backbone
    score: Score | None = None
    calibrator: Calibrator | None = None

    @property
    def composed(self) -> Method:
        return compose(self.method, self.score, self.calibrator)

    @property
    def parts(self) -> list[Part]:
        return [part for part in (self.score, self.calibrator) if part]

    @property
    def title(self) -> str:
        return "+".join([self.method.name, *(part.name for part in self.parts)])


@dataclass(frozen=True, kw_only=True)
class Job(ModelOptions):
    """The top level of conf/config.yaml, and the request that it was built from."""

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
    active: Active = field(default_factory=Active)
    margins: Margins = field(default_factory=Margins)
    published: Published = field(default_factory=Published)
    request: Request = field(default_factory=Request, compare=False, repr=False)

    def having(self, values: Mapping[str, Any]) -> "Job":
        return job_of(self.request.having(values))

    @property
    def store(self) -> Store:
        return Store(Path(self.output_dir).expanduser())

    @property
    def options(self) -> dict[str, Any]:
        """What the config id hashes."""
        groups = ["method", "backbone", "dataset", "trainer"]
        if not self.method.trains_network:
            groups = groups[:3] if self.backbone.has_stem else ["method", "dataset"]
        groups += [part.group for part in self.parts] + ["tune"] * bool(self.tune.trials)
        picking = {"active": self.picking.identity()} if self.active.budget else {}
        return {group: getattr(self, group).identity() for group in groups} | picking

    @property
    def gains_from_a_gpu(self) -> bool:
        """Whether it trains a network, or passes its inputs through a pretrained one."""
        has_encoder = self.backbone.has_stem and not self.backbone.fits_stem
        return self.method.trains_network or has_encoder

    @property
    def picking(self) -> Active:
        return replace(self.active, score=self.active.score or self.declared.ood_score)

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
        method = self.composed
        return Declared(method.ood_score, method.error_score or method.ood_score)

    @cached_property
    def key(self) -> RunKey:
        names = (self.dataset.name, self.backbone.name, self.method.name)
        return RunKey(*names, digest(self.options)[:8], self.seed)

    def data(self) -> Data:
        return load_data(
            self.dataset,
            self.data_dir,
            self.evaluate,
            self.composed.predicts_out_of_fold,
            self.metrics.by,
        )

    @property
    def scoring(self) -> MetricSettings:
        return self.metrics.settled(self.data().task)

    @contextmanager
    def prepared(self) -> Iterator[PreparedData]:
        """Sets torch up for the block, and first refuses all that can be refused untrained."""
        device = devices.choose_device(self.device, self.request.number)
        cache = Cache(self.store.cache_dir, self.request.invocation if self.force else None)
        with devices.set_up(device, self.threads or self.request.threads):
            with devices.random_stream(0, device):
                prepared = PreparedData(data := self.data(), self.backbone, cache, device)
            if self.evaluate == "val" and "val" not in data.out_of_fold:
                prepared.blueprint(self.trainer).require_validation("evaluate=val")
            if self.shift and self.evaluate in data.out_of_fold:
                raise UserError(
                    f"shift=true needs unseen rows: set dataset.{self.evaluate} above 0."
                )
            has_both = len(data.splits["val"]) and len(data.splits.get("cal", ()))
            has_both = has_both and "cal" not in data.out_of_fold
            self.metrics.require_fit(data.task, bool(has_both or self.dataset.inner_fold))
            first = self.active.first_data(prepared, self.seed) if self.active.budget else prepared
            check(self.composed, first, self.trainer)
            yield prepared

    @cached_property
    def code(self) -> dict[str, str]:
        """The data's code is not part of it, since their fingerprint covers what it gives."""
        parts = [self.composed, self.backbone, *_nested(self.composed)]
        outside = (code for part in parts for code in part.outside_code())
        ours = "uqbench.pipeline.runner", "uqbench.engine.context"
        return code_versions(*ours, *map(type, parts), *outside)

    def fingerprints(self) -> Fingerprints:
        evaluation = (self.evaluate, self.shift, self.metrics.identity(), self.figure_grid)
        scores = filter(None, [self.composed.ood_score, self.method.error_score])
        shown = [] if self.examples == "auto" else [self.examples]
        data = self.data()
        of_data, parts = data.fingerprint, [self.composed, *_nested(self.composed)]
        if any(isinstance(part, Method) and part.reads_originals for part in parts):
            splits = [*data.splits.values(), *data.val_ood.values()]
            of_data = digest(of_data, data.raw_fingerprint(splits))
        return Fingerprints(
            data=of_data,
            code=digest(self.code, self.backbone.fingerprint()),
            evaluation=digest(evaluation, *scores, *shown),
        )


def job_of(request: Request) -> Job:
    """Call in a session."""
    try:
        job = replace(build(Job, request.config, classes=request.objects.classes), request=request)
    except UserError as error:
        if request.in_sweep and str(error).startswith("method."):  # methods share option names
            raise UserError(f"For {request.config['method'].get('name')}, {error}") from error
        raise
    if job.score and not request.in_sweep and "method.ood_score" in request.keys:
        raise no_effect("method.ood_score", f"score={job.score.name} takes its place")
    if not job.active.budget and job.active != Active():
        raise no_effect("active", "active.budget is not set")
    if (scores := job.composed.score_names()) and job.declared.error_score not in (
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
    code_versions(*map(type, [job.composed, *_nested(job.composed)]))
    return job


def _nested(options: Options) -> list[Options]:
    values = list(vars(options).values())
    values += [member for value in values if isinstance(value, dict) for member in value.values()]
    children = [value for value in values if isinstance(value, Options)]
    return [item for child in children for item in (child, *_nested(child))]
