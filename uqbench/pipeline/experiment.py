"""What is to be fitted and measured. An experiment knows no command and no output folder."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated, Literal, get_args

from annotated_types import Ge, Le

from uqbench.core.data import Data, Evaluated
from uqbench.core.dataset import Dataset
from uqbench.core.forecast import SpreadScore
from uqbench.core.method import Method
from uqbench.core.network import Backbone
from uqbench.core.options import Config, Natural, Options
from uqbench.core.posthoc import Calibrator, Part, Score
from uqbench.core.prediction import ProbabilityScore
from uqbench.core.stage import Trainer
from uqbench.engine.active import Active
from uqbench.metrics.custom import Metric
from uqbench.metrics.settings import DeclaredScores, MetricSettings
from uqbench.pipeline.datasets import load_data
from uqbench.posthoc.composed import compose
from uqbench.results.record import Fingerprints, Origin, RunKey
from uqbench.system.errors import UserError
from uqbench.system.fingerprint import derive_seed, digest
from uqbench.system.revisions import EVALUATION, TRAINING, code_versions
from uqbench.system.wording import first_paragraph

TuningMetric = Literal["auto", "nll", "brier", "ece", "accuracy", "aurc", "auroc", "rmse", "crps"]
_COMMON_SCORES = get_args(Literal[ProbabilityScore, SpreadScore])


@dataclass(frozen=True, kw_only=True)
class Tuning(Options):
    """How many trials the options are tuned with, and what those chose."""

    unhashed = ("split",)

    trials: Annotated[int, Ge(0), Le(10_000)] = 0
    metric: TuningMetric = "auto"
    chosen: Config | None = None  # by dotted name, once the trials are over
    split: str | None = None  # the `Experiment.split_id` that they ran on

    @property
    def is_due(self) -> bool:
        return self.trials > 0 and self.chosen is None


@dataclass(frozen=True, kw_only=True)
class Experiment(Options):
    """A method, a backbone, a data set, a trainer and a seed, and how the result is measured.

    Its fields are options of conf/config.yaml. Vary it with `dataclasses.replace`, or by dotted
    name with `with_options`, and hand it to `evaluate`.
    """

    method: Method
    score: Score | None = None
    calibrator: Calibrator | None = None
    backbone: Backbone
    trainer: Trainer
    dataset: Dataset
    data_dir: str | None  # where built-in data sets are kept
    seed: Natural
    evaluate: Evaluated
    shift: bool
    metrics: MetricSettings
    metric: dict[str, Metric] = field(default_factory=dict)  # the user's own
    tune: Tuning = field(default_factory=Tuning)
    active: Active = field(default_factory=Active)
    examples: bool | Literal["auto"] = "auto"
    figure_grid: Annotated[int, Ge(10), Le(2000)]

    def __post_init__(self) -> None:
        scores, error_score = self.composed.score_names(), self.declared.error_score
        if scores and error_score not in (*scores, *_COMMON_SCORES):
            raise UserError(
                f"method.error_score={error_score} is not a score of {self.method.name}. "
                f"Choose from: {', '.join(scores)}."
            )

    def __getstate__(self) -> dict[str, object]:
        """Leave `code` behind, since a queued job imports the user's files as they are then."""
        return {name: value for name, value in vars(self).items() if name != "code"}

    @property
    def composed(self) -> Method:
        """The method with its score and its calibrator, which is what gets fitted."""
        return compose(self.method, self.score, self.calibrator)

    @property
    def parts(self) -> list[Part]:
        return [part for part in (self.score, self.calibrator) if part]

    @property
    def title(self) -> str:
        return "+".join([self.method.name, *(part.name for part in self.parts)])

    @property
    def declared(self) -> DeclaredScores:
        method = self.composed
        return DeclaredScores(method.ood_score, method.error_score or method.ood_score)

    @property
    def active_learning(self) -> Active:
        """The options of active learning, with the score that picks the examples filled in."""
        return replace(self.active, score=self.active.score or self.declared.ood_score)

    @property
    def fold(self) -> int | None:
        return self.dataset.identity().get("fold")

    @property
    def fitting_seed(self) -> int:
        """A seed for each fold, since one unlucky start in all folds would pass for a fact."""
        inner_fold, _ = self.dataset.inner_fold or (0, 1)
        if self.fold or inner_fold:
            return derive_seed("fold", self.seed, self.fold, inner_fold)
        return self.seed

    @property
    def shows_examples(self) -> bool:
        return self.dataset.is_public if self.examples == "auto" else self.examples

    @property
    def gains_from_a_gpu(self) -> bool:
        """Whether it trains a network, or passes its inputs through a pretrained one."""
        has_encoder = self.backbone.has_stem and not self.backbone.fits_stem
        return self.method.trains_network or has_encoder

    def data(self) -> Data:
        """Read and split the data. Within `sharing()`, that is done once for equal data sets."""
        is_out_of_fold = self.composed.predicts_out_of_fold
        return load_data(
            self.dataset, self.data_dir, self.evaluate, is_out_of_fold, self.metrics.by
        )

    def identity(self) -> Config:
        """Return the groups of options that shape the fitted model, which the config id hashes."""
        groups: dict[str, Options] = {"method": self.method}
        if self.method.trains_network or self.backbone.has_stem:
            groups["backbone"] = self.backbone
        groups["dataset"] = self.dataset
        if self.method.trains_network:
            groups["trainer"] = self.trainer
        groups |= {part.group: part for part in self.parts}
        if self.tune.trials:
            groups["tune"] = self.tune
        if self.active.budget:
            groups["active"] = self.active_learning
        return {name: options.identity() for name, options in groups.items()}

    @cached_property
    def key(self) -> RunKey:
        config_id = digest(self.identity())[:8]
        return RunKey(self.dataset.name, self.backbone.name, self.method.name, config_id, self.seed)

    @property
    def split_id(self) -> str:
        """A hash of the options that decide which rows are tested on."""
        return digest(self.dataset.identity() | {"inner_fold": None})[:8]

    @cached_property
    def code(self) -> dict[str, str]:
        """The versions of the code behind the result. The data's own fingerprint covers theirs."""
        groups = [self.composed, self.backbone, *self.composed.nested()]
        outside = [code for group in groups for code in group.outside_code()]
        return code_versions(EVALUATION, TRAINING, *map(type, groups), *outside)

    def fingerprints(self) -> Fingerprints:
        """Hash the data, the code and the evaluation. A stored result holds while all match."""
        data = self.data()
        data_fingerprint = data.fingerprint
        groups = [self.composed, *self.composed.nested()]
        if any(isinstance(group, Method) and group.reads_originals for group in groups):
            splits = [*data.splits.values(), *data.val_ood.values()]
            data_fingerprint = digest(data_fingerprint, data.raw_fingerprint(splits))

        evaluation: list[object] = [
            (self.evaluate, self.shift, self.metrics.identity(), self.figure_grid)
        ]
        evaluation += filter(None, [self.composed.ood_score, self.method.error_score])
        evaluation += sorted(metric.fingerprint() for metric in self.metric.values())
        if self.examples != "auto":
            evaluation.append(self.examples)
        if self.dataset.near:
            evaluation.append(data.ood_groups)
        return Fingerprints(
            data=data_fingerprint,
            code=digest(self.code, self.backbone.fingerprint()),
            evaluation=digest(*evaluation),
        )

    def origin(self) -> Origin:
        """Return what run.json says of the experiment itself."""
        key = self.key
        return Origin(
            dataset=key.dataset,
            backbone=key.backbone,
            method=key.method,
            config_id=key.config_id,
            seed=key.seed,
            fold=self.fold,
            evaluate=self.evaluate,
            ood_score=self.declared.ood_score,
            parts=[part.name for part in self.parts],
            options=self.identity(),
            about=_about(self.method),
            code=self.code,
        )


def _about(method: Method) -> str:
    """Describe a method. One that carries the name of its base, as a bag may, is that base."""
    name = method.name.partition("+")[0]
    namesakes = [base for base in method.nested() if isinstance(base, Method) and base.name == name]
    return first_paragraph(type(namesakes[-1] if namesakes else method))
