"""One row's lines in the figures that compare rows, as means over its seeds."""

from typing import NamedTuple

import numpy as np

from uqbench.core.roles import Role, shift_of
from uqbench.metrics.ranking import Ranking, risk_coverage
from uqbench.reporting.grouping import Entry
from uqbench.reporting.metrics import auroc_on
from uqbench.reporting.runs import Run

FALSE_ALARMS = np.linspace(0, 1, 60) ** 2  # finer where an ROC curve bends
COVERAGES = np.linspace(0.02, 1, 50)


class Curves(NamedTuple):
    risk: np.ndarray  # at COVERAGES
    roc: dict[str, np.ndarray]  # at FALSE_ALARMS, by OOD split
    shift: dict[tuple[str, str], list[float]]  # by corruption and metric, from level 0


def read_curves(entry: Entry) -> Curves:
    record, known = entry.first.record, [run.plotted for run in entry.runs if run.plotted]
    scores = [run.ood_scores for run in known]
    roc = {
        split: np.mean([_roc(seed[record.evaluate], seed[split]) for seed in scores], axis=0)
        for split in record.ood_splits
        if entry.has(auroc_on(split))
    }
    risks = [np.interp(COVERAGES, *risk_coverage(run.error_scores, run.losses)) for run in known]
    return Curves(np.mean(risks, axis=0), roc, _shift(entry))


def _roc(known: np.ndarray, unknown: np.ndarray) -> np.ndarray:
    false, true = Ranking.between(known, unknown).roc()
    return np.interp(FALSE_ALARMS, np.append(0, false), np.append(0, true))


def _shift(entry: Entry) -> dict[tuple[str, str], list[float]]:
    """Over the seeds that were run with shift=true."""
    seeds = [curves for run in entry.runs if (curves := _shift_curves(run))]
    keys = seeds[0] if seeds else {}
    return {key: np.mean([curves[key] for curves in seeds], axis=0).tolist() for key in keys}


def _shift_curves(run: Run) -> dict[tuple[str, str], list[float]]:
    names = run.lineup.plain.name, run.lineup.calibration.name
    rows = [row for row in run.folder.metrics() if row.metric in names]
    clean = {row.metric: row.value for row in rows if row.split == run.record.evaluate}
    curves: dict[tuple[str, str], list[float]] = {}
    for split, _, metric, value in rows:  # stored from the mildest level on
        if Role.of(split) is Role.SHIFT:
            corruption, _ = shift_of(split)
            curves.setdefault((corruption, metric), [clean[metric]]).append(value)
    return curves
