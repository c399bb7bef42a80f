"""Stored runs, with each test example's part in their metrics."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from uqbench.core.roles import Role, title_of
from uqbench.metrics.calibration import Reliability
from uqbench.metrics.settings import Declared, MetricSettings
from uqbench.report.measures import KNOWN, Measure, detection, mean_of
from uqbench.report.metrics import (
    COSTS,
    MEAN_AUROC,
    OF_CLASSES,
    Lineup,
    Metric,
    auroc_of_group,
    auroc_on,
    under_shift,
)
from uqbench.report.tasks import measures_for
from uqbench.results import table
from uqbench.results.folder import RunFolder
from uqbench.results.record import Finished, RunKey
from uqbench.results.survey import Survey, survey
from uqbench.system.errors import UserError
from uqbench.system.files import safe_name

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
    task, sets = measures_for(known), {KNOWN: known, **ood, **({"cal": cal} if cal else {})}
    measures = task.evaluated(known, cal, folder, record, settings)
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
        task.shifted(folder.predictions(name, scores=()), KNOWN, None, settings)
        for name in corrupted
    ]:
        measures |= {under_shift(m, None): mean_of([own[m] for own in copies]) for m in copies[0]}
    for name in Role.SHIFTED.among(record.splits):
        if safe_name(name) in predicted:
            sets[name] = folder.predictions(name, scores=())
            found = task.shifted(sets[name], name, cal, settings)
            measures |= {under_shift(m, title_of(name)): own for m, own in found.items()}
    for cost in COSTS:
        if stored.get(cost.name) is not None:
            measures[cost] = Measure(float(stored[cost.name]), {})
    groups = {name: own.groups for name, own in sets.items() if own.groups is not None}
    scores = {s: own.scores[record.ood_score] for s, own in {record.evaluate: known, **ood}.items()}
    plotted = Plotted(
        known.confidence, known.losses, known.scores[declared.error_score], scores, task.reliability
    )
    ids = {name: own.ids for name, own in sets.items()}
    return Run(folder, record, settings.bins, measures, ids, groups, plotted, task.LINEUP)


def _flattened(options: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in options.items():
        is_group = isinstance(value, Mapping)
        flat |= _flattened(value, f"{prefix}{name}.") if is_group else {prefix + name: value}
    return flat
