"""A row's risk-coverage, ROC and shift curves, as means over its runs."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from uqbench.core.roles import Role, parse_shift_split
from uqbench.metrics.ranking import Ranking, risk_coverage, with_ood_inputs
from uqbench.reporting.entries import Entry
from uqbench.reporting.metrics import auroc_on, scod_on
from uqbench.reporting.runs import Run

FALSE_POSITIVE_RATES = np.linspace(0, 1, 60) ** 2  # finer where an ROC curve bends
COVERAGES = 1 - 0.98 * np.linspace(1, 0, 60) ** 2  # finer near 1, where a good model's errors are

ShiftCurves = dict[tuple[str, str], list[float]]  # by corruption and metric, from level 0


class Curves(NamedTuple):
    """One row's lines in the figures that compare rows."""

    risk: np.ndarray  # at COVERAGES
    roc: dict[str, np.ndarray]  # by OOD split, the true positive rates at FALSE_POSITIVE_RATES
    scod: dict[str, np.ndarray]  # by OOD split, the risk with it mixed in, at COVERAGES
    shift: ShiftCurves


def mean_curves(entry: Entry) -> Curves:
    record = entry.first.record
    runs = [run.plot_data for run in entry.runs if run.plot_data]
    roc, scod = {}, {}
    for split in record.ood_splits:
        if entry.has(auroc_on(split)):
            curves = [_roc(run.ood_scores[record.evaluate], run.ood_scores[split]) for run in runs]
            roc[split] = np.mean(curves, axis=0)
        if entry.has(scod_on(split)):
            scod[split] = _mean_risk(
                with_ood_inputs(run.ood_scores[record.evaluate], run.losses, run.ood_scores[split])
                for run in runs
            )
    risk = _mean_risk((run.error_scores, run.losses) for run in runs)
    return Curves(risk, roc, scod, _mean_shift_curves(entry))


def _mean_risk(runs: Iterable[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """Average the risk-coverage curves of several runs, given the scores and losses of each."""
    return np.mean([np.interp(COVERAGES, *risk_coverage(*run)) for run in runs], axis=0)


def _roc(id_scores: np.ndarray, ood_scores: np.ndarray) -> np.ndarray:
    fpr, tpr = Ranking.between(id_scores, ood_scores).roc()
    return np.interp(FALSE_POSITIVE_RATES, np.append(0, fpr), np.append(0, tpr))


def _mean_shift_curves(entry: Entry) -> ShiftCurves:
    """Average the curves of those runs that had shift=true."""
    runs = [curves for curves in map(_shift_curves, entry.runs) if curves]
    if not runs:
        return {}
    return {key: np.mean([curves[key] for curves in runs], axis=0).tolist() for key in runs[0]}


def _shift_curves(run: Run) -> ShiftCurves:
    names = run.task_metrics.point.name, run.task_metrics.calibration.name
    rows = [row for row in run.content.metrics() if row.metric in names]
    clean = {row.metric: row.value for row in rows if row.split == run.record.evaluate}
    curves: ShiftCurves = {}
    for row in rows:  # they run from the mildest level on
        if Role.of(row.split) is Role.SHIFT:
            corruption, _ = parse_shift_split(row.split)
            curves.setdefault((corruption, row.metric), [clean[row.metric]]).append(row.value)
    return curves
