"""Stored runs, with each test example's part in their metrics."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from uqbench.core.roles import Role, title_of
from uqbench.metrics.calibration import Reliability
from uqbench.metrics.dependence import Dependence
from uqbench.metrics.outputs import SplitForecasts
from uqbench.metrics.settings import Declared, MetricSettings
from uqbench.metrics.suites import suite_of
from uqbench.reporting.measures import KNOWN, Measure, detection, mean_of
from uqbench.reporting.metrics import (
    COSTS,
    MEAN_AUROC,
    OF_CLASSES,
    Lineup,
    Metric,
    auroc_of_group,
    auroc_on,
    under_shift,
)
from uqbench.reporting.tasks import classification, regression
from uqbench.results import table
from uqbench.results.folder import RunFolder
from uqbench.results.record import Finished, RunKey
from uqbench.results.result import Result
from uqbench.results.survey import Survey, survey
from uqbench.system.errors import UserError
from uqbench.system.files import safe_name
from uqbench.system.fingerprint import digest, digest_array

_SPLITTING = ("dataset.split_seed", "dataset.fold", "dataset.inner_fold")


class Plotted(NamedTuple):
    """What figures need of a run's predictions, so that those are read only once."""

    confidence: np.ndarray
    losses: np.ndarray
    error_scores: np.ndarray
    ood_scores: dict[str, np.ndarray]  # by split, with the evaluated one
    reliability: Callable[[np.ndarray, np.ndarray, int], Reliability]  # of the first two


@dataclass(frozen=True, eq=False)
class Run:
    folder: RunFolder
    record: Finished
    bins: int
    measures: dict[Metric, Measure]
    # Of the examples behind the measures' terms, and under the same names.
    ids: dict[str, np.ndarray] = field(default_factory=dict)
    groups: dict[str, np.ndarray] = field(default_factory=dict)
    plotted: Plotted | None = None
    lineup: Lineup = OF_CLASSES
    examples: str = ""  # the same for runs that are scored on the same ids and labels

    @cached_property
    def options(self) -> dict[str, Any]:
        """By dotted name."""
        return _flattened(self.record.options)

    @cached_property
    def asked(self) -> dict[str, Any]:
        """The options that make a row: not which split it ran on, nor what tuning chose there."""
        return {
            name: value
            for name, value in self.options.items()
            if name not in (*_SPLITTING, *self.tuned) and not name.startswith("tune.chosen.")
        } | ({"dataset.folds": self.folds} if self.folds else {})

    @property
    def split(self) -> dict[str, Any]:
        return {name: self.options[name] for name in _SPLITTING if name in self.options}

    @property
    def folds(self) -> int | None:
        _, inner = self.options.get("dataset.inner_fold", (0, 1))
        return inner if inner > 1 else self.options.get("dataset.folds")

    @property
    def trials(self) -> int:
        return int(self.options.get("tune.trials", 0))

    @property
    def tuned(self) -> dict[str, Any]:
        return dict(self.record.options.get("tune", {}).get("chosen", {}))

    @cached_property
    def config(self) -> dict[str, Any]:
        """It is slow to parse."""
        return self.folder.config()

    @cached_property
    def settings(self) -> dict[str, Any]:
        """The whole config, by dotted name."""
        return _flattened(self.config)

    @property
    def networks(self) -> frozenset[str]:
        return frozenset(stage.key for stage in self.record.stages)

    @cached_property
    def stored(self) -> dict[str, float]:
        """Every metric by name. One of detection is the mean over the OOD sets, or has a set's."""
        found, record = defaultdict(list), self.record
        for split, score, metric, value in self.folder.metrics():
            metric = "fpr95" if metric == "fpr95_id_positive" else metric
            if split == record.evaluate and score in ("", record.score_for_errors):
                found[metric].append(value)
            elif score == record.ood_score and Role.of(split) in (Role.OOD, Role.GROUP):
                names = [f"{metric}_{title_of(split)}", *[metric] * (Role.of(split) is Role.OOD)]
                for name in names if metric != "mean" else ():
                    found[name].append(value)
        costs = {m.name: measure.value for m, measure in self.measures.items() if m.is_cost}
        means = {name: float(np.mean(values)) for name, values in found.items()}
        # Where several scores have a metric, the run's headline says which one results.csv shows.
        return means | record.metrics | costs

    @property
    def budget(self) -> int | None:
        """Of labels, in active learning."""
        return self.options.get("active.budget")

    @property
    def is_fitted_elsewhere(self) -> bool:
        """Imported or wrapped."""
        return not self.machine or "dataset.predictions" in self.options

    @property
    def machine(self) -> str | None:
        """None for an imported run."""
        return self.record.device and f"{self.record.device}, threads={self.record.threads}"


def read_runs(folders: Iterable[RunFolder]) -> Survey[Run]:
    configs, seen = dict[str, MetricSettings](), dict[RunKey, RunFolder]()

    def read(folder: RunFolder, record: Finished) -> Run:
        # YAML is slow to parse, and runs with one fingerprint have the same settings.
        if (settings := record.fingerprints.evaluation) not in configs:
            configs[settings] = folder.settings()
        run = _measured(folder, record, configs[settings])
        if (first := seen.setdefault(record.key, folder)) != folder:
            raise UserError(f"{folder.path} is a copy of {first.path}. Remove one of them.")
        return run

    return survey(folders, read)


def run_of(result: Result) -> Run:
    """Measure a result that is in memory."""
    files = {f"predictions/{safe_name(split)}.npz": 0 for split in result.predictions}
    record = result.record.model_copy(update={"files": files})
    return _measured(_InMemory(Path(), result), record, result.settings)


@dataclass(frozen=True)
class _InMemory(RunFolder):
    result: Result

    def predictions(self, split: str, scores: Any = None, with_probs: bool = True) -> Any:
        by_file = {safe_name(name): own for name, own in self.result.predictions.items()}
        return by_file[safe_name(split)]

    def metrics(self) -> Any:
        return list(self.result.metric_rows)

    def groups(self) -> Any:
        return self.result.groups

    def config(self) -> Any:
        return self.result.config

    def examples(self) -> Any:
        return self.result.examples or {}


def _measured(folder: RunFolder, record: Finished, settings: MetricSettings) -> Run:
    stored = table.row_of(record, "")
    declared = Declared(record.ood_score, record.score_for_errors)
    predicted = [Path(name).stem for name in record.files if name.startswith("predictions/")]
    ood = {
        split: folder.predictions(split, [declared.ood_score], with_probs=False)
        for split in record.ood_splits
        if auroc_on(split).name in stored
    }
    known = folder.predictions(record.evaluate, declared)
    cal = folder.predictions("cal", [declared.error_score]) if "cal" in predicted else None
    measuring: ModuleType = regression if isinstance(known, SplitForecasts) else classification
    sets = {KNOWN: known, **ood, **({"cal": cal} if cal else {})}
    measures = measuring.evaluated(known, cal, folder, record, settings)
    measures |= detection(known, ood, declared.ood_score)
    for metric, (value, terms) in measures.items():
        if "cal" in terms and metric.name in stored:  # as the thresholds of its release gave it
            measures[metric] = Measure(stored[metric.name], terms)
        elif "cal" not in terms and not math.isclose(
            value, stored[metric.name], rel_tol=1e-5, abs_tol=1e-6
        ):
            raise ValueError(f"its predictions do not give the {metric.name} in run.json")

    for group, members in record.ood_groups.items():
        if parts := [measures[auroc_on(s)] for s in ood if title_of(s) in members]:
            measures[auroc_of_group(group, members)] = mean_of(parts)
    if len(ood) == len(record.ood_splits) > 1:
        measures[MEAN_AUROC] = mean_of([measures[auroc_on(name)] for name in ood])
    corrupted = [name for name in predicted if name.startswith(Role.SHIFT.named(""))]
    if copies := [
        measuring.shifted(folder.predictions(name, scores=()), KNOWN, None, settings)
        for name in corrupted
    ]:
        measures |= {under_shift(m, None): mean_of([copy[m] for copy in copies]) for m in copies[0]}
    for name in Role.SHIFTED.among(record.splits):
        if safe_name(name) in predicted:
            sets[name] = folder.predictions(name, scores=())
            found = measuring.shifted(sets[name], name, cal, settings)
            measures |= {under_shift(m, title_of(name)): measure for m, measure in found.items()}
    for cost in COSTS:
        if stored.get(cost.name) is not None:
            measures[cost] = Measure(float(stored[cost.name]), {})
    units = {name: Dependence.of(split).units() for name, split in sets.items()}
    groups = {name: values for name, values in units.items() if values is not None}
    scores = {
        s: split.scores[record.ood_score] for s, split in {record.evaluate: known, **ood}.items()
    }
    error_scores, reliability = known.scores[declared.error_score], suite_of(known).reliability
    plotted = Plotted(known.confidence, known.losses, error_scores, scores, reliability)
    ids = {name: split.ids for name, split in sets.items()}
    examples = digest(digest_array(known.ids), digest_array(known.labels))[:8]
    return Run(
        folder, record, settings.bins, measures, ids, groups, plotted, measuring.LINEUP, examples
    )


def _flattened(options: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in options.items():
        is_group = isinstance(value, Mapping)
        flat |= _flattened(value, f"{prefix}{name}.") if is_group else {prefix + name: value}
    return flat
