"""A run as the statistics see it: its metrics, with each example's influence on them.

A run is measured in the same way whether it is a `Result` in memory or a stored folder.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import NamedTuple, Protocol

import numpy as np

from uqbench.core.options import Config
from uqbench.core.roles import Role, split_title
from uqbench.metrics.calibration import Reliability
from uqbench.metrics.dependence import Dependence
from uqbench.metrics.outputs import Outputs, RegressionOutputs
from uqbench.metrics.settings import Costs, DeclaredScores, MetricRow, MetricSettings
from uqbench.metrics.subgroups import GroupReport
from uqbench.metrics.suites import metric_suite
from uqbench.reporting.measures import (
    EVALUATED,
    Measure,
    Measures,
    auroc_measures,
    average,
    custom_measures,
)
from uqbench.reporting.metrics import (
    CLASSIFICATION,
    MEAN_AUROC,
    RESOURCE_METRICS,
    TaskMetrics,
    auroc_on,
    auroc_on_group,
    under_shift,
)
from uqbench.reporting.tasks import classification, regression
from uqbench.results.configured_run import ConfiguredRun
from uqbench.results.folder import RunFolder
from uqbench.results.record import Finished, RunKey
from uqbench.results.result import Result
from uqbench.results.survey import Survey, survey
from uqbench.results.table import cost_columns
from uqbench.system.errors import UserError
from uqbench.system.files import safe_name
from uqbench.system.fingerprint import digest, digest_array

_DEFAULT_TEST_SHARE = 0.2


class RunContent(Protocol):
    """What a run holds besides its record. A `RunFolder` reads each part only when it is asked."""

    def predictions(
        self, split: str, scores: Collection[str] | None = None, with_probs: bool = True
    ) -> Outputs:
        """Return a split's outputs. `scores` and `with_probs` say what the caller needs."""

    def metrics(self) -> Sequence[MetricRow]: ...

    def groups(self) -> GroupReport: ...

    def custom_terms(self) -> Mapping[str, np.ndarray]: ...

    def rounds(self) -> Sequence[Mapping[str, object]]: ...

    def examples(self) -> Mapping[str, np.ndarray]: ...

    def config(self) -> Config: ...


class PlotData(NamedTuple):
    """The arrays that figures need, kept so that a run's predictions are read only once."""

    confidence: np.ndarray
    losses: np.ndarray
    error_scores: np.ndarray
    ood_scores: dict[str, np.ndarray]  # on the evaluated split and on each OOD split
    reliability: Callable[[np.ndarray, np.ndarray, int], Reliability]  # (confidence, losses, bins)


@dataclass(frozen=True, eq=False)
class Run(ConfiguredRun):
    """A finished run, measured for a leaderboard.

    `ids` and `groups` belong to the examples behind the measures' terms, under the same names.
    """

    content: RunContent
    record: Finished
    bins: int
    measures: Measures
    ids: dict[str, np.ndarray] = field(default_factory=dict)
    groups: dict[str, np.ndarray] = field(default_factory=dict)
    plot_data: PlotData | None = None
    task_metrics: TaskMetrics = CLASSIFICATION
    examples_digest: str = ""  # of the ids and labels that it is scored on

    @property
    def folder(self) -> RunFolder:
        """The folder of a stored run."""
        assert isinstance(self.content, RunFolder)
        return self.content

    @property
    def test_share(self) -> float:
        """The share of the data that it is scored on."""
        if self.folds:
            return 1 / self.folds
        test = self.record.options.get("dataset", {}).get("test", 1)
        return test if test < 1 else _DEFAULT_TEST_SHARE  # generated data give a count

    @property
    def decision_costs(self) -> Costs | None:
        """The costs of its decisions, if it has any."""
        return Costs(**self.record.costs) if self.record.costs else None

    @property
    def networks(self) -> frozenset[str]:
        """The cache keys of the networks that it trained or reused."""
        return frozenset(stage.key for stage in self.record.stages)

    @property
    def is_fitted_elsewhere(self) -> bool:
        """Whether it is imported or wraps a user's model, so that no seed of ours changes it."""
        return self.is_imported or "dataset.predictions" in self.options

    @property
    def machine(self) -> str:
        """The set-up on which it was timed."""
        return f"{self.record.device}, threads={self.record.threads}"

    @cached_property
    def all_metrics(self) -> dict[str, float]:
        """Every metric of the run by name, with those that no leaderboard shows.

        A metric of OOD detection, such as `fpr95`, is the mean over the OOD sets. It is also there
        for each set and group of sets, as `fpr95_NAME`.
        """
        record = self.record
        values = defaultdict(list)
        for split, score, metric, value in self.content.metrics():
            name = "fpr95" if metric == "fpr95_id_positive" else metric
            if split == record.evaluate and score in ("", record.score_for_errors):
                values[name].append(value)
            elif score == record.ood_score and name != "mean":
                role = Role.of(split)
                if role in (Role.OOD, Role.GROUP):
                    values[f"{name}_{split_title(split)}"].append(value)
                if role is Role.OOD:
                    values[name].append(value)
        means = {name: float(np.mean(figures)) for name, figures in values.items()}
        costs = {
            cost.name: self.measures[cost].value
            for cost in RESOURCE_METRICS
            if cost in self.measures
        }
        # Where several scores have a metric, the record has the one that results.csv shows.
        return means | record.metrics | costs


def measure_result(result: Result) -> Run:
    """Measure a run that is in memory."""
    content = _InMemory(result)
    return _measure(content, result.record, result.settings, sorted(content.by_file_name))


def read_runs(folders: Iterable[RunFolder]) -> Survey[Run]:
    """Measure stored runs, and name those that failed or are damaged."""
    settings: dict[str, MetricSettings] = {}
    first_folders: dict[RunKey, RunFolder] = {}

    def read(folder: RunFolder, record: Finished) -> Run:
        # YAML is slow to parse, and runs with one fingerprint have the same settings.
        fingerprint = record.fingerprints.evaluation
        if fingerprint not in settings:
            settings[fingerprint] = folder.settings()
        splits = [Path(name).stem for name in record.files if name.startswith("predictions/")]
        run = _measure(folder, record, settings[fingerprint], splits)
        first = first_folders.setdefault(record.key, folder)
        if first != folder:
            raise UserError(f"{folder.path} is a copy of {first.path}. Remove one of them.")
        return run

    return survey(folders, read)


class _InMemory:
    """An adapter that gives a `Result` in memory the interface `RunContent`."""

    def __init__(self, result: Result) -> None:
        self._result = result
        self.by_file_name = {safe_name(name): split for name, split in result.predictions.items()}

    def predictions(
        self, split: str, scores: Collection[str] | None = None, with_probs: bool = True
    ) -> Outputs:
        return self.by_file_name[safe_name(split)]

    def metrics(self) -> Sequence[MetricRow]:
        return self._result.metric_rows

    def groups(self) -> GroupReport:
        return self._result.groups

    def custom_terms(self) -> Mapping[str, np.ndarray]:
        return self._result.custom_terms

    def rounds(self) -> Sequence[Mapping[str, object]]:
        return self._result.rounds

    def examples(self) -> Mapping[str, np.ndarray]:
        return self._result.examples or {}

    def config(self) -> Config:
        return self._result.config


def _measure(
    content: RunContent, record: Finished, settings: MetricSettings, predicted: Sequence[str]
) -> Run:
    """Measure a run. `predicted` has the `safe_name` of each split that has predictions."""
    declared = DeclaredScores(record.ood_score, record.score_for_errors)
    ood_score, error_score = declared
    evaluated = content.predictions(record.evaluate, declared)
    cal = content.predictions("cal", [error_score]) if "cal" in predicted else None
    ood = {
        split: content.predictions(split, [ood_score], with_probs=False)
        for split in record.ood_splits
        if auroc_on(split).name in record.metrics
    }
    further_tests = {
        split: content.predictions(split, scores=())
        for split in Role.SHIFTED.among(record.splits)
        if safe_name(split) in predicted
    }
    task: ModuleType = regression if isinstance(evaluated, RegressionOutputs) else classification

    measures: Measures = task.measure(evaluated, cal, record, settings, content.predictions)
    measures |= auroc_measures(evaluated, ood, ood_score)
    measures |= task.measure_with_ood(evaluated, ood, ood_score)
    measures = _checked(measures, record)
    measures |= _mean_aurocs(measures, list(ood), record)
    corrupted = [
        task.measure_shifted(content.predictions(split, scores=()), EVALUATED, None, settings)
        for split in predicted
        if split.startswith(Role.SHIFT.named(""))
    ]
    if corrupted:
        for metric in corrupted[0]:
            measures[under_shift(metric, None)] = average([copy[metric] for copy in corrupted])
    for split, outputs in further_tests.items():
        for metric, measure in task.measure_shifted(outputs, split, cal, settings).items():
            measures[under_shift(metric, split_title(split))] = measure
    if record.custom_metrics:
        measures |= custom_measures(record, content.custom_terms(), len(evaluated))
    measures |= _resource_measures(record)

    sets = {EVALUATED: evaluated, **ood, **further_tests}
    if cal:
        sets["cal"] = cal
    groups = {name: Dependence.of(outputs).clusters() for name, outputs in sets.items()}
    return Run(
        content,
        record,
        settings.bins,
        measures,
        ids={name: outputs.ids for name, outputs in sets.items()},
        groups={name: units for name, units in groups.items() if units is not None},
        plot_data=_plot_data(evaluated, ood, record),
        task_metrics=task.METRICS,
        examples_digest=digest(digest_array(evaluated.ids), digest_array(evaluated.labels))[:8],
    )


def _checked(measures: Measures, record: Finished) -> Measures:
    """Return the measures if they agree with the record, and raise `ValueError` if not.

    A metric that rests on a threshold takes the recorded value, since an earlier release may have
    set its thresholds otherwise. One that such a release did not record stays as it is measured.
    """
    checked = dict(measures)
    for metric, measure in measures.items():
        recorded = record.metrics.get(metric.name, measure.value)
        if "cal" in measure.terms:
            checked[metric] = measure._replace(value=recorded)
        elif not math.isclose(measure.value, recorded, rel_tol=1e-5, abs_tol=1e-6):
            raise ValueError(f"its predictions do not give the {metric.name} in run.json")
    return checked


def _mean_aurocs(measures: Measures, ood_splits: list[str], record: Finished) -> Measures:
    """Average the AUROC over each group of OOD sets, and over all of them if none is missing."""
    aurocs = {split: measures[auroc_on(split)] for split in ood_splits}
    means = {}
    for group, ood_sets in record.ood_groups.items():
        members = [auroc for split, auroc in aurocs.items() if split_title(split) in ood_sets]
        if members:
            means[auroc_on_group(group, ood_sets)] = average(members)
    if len(aurocs) > 1 and len(aurocs) == len(record.ood_splits):
        means[MEAN_AUROC] = average(list(aurocs.values()))
    return means


def _resource_measures(record: Finished) -> Measures:
    recorded = cost_columns(record)
    measures = {}
    for cost in RESOURCE_METRICS:
        value = recorded.get(cost.name)
        if value is not None:
            measures[cost] = Measure(float(value), {})
    return measures


def _plot_data(evaluated: Outputs, ood: Mapping[str, Outputs], record: Finished) -> PlotData:
    splits = {record.evaluate: evaluated, **ood}
    return PlotData(
        evaluated.confidence,
        evaluated.losses,
        error_scores=evaluated.scores[record.score_for_errors],
        ood_scores={name: outputs.scores[record.ood_score] for name, outputs in splits.items()},
        reliability=metric_suite(evaluated).reliability,
    )
