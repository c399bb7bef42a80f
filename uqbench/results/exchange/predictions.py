"""Another library's predictions, checked against our splits and put in their order."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.special import entr, log_softmax, ndtri

from uqbench.core.data import Data, Split
from uqbench.core.roles import Role
from uqbench.metrics.distributions import Quantiles
from uqbench.metrics.outputs import Outputs, SplitOutputs, outputs_of
from uqbench.results.exchange.formats import PredictionFile, read_prediction_file
from uqbench.results.exchange.splits import is_exported
from uqbench.system.errors import UserError
from uqbench.system.files import safe_name

_SMALLEST_PROBABILITY = 1e-15
_SUM_TOLERANCE = 0.01  # room for half precision, and for rounded text


class Imported(NamedTuple):
    predictions: dict[str, Outputs]
    ood_score: str
    warnings: list[str]


def import_predictions(folder: Path, data: Data, evaluate: str, ood_score: str | None) -> Imported:
    paths = dict(_paths(folder, data))
    if evaluate not in paths:
        raise UserError(
            f"{folder} has no {evaluate}.npz or {evaluate}.csv. Name each file of predictions "
            "after its split, as uqbench export does."
        )
    files = {split: read_prediction_file(path, data.class_names) for split, path in paths.items()}
    main = files[evaluate]
    for file in files.values():
        for one, other in ((main, file), (file, main)):
            for score in one.scores.keys() - other.scores.keys():
                raise UserError(
                    f"{other.path} has no score_{score}, which {one.path} has. Give every file "
                    "the same scores."
                )
    align, predictions = _aligned if data.class_names else _aligned_forecasts, dict[str, Outputs]()
    for name, file in files.items():
        split = data.splits[name]
        predictions[name] = outputs_of(split.role, align(file, split) | split.known(data.task))

    # Picking the best of several scores after the fact would flatter the method.
    choices = ", ".join(predictions[evaluate].scores)
    if ood_score is None and main.scores:
        raise UserError(f"Declare the score to rank by with --ood-score. Choose from: {choices}.")
    ood_score = (ood_score or next(iter(predictions[evaluate].scores))).removeprefix("score_")
    if ood_score not in predictions[evaluate].scores:
        raise UserError(f"--ood-score {ood_score} is not one of: {choices}.")
    return Imported(predictions, ood_score, list(_warnings(data, evaluate, predictions)))


def _paths(folder: Path, data: Data) -> Iterator[tuple[str, Path]]:
    if not folder.is_dir():
        raise UserError(f"{folder} is not a folder. Name the one that holds the predictions.")
    for name, split in data.splits.items():
        paths = [folder / f"{safe_name(name)}{suffix}" for suffix in (".npz", ".csv")]
        paths = [path for path in paths if path.is_file() and not is_exported(path)]
        if split.role is not Role.TRAIN and len(split) and paths:
            if len(paths) > 1:
                raise UserError(f"Both {paths[0]} and {paths[1]} exist. Remove one of them.")
            yield name, paths[0]


def _aligned(file: PredictionFile, split: Split) -> dict[str, np.ndarray]:
    rows = _rows(file, split)
    log_probs = _log_probs(file)[rows]
    for name, values in file.scores.items():
        file.refuse(~np.isfinite(values), f"score_{name} is not a finite number.")
    probs = np.exp(log_probs)
    scores = {
        "entropy": entr(probs).sum(axis=1),
        # Summing the other classes keeps confident rows apart where 1 - max would round to 0.
        "one_minus_max_prob": np.sort(probs, axis=1)[:, :-1].sum(axis=1),
        **{name: values[rows] for name, values in file.scores.items()},
    }
    return {"log_probs": log_probs} | {f"score_{name}": score for name, score in scores.items()}


def _aligned_forecasts(file: PredictionFile, split: Split) -> dict[str, np.ndarray]:
    rows, levels = _rows(file, split), np.sort(file.outputs["levels"])
    values = np.column_stack([a for name, a in file.outputs.items() if name != "levels"])
    finite = np.isfinite(np.column_stack([values, *file.scores.values()])).all(axis=1)
    file.refuse(~finite, "its values are not all finite numbers.")
    if "quantiles" in file.outputs:
        if len(levels) < 2 or not (np.diff([0, *levels, 1]) > 0).all():
            raise UserError(f"{file.path} needs two or more different levels between 0 and 1.")
        form = Quantiles(np.sort(values[rows], axis=1), levels)
        weights = np.diff([0, *(levels[1:] + levels[:-1]) / 2, 1])
        spread = np.ptp(form.quantiles, axis=1) / np.ptp(ndtri(levels))
        arrays = {"mean": form.quantiles @ weights, **vars(form), "score_spread": spread}
    else:
        file.refuse(values[:, 1] <= 0, "its std is not above 0.")
        mean, std = values[rows].T
        arrays = {"mean": mean, "means": mean[:, None], "scales": std[:, None], "score_spread": std}
    return arrays | {f"score_{n}": score[rows] for n, score in file.scores.items() if n != "spread"}


def _rows(file: PredictionFile, split: Split) -> np.ndarray:
    """The file's row for each example of the split."""
    file.refuse(
        ~np.isin(file.ids, split.ids),
        "this id is not in the split. Give score the same dataset options as export.",
    )
    ids, first_rows = np.unique(file.ids, return_index=True)
    firsts = first_rows[np.searchsorted(ids, file.ids)]
    if (is_repeat := firsts != np.arange(len(firsts))).any():
        place = file.place(firsts[is_repeat.argmax()])
        file.refuse(is_repeat, f"this id is repeated from {place}. Keep one row.")
    if len(missing := np.setdiff1d(split.ids, ids)):
        raise UserError(
            f"{file.path} is missing {len(missing)} of the split's {len(split)} ids, starting with "
            f"id {missing[0]}. Predict every example, the last batch included."
        )
    return first_rows[np.searchsorted(ids, split.ids)]


def _log_probs(file: PredictionFile) -> np.ndarray:
    kind, outputs = next(iter(file.outputs.items()))
    if kind != "probs":
        file.refuse(~np.isfinite(outputs.max(axis=1)), "its logits are not finite numbers.")
        if (outputs >= 0).all() and np.allclose(outputs.sum(axis=1), 1, atol=1e-4):
            raise UserError(
                f"{file.path}: the logits of every row sum to 1, so they look like probabilities. "
                "Name them probs, or prob_0 and so on."
            )
        log_probs = log_softmax(outputs, axis=1)
    else:
        is_finite = np.all(np.isfinite(outputs), axis=1)
        file.refuse(~is_finite, "its probabilities are not finite numbers.")
        sums = outputs.sum(axis=1)
        file.refuse(
            (outputs < 0).any(axis=1) | (abs(sums - 1) > _SUM_TOLERANCE),
            "its probabilities are negative or do not sum to 1. If they are logits, name them so.",
        )
        with np.errstate(divide="ignore"):
            log_probs = np.log(outputs / sums[:, None])
    return np.where(np.isfinite(log_probs), log_probs, np.log(_SMALLEST_PROBABILITY))


def _warnings(data: Data, evaluate: str, predictions: dict[str, Outputs]) -> Iterator[str]:
    for name in data.having(Role.OOD):
        if name not in predictions:
            yield f"There are no predictions on {name}, so this run has no AUROC there."
    if not isinstance(known := predictions[evaluate], SplitOutputs):
        return
    true_class = known.log_probs[np.arange(len(known)), known.labels]
    if count := int((true_class == np.log(_SMALLEST_PROBABILITY)).sum()):
        yield (
            f"The true class has probability 0 for {count} of the {evaluate} examples. It counts "
            f"as {_SMALLEST_PROBABILITY:g}, where the NLL would be infinite."
        )
