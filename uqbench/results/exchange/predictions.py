"""Another library's predictions, checked against our splits and put in their order."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.special import entr, log_softmax, ndtri

from uqbench.core.data import Data, Split
from uqbench.core.roles import Role
from uqbench.metrics.outputs import ClassificationOutputs, Outputs, outputs_from_arrays
from uqbench.results.exchange.formats import Arrays, PredictionFile, read_prediction_file
from uqbench.results.exchange.splits import is_exported
from uqbench.system.errors import UserError
from uqbench.system.files import safe_name
from uqbench.system.notice import Notice

_MIN_PROBABILITY = 1e-15  # stands in for 0
_SUM_TOLERANCE = 0.01  # room for half precision, and for rounded text


class Imported(NamedTuple):
    predictions: dict[str, Outputs]  # by split
    ood_score: str
    warnings: list[Notice]


def import_predictions(folder: Path, data: Data, evaluate: str, ood_score: str | None) -> Imported:
    """Read a folder that has a file of predictions for the split `evaluate`, and perhaps others."""
    paths = dict(_find_files(folder, data))
    if evaluate not in paths:
        raise UserError(
            f"{folder} has no {evaluate}.npz or {evaluate}.csv. Name each file of predictions "
            "after its split, as uqbench export does."
        )
    files = {split: read_prediction_file(path, data.class_names) for split, path in paths.items()}
    _require_same_scores(files[evaluate], files.values())

    predictions = {}
    for name, file in files.items():
        split = data.splits[name]
        rows = _matching_rows(file, split)
        arrays = _class_arrays(file, rows) if data.class_names else _forecast_arrays(file, rows)
        predictions[name] = outputs_from_arrays(split.role, arrays | split.ground_truth(data.task))
    declared = _declared_score(ood_score, list(predictions[evaluate].scores), files[evaluate])
    return Imported(predictions, declared, list(_warnings(data, evaluate, predictions)))


def _find_files(folder: Path, data: Data) -> Iterator[tuple[str, Path]]:
    """Yield each split that has a file of predictions, with that file."""
    if not folder.is_dir():
        raise UserError(f"{folder} is not a folder. Name the one that holds the predictions.")
    for name, split in data.splits.items():
        if split.role is Role.TRAIN or not len(split):
            continue
        paths = [folder / f"{safe_name(name)}{suffix}" for suffix in (".npz", ".csv")]
        paths = [path for path in paths if path.is_file() and not is_exported(path)]
        if len(paths) > 1:
            raise UserError(f"Both {paths[0]} and {paths[1]} exist. Remove one of them.")
        if paths:
            yield name, paths[0]


def _require_same_scores(evaluated: PredictionFile, files: Iterable[PredictionFile]) -> None:
    for file in files:
        for having, lacking in ((evaluated, file), (file, evaluated)):
            for score in having.scores:
                if score not in lacking.scores:
                    raise UserError(
                        f"{lacking.path} has no score_{score}, which {having.path} has. Give every "
                        "file the same scores."
                    )


def _declared_score(named: str | None, scores: list[str], file: PredictionFile) -> str:
    """Return the OOD score to rank by. A user who brings scores must name one.

    Picking the best of several after the fact would flatter the method.
    """
    choices = ", ".join(scores)
    if named is None and file.scores:
        raise UserError(f"Declare the score to rank by with --ood-score. Choose from: {choices}.")
    score = (named or scores[0]).removeprefix("score_")
    if score not in scores:
        raise UserError(f"--ood-score {score} is not one of: {choices}.")
    return score


def _matching_rows(file: PredictionFile, split: Split) -> np.ndarray:
    """Return the file's row for each example of the split, which must have exactly one."""
    file.refuse(
        ~np.isin(file.ids, split.ids),
        "this id is not in the split. Give score the same dataset options as export.",
    )
    ids, first_rows = np.unique(file.ids, return_index=True)
    first_with_same_id = first_rows[np.searchsorted(ids, file.ids)]
    is_repeat = first_with_same_id != np.arange(len(file.ids))
    if is_repeat.any():
        original = file.location(first_with_same_id[is_repeat.argmax()])
        file.refuse(is_repeat, f"this id is repeated from {original}. Keep one row.")
    missing = np.setdiff1d(split.ids, ids)
    if len(missing):
        raise UserError(
            f"{file.path} is missing {len(missing)} of the split's {len(split)} ids, starting with "
            f"id {missing[0]}. Predict every example, the last batch included."
        )
    return first_rows[np.searchsorted(ids, split.ids)]


def _class_arrays(file: PredictionFile, rows: np.ndarray) -> Arrays:
    """Return the arrays that a run stores for classes, from these rows of the file."""
    log_probs = _log_probs(file)[rows]
    probs = np.exp(log_probs)
    arrays = {
        "log_probs": log_probs,
        "score_entropy": entr(probs).sum(axis=1),
        # Summing the other classes keeps confident rows apart where 1 - max would round to 0.
        "score_one_minus_max_prob": np.sort(probs, axis=1)[:, :-1].sum(axis=1),
    }
    for name, values in file.scores.items():
        file.refuse(~np.isfinite(values), f"score_{name} is not a finite number.")
        arrays[f"score_{name}"] = values[rows]
    return arrays


def _log_probs(file: PredictionFile) -> np.ndarray:
    """Return normalised log-probabilities, with no -inf, from a file's probabilities or logits."""
    ((form, values),) = file.outputs.items()
    if form == "probs":
        is_finite = np.all(np.isfinite(values), axis=1)
        file.refuse(~is_finite, "its probabilities are not finite numbers.")
        sums = values.sum(axis=1)
        file.refuse(
            (values < 0).any(axis=1) | (abs(sums - 1) > _SUM_TOLERANCE),
            "its probabilities are negative or do not sum to 1. If they are logits, name them so.",
        )
        with np.errstate(divide="ignore"):
            log_probs = np.log(values / sums[:, None])
    else:
        file.refuse(~np.isfinite(values.max(axis=1)), "its logits are not finite numbers.")
        if (values >= 0).all() and np.allclose(values.sum(axis=1), 1, atol=1e-4):
            raise UserError(
                f"{file.path}: the logits of every row sum to 1, so they look like probabilities. "
                "Name them probs, or prob_0 and so on."
            )
        log_probs = log_softmax(values, axis=1)
    return np.where(np.isfinite(log_probs), log_probs, np.log(_MIN_PROBABILITY))


def _forecast_arrays(file: PredictionFile, rows: np.ndarray) -> Arrays:
    """Return the arrays that a run stores for a numeric target, from these rows of the file."""
    every_value = np.column_stack([*file.outputs.values(), *file.scores.values()])
    file.refuse(~np.isfinite(every_value).all(axis=1), "its values are not all finite numbers.")
    if "quantiles" in file.outputs:
        arrays = _quantile_arrays(file, rows)
    else:
        file.refuse(file.outputs["std"] <= 0, "its std is not above 0.")
        mean, std = file.outputs["mean"][rows], file.outputs["std"][rows]
        arrays = {"mean": mean, "means": mean[:, None], "scales": std[:, None], "score_spread": std}
    for name, values in file.scores.items():
        arrays.setdefault(f"score_{name}", values[rows])  # the spread is always ours
    return arrays


def _quantile_arrays(file: PredictionFile, rows: np.ndarray) -> Arrays:
    levels = np.sort(file.levels)
    if len(levels) < 2 or not (np.diff([0, *levels, 1]) > 0).all():
        raise UserError(f"{file.path} needs two or more different levels between 0 and 1.")
    quantiles = np.sort(file.outputs["quantiles"][rows], axis=1)
    # Each quantile stands for the probability mass that is nearest to its level.
    midpoints = (levels[1:] + levels[:-1]) / 2
    mean = quantiles @ np.diff([0, *midpoints, 1])
    # This is the standard deviation of the Gaussian with the same outermost quantiles.
    spread = np.ptp(quantiles, axis=1) / np.ptp(ndtri(levels))
    return {"mean": mean, "quantiles": quantiles, "levels": levels, "score_spread": spread}


def _warnings(data: Data, evaluate: str, predictions: Mapping[str, Outputs]) -> Iterator[Notice]:
    for split in data.splits_with_role(Role.OOD):
        if split not in predictions:
            yield Notice(
                "no_ood_predictions",
                "There are no predictions on {split}, so this run has no AUROC there.",
                split=split,
            )
    outputs = predictions[evaluate]
    if not isinstance(outputs, ClassificationOutputs):
        return
    of_true_class = outputs.log_probs[np.arange(len(outputs)), outputs.labels]
    count = int((of_true_class == np.log(_MIN_PROBABILITY)).sum())
    if count:
        yield Notice(
            "zero_probability",
            "The true class has probability 0 for {count} of the {split} examples. It counts as "
            "{floor:g}, where the NLL would be infinite.",
            count=count,
            split=evaluate,
            floor=_MIN_PROBABILITY,
        )
