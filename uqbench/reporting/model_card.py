"""Sentences on one model: what it predicts, how it does beside a guess, and where it is weak."""

from collections.abc import Iterator

import numpy as np

from uqbench.core.data import Task
from uqbench.core.one_standard_error import standard_error
from uqbench.core.roles import split_title
from uqbench.metrics.outputs import Outputs
from uqbench.metrics.ranking import aurc_terms
from uqbench.reporting.board import Board
from uqbench.reporting.metrics import RMSE, auroc_on
from uqbench.results.record import Finished
from uqbench.system.wording import abridged, counted

# The headings under which a choice has its sentences.
THE_MODEL = "The model"
QUALITY = "How well it does"
WEAKNESSES = "Where it is weak"

_MIN_ERRORS = 10  # fewer cannot show whether a score finds them
_CHANCE_AUROC = 0.5
_NOUNS = {"image": "image", "text": "text"}  # by modality; any other has rows


def describe_subject(record: Finished) -> str:
    """Say what a model predicts, and from which data."""
    dataset = record.options.get("dataset", {})
    column = dataset.get("target") or dataset.get("label")
    if column:
        return f"A model that predicts {abridged(str(column))} in {record.dataset}"
    if not record.class_names:
        return f"A model that predicts the target in {record.dataset}"
    return f"A model of the {len(record.class_names):,} classes in {record.dataset}"


def describe_beside_a_guess(outputs: Outputs, task: Task) -> str:
    """Compare a model with one that ignores the inputs, and knows only the training labels."""
    examples = counted(len(outputs), _NOUNS.get(task.modality, "row"))
    if task.target:
        rmse = np.sqrt(np.mean(outputs.losses**2))
        guess = np.sqrt(np.mean((outputs.labels - task.target.mean) ** 2))
        return (
            f"On {examples} it misses by {RMSE.text(rmse)} (RMSE), where always guessing the mean "
            f"misses by {RMSE.text(guess)}."
        )
    commonest = int(np.argmax(task.class_counts))
    return (
        f"It is right on {1 - outputs.losses.mean():.1%} of {examples}, where always guessing "
        f"“{abridged(task.class_names[commonest])}” is right on "
        f"{np.mean(outputs.labels == commonest):.1%}."
    )


def describe_useless_scores(board: Board, outputs: Outputs) -> Iterator[str]:
    """Name what the scores of a board's only row are not shown to do better than chance."""
    (entry,) = board.entries
    record = entry.first.record
    losses = outputs.losses.astype(float)
    # Deferring at random has the mean loss as its risk, at any share that is kept.
    gains = losses - aurc_terms(outputs.scores[record.score_for_errors], losses)
    if np.count_nonzero(losses) >= _MIN_ERRORS and gains.mean() <= 2 * standard_error(gains):
        yield (
            "It cannot tell when it is wrong: passing its least sure cases to a person is not "
            "clearly better than passing random ones."
        )
    for split in board.ood_splits:
        cell = board.cells[auroc_on(split)][entry]
        mean, interval = cell.estimate
        if (interval[0] if interval else mean) <= _CHANCE_AUROC:
            yield (
                f"It does not notice the unfamiliar inputs of {split_title(split)} clearly better "
                f"than chance (AUROC {cell.text})."
            )
