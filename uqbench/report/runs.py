"""Stored runs, with each test example's part in their metrics."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from uqbench.metrics.classes import class_terms
from uqbench.metrics.scoring import Declared
from uqbench.report.measures import (
    COSTS,
    MEAN_AUROC,
    Measure,
    Metric,
    about_classes,
    auroc_on,
    mean_of,
    measure,
)
from uqbench.results import table
from uqbench.results.folder import RunFolder
from uqbench.results.record import Finished, RunKey
from uqbench.results.survey import Survey, survey
from uqbench.system.errors import UserError


@dataclass(frozen=True, eq=False)
class Run:
    folder: RunFolder
    record: Finished
    bins: int
    measures: dict[Metric, Measure]

    @cached_property
    def options(self) -> dict[str, Any]:
        """By dotted name."""
        return _flattened(self.record.options)

    @cached_property
    def settings(self) -> dict[str, Any]:
        """The whole config, by dotted name. It is slow to parse."""
        return _flattened(self.folder.config())

    @property
    def networks(self) -> frozenset[str]:
        return frozenset(stage.key for stage in self.record.stages)

    @property
    def machine(self) -> str | None:
        """None for an imported run."""
        return self.record.device and f"{self.record.device}, threads={self.record.threads}"


def read_runs(folders: Iterable[RunFolder]) -> Survey[Run]:
    bins, seen = dict[str, int](), dict[RunKey, RunFolder]()

    def read(folder: RunFolder, record: Finished) -> Run:
        # YAML is slow to parse, and runs with one fingerprint have the same settings.
        if (settings := record.fingerprints.evaluation) not in bins:
            bins[settings] = folder.config()["metrics"]["bins"]
        run = Run(folder, record, bins[settings], _measures(folder, record, bins[settings]))
        if (first := seen.setdefault(record.key, folder)) != folder:
            raise UserError(f"{folder.path} is a copy of {first.path}. Remove one of them.")
        return run

    return survey(folders, read)


def _measures(folder: RunFolder, record: Finished, bins: int) -> dict[Metric, Measure]:
    stored = table.row_of(record, "")
    ood = {s: folder.predictions(s) for s in record.ood_splits if auroc_on(s).name in stored}
    known = folder.predictions(record.evaluate)
    measures = measure(known, ood, Declared(record.ood_score, record.score_for_errors), bins)
    if by_class := [metric for name in record.metrics if (metric := about_classes(name))]:
        terms = class_terms(known, record.class_names)
        measures |= {
            m: Measure(float(terms[m.name].mean()), {"known": terms[m.name]}) for m in by_class
        }
    for metric, (value, _) in measures.items():
        if not math.isclose(value, stored[metric.name], rel_tol=1e-5, abs_tol=1e-6):
            raise ValueError(f"its predictions do not give the {metric.name} in run.json")
    if len(ood) == len(record.ood_splits) > 1:
        measures[MEAN_AUROC] = mean_of([measures[auroc_on(name)] for name in ood])
    for cost in COSTS:
        if stored.get(cost.name) is not None:
            measures[cost] = Measure(float(stored[cost.name]), {})
    return measures


def _flattened(options: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in options.items():
        is_group = isinstance(value, Mapping)
        flat |= _flattened(value, f"{prefix}{name}.") if is_group else {prefix + name: value}
    return flat
