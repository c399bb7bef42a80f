"""Says why a model was chosen, how well it does and where it is weak, in plain sentences."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

import numpy as np

from uqbench.core.data import Split
from uqbench.metrics.label_errors import estimate_wrong_labels
from uqbench.metrics.per_class import RECALL
from uqbench.pipeline.evaluate import headline_metrics
from uqbench.reporting.board import Board, leaderboard
from uqbench.reporting.decisions import (
    Decision,
    Goal,
    describe_calibration,
    describe_cost,
    describe_kept_share,
    describe_rare_class,
)
from uqbench.reporting.entries import Entry
from uqbench.reporting.groups import describe_unequal_groups, describe_weakest_slice
from uqbench.reporting.metrics import ACCURACY, FIT, LATENCY, NLL, TRAIN, Metric
from uqbench.reporting.model_card import (
    QUALITY,
    THE_MODEL,
    WEAKNESSES,
    describe_beside_a_guess,
    describe_useless_scores,
)
from uqbench.results.choice import Candidate, ChoiceRecord, Member
from uqbench.results.result import Result
from uqbench.selection.choosing import Selection
from uqbench.selection.verdict import FEW_ERRORS, Verdict
from uqbench.serve.review import unseen_predictions
from uqbench.system.errors import UserError
from uqbench.system.notice import Notice
from uqbench.system.wording import abridged, counted, format_number

_TITLES = {"nll": "NLL", "accuracy": "accuracy", "rmse": "RMSE"}
_FEW_WRONG_LABELS, _FEW_WRONG_SHARE = 5, 0.01
_MIN_EXAMPLES_PER_CLASS = 10


def describe_choice(
    selection: Selection, final: Result, about_backbone: Notice | None = None
) -> ChoiceRecord:
    """Return what choice.json holds. `final` is the result of the selected job."""
    verdict, goal = selection.verdict, selection.verdict.options.goal
    weights = final.record.fitted.get("weights", {verdict.pick.label: 1.0})
    (board,) = leaderboard([final])
    (entry,) = board.entries
    tested, data = final.predictions["test"], selection.job.experiment.data()
    weaknesses = [
        *_about_worse_test(board, verdict),
        *_about_other_split(selection, weights),
        *_weaknesses(board, final, data.splits["train"]),
    ]
    about_model = [*verdict.reasons(weights), *selection.scores.reasons]
    if about_backbone:
        about_model.insert(2, str(about_backbone))  # after what was picked, and why
    # The first sentences of each topic are those that a reader sees first.
    topics = {
        THE_MODEL: about_model,
        QUALITY: [
            describe_beside_a_guess(tested, verdict.task),
            *_about_few_errors(board, final),
            *describe_kept_share(entry),
            *describe_calibration(entry),
            _about_figures(board, final, goal),
            describe_cost(entry),
        ],
        WEAKNESSES: weaknesses or ["No weak class or slice was found."],
    }
    leaks = [str(warning) for warning in data.warnings if warning.code == "leak"]
    headline = " ".join([verdict.headline(_main_figure(board, final, verdict)), *leaks])
    ranking = Decision(verdict.board, goal)
    return ChoiceRecord(
        method=final.record.method,
        label=verdict.pick.label,
        goal=goal,
        metric=ranking.metric.name,
        is_settled=verdict.is_settled,
        reasons=[headline, *chain(*topics.values())],
        topics=topics,
        tuned=selection.tuned,
        members=[Member(name=name, weight=weight) for name, weight in weights.items()],
        candidates=[_as_stored(row, ranking) for row in ranking.board.ranked(ranking.metric)],
        test=final.metrics,
        run=f"runs/{final.record.key.path.as_posix()}",
    )


def _as_stored(entry: Entry, ranking: Decision) -> Candidate:
    cell, task_metrics = ranking.cells[entry], ranking.board.task_metrics
    metrics = [metric for metric in (task_metrics.point, LATENCY) if entry.has(metric)]
    return Candidate(
        label=entry.label,
        value=cell.estimate.mean,
        standing=cell.standing,
        interval=cell.estimate.interval,
        seconds=entry.total((TRAIN, FIT)),
        figures={metric.name: entry.mean(metric) for metric in metrics},
        about=entry.first.record.about,
    )


def _tested_metric(board: Board, goal: Goal) -> Metric | None:
    """Return the goal's metric, or None if no OOD set is left for the final test."""
    if goal == "ood" and not board.detection:
        return None
    return Decision(board, goal).metric


def _main_figure(board: Board, final: Result, verdict: Verdict) -> str:
    """Lead with the figure on a test split, since the rows that chose the model may flatter it."""
    validated = verdict.decision.cells[verdict.pick]
    metric = _tested_metric(board, verdict.decision.goal)
    if "test" in final.record.out_of_fold or metric is None:
        return validated.phrase
    (tested,) = board.cells[metric].values()
    return (
        f"{tested.phrase} on the test split, and {validated.metric.title} "
        f"{validated.text} in validation"
    )


def _about_worse_test(board: Board, verdict: Verdict) -> Iterator[str]:
    """Say so if the loss on the test split exceeds that on the validation rows beyond chance.

    The gap's interval is made from the two lopsided intervals, as by Zou and Donner (2008).
    """
    metric = board.task_metrics.main
    (tested,) = board.cells[metric].values()
    test, val = tested.estimate, verdict.board.cells[metric][verdict.pick].estimate
    if not (test.interval and val.interval):
        return
    gap_by_chance = math.hypot(test.mean - test.interval[0], val.interval[1] - val.mean)
    if test.mean - val.mean > gap_by_chance:
        yield (
            "It does clearly worse on the test split than in validation, so the thresholds that "
            "were set there may not hold on such data."
        )


def _about_figures(board: Board, final: Result, goal: Goal) -> str:
    (entry,) = board.entries
    figures = " and ".join(
        f"{'accuracy' if metric == ACCURACY else metric.title} {metric.text(entry.mean(metric))}"
        for metric in (_tested_metric(board, goal), board.task_metrics.point)
        if metric
    )
    if "test" not in final.record.out_of_fold:
        return f"Scored once on the test split, it has {figures}."
    return (
        f"On {counted(len(final.predictions['test']), 'row')}, each predicted by models and "
        f"weights that were fitted without it, it has {figures}."
    )


def _about_other_split(selection: Selection, weights: dict[str, float]) -> Iterator[str]:
    """Give a second figure where later rows may be of known units, or of new ones."""
    verdict = selection.verdict
    data = selection.job.experiment.data()
    column = data.ambiguous_unit_column
    if not column:
        return
    job, subject = verdict.candidate(verdict.pick).job, "it"
    if verdict.pick is verdict.blend:  # a new blend would weigh the members anew
        jobs = [candidate.job for candidate in verdict.candidates]
        job = max(jobs, key=lambda job: weights.get(job.key.method, 0))
        subject = f"its main member, {job.key.method},"

    known, new = f"further rows of a known {column}", f"rows with a new {column}"
    if data.group_column == column:
        stated, other, option = new, known, "null"
    else:
        stated, other, option = known, new, column
    experiment = replace(job.experiment, dataset=job.experiment.dataset.with_other_split())
    try:
        metrics = headline_metrics(experiment, job.cache, job.hardware)
    except UserError:  # these data cannot be split that way
        yield f"Its figures hold for {stated}, and not for {other}."
        return
    names = ["rmse"] if "rmse" in metrics else ["nll", "accuracy"]
    figures = " and ".join(f"{_TITLES[name]} {format_number(metrics[name])}" for name in names)
    yield (
        f"Its figures hold for {stated}. On {other}, {subject} has {figures}. If your later rows "
        f"will be such, choose again with dataset.group={option}."
    )


def _about_few_errors(board: Board, final: Result) -> Iterator[str]:
    (entry,) = board.entries
    errors = final.predictions["test"].losses.sum()
    if not entry.has(ACCURACY) or errors >= FEW_ERRORS:
        return
    accuracy, nll = (board.cells[metric][entry].bounds for metric in (ACCURACY, NLL))
    if accuracy and nll:
        yield (
            f"With {counted(int(errors), 'error')}, these rows cannot show how rare errors are. "
            f"On new rows its accuracy may be as low as {accuracy[0]}, and its NLL as high as "
            f"{nll[1]}."
        )


def _weaknesses(board: Board, final: Result, train: Split) -> Iterator[str]:
    (entry,) = board.entries
    yield from describe_unequal_groups(final.groups, board.task_metrics.point)
    yield from describe_useless_scores(board, final.predictions["test"])
    if _can_judge_labels(train):
        yield from _about_wrong_labels(final)
    yield from _about_hardest_class(final, entry)
    yield from describe_weakest_slice(final.groups, if_unconfirmed=False)
    if not final.record.ood_splits:
        yield "Its OOD flag is untested, since the data have no OOD set."
    if final.warnings:
        yield f"Its run has {counted(len(final.warnings), 'warning')}."


def _can_judge_labels(train: Split) -> bool:
    """Tell whether a class has, on average, enough independent examples to show its variety.

    With fewer, an unusual example cannot be told from a wrong label.
    """
    n_independent = len(train) if train.groups is None else len(np.unique(train.groups))
    return n_independent >= _MIN_EXAMPLES_PER_CLASS * len(np.unique(train.strata))


def _about_wrong_labels(final: Result) -> Iterator[str]:
    """Point to `review` if many labels are estimated to be wrong, and chance cannot explain it.

    A test split is left out, since examples unlike the training data also pass for wrong labels.
    """
    by_split = unseen_predictions(final)
    splits = [outputs for name, outputs in by_split.items() if name != "test"]
    if not splits:
        return
    wrong, n_labels = estimate_wrong_labels(*splits), sum(map(len, splits))
    if wrong.low and wrong.likeliest >= max(_FEW_WRONG_LABELS, _FEW_WRONG_SHARE * n_labels):
        labels = "labels outside the test split" if "test" in by_split else "labels"
        yield (
            f"About {wrong.likeliest:,} of the {n_labels:,} {labels} look wrong. uqbench review "
            "lists them."
        )


def _about_hardest_class(final: Result, entry: Entry) -> Iterator[str]:
    """Name the class that is missed most often, with its precision too if it is the rarest."""
    recalls = [
        (row.value, row.metric.removeprefix(RECALL))
        for row in final.metric_rows
        if row.split == "test" and row.metric.startswith(RECALL)
    ]
    recall, name = min(recalls, default=(1, ""))
    if recall == 1:
        return
    of_rare_classes = [metric for metric in final.metrics if metric.startswith(RECALL)]
    if of_rare_classes[:1] == [RECALL + name]:
        yield from describe_rare_class(entry)
    else:
        yield f"Its hardest class is {abridged(name)}, of which it misses {1 - recall:.1%}."
