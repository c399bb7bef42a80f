"""Warnings on a poor fit or a weak declared score, each with advice for its likeliest cause."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Literal

import numpy as np

from uqbench.core.data import Target, Task
from uqbench.core.history import Epoch
from uqbench.core.one_standard_error import standard_error
from uqbench.metrics.calibration import nll_terms
from uqbench.metrics.outputs import ClassificationOutputs, Outputs, RegressionOutputs
from uqbench.metrics.ranking import auroc_terms
from uqbench.metrics.regression import widest_level
from uqbench.metrics.settings import DeclaredScores
from uqbench.system.notice import Notice

# What to blame first for a poor fit. "data" is for data whose checks gave warnings. "inputs" is for
# a user's own trained network, which may expect its inputs to be scaled in another way.
Suspect = Literal["data", "inputs"] | None

# A network overfits if its validation NLL ends over its lowest by this factor and by this gap.
_OVERFIT_FACTOR = 1.25
_OVERFIT_GAP = 0.05
# These are shares of the loss of a baseline that ignores the inputs.
_MIN_GAIN = 0.02
_CLEAR_GAIN = 0.2
_STILL_FALLING = 0.005  # the share by which the validation NLL falls in the last quarter of epochs
_CLEAR_AUROC_GAP = 0.02
_CLEAR_STANDARD_ERRORS = 2
_MIN_CASES = 10  # for a standard error
_CHECKED_LEVEL = 0.9  # the level of the intervals that are checked for overconfidence
_CLEAR_SHORTFALL = 0.15  # in their coverage

# The advice for a poor NLL, by its likeliest cause.
_ADVICE = {
    "overfitting": "That follows from the overfitting.",
    "shift": (
        "On val it is {val_nll:.3f}, so the {split} examples seem to differ from the training "
        "data, or are too few. Training on data more like them would help."
    ),
    "wrong_inputs": (
        "Check that the network gets the inputs that it was trained on (backbone.mean, "
        "backbone.std and dataset.standardise), and that its outputs follow the classes' order."
    ),
    "data": "Start with the warnings on the data.",
    "too_few_epochs": "Training ended while it still improved: raise trainer.epochs or trainer.lr.",
    "too_few_steps": (
        "Training ended while it still improved: raise trainer.lr, or lift any limit on the steps."
    ),
    "confidence": (
        "Its accuracy is {accuracy:.3f}, so its confidence is at fault: compare with "
        "method=temperature, on a validation split that holds some errors."
    ),
    "no_signal": "Check the labels and the inputs; they may say little about the class.",
    "converged": (
        "More training would not help. Check the labels and the inputs that were read; if other "
        "methods do no better, these inputs say little about the class."
    ),
}


def diagnose(
    predictions: Mapping[str, Outputs],
    evaluated: str,
    history: Sequence[Epoch],
    task: Task,
    keeps_best: bool = False,
    suspect: Suspect = None,
) -> Iterator[Notice]:
    """Yield warnings on a model that overfits, or hardly beats a baseline that ignores the inputs.

    Args:
        predictions: The outputs on each split, by its name.
        evaluated: The split that the model is judged on.
        history: The epochs of the model's network, or none if it is not one network.
        task: What was learned.
        keeps_best: Whether training kept its best epoch, and not its last.
        suspect: What to blame first for a poor fit.
    """
    split, val = predictions[evaluated], predictions.get("val")
    if isinstance(split, RegressionOutputs):
        assert task.target
        yield from _diagnose_forecasts(split, task.target)
        return
    assert not isinstance(val, RegressionOutputs)
    val_curve = _validation_curve(history)
    overfits = not keeps_best and _overfits(val_curve, val)
    if overfits:
        yield Notice(
            "overfitting",
            "The network overfits: its validation NLL was lowest after epoch {best_epoch} "
            "({best_nll:.3f}), and ended at {last_nll:.3f}. Set trainer=early_stopping and leave "
            "trainer.epochs alone, or set trainer.epochs=best.",
            best_epoch=int(np.argmin(val_curve)) + 1,
            best_nll=min(val_curve),
            last_nll=val_curve[-1],
        )

    nll, baseline_nll = _nll(split), _baseline_nll(split, task)
    if nll < (1 - _MIN_GAIN) * baseline_nll:
        return
    if overfits:
        cause = "overfitting"
    elif val and _nll(val) < (1 - _CLEAR_GAIN) * _baseline_nll(val, task):
        cause = "shift"
    else:
        cause = _cause_in_training(split, val_curve, keeps_best, suspect)
    yield Notice(
        "poor_nll",
        "The NLL, {nll:.3f}, is {verdict} than that of always naming the class shares "
        "({baseline_nll:.3f}). " + _ADVICE[cause],
        cause=cause,
        nll=nll,
        baseline_nll=baseline_nll,
        verdict=_verdict(nll, baseline_nll),
        split=evaluated,
        val_nll=_nll(val) if val else None,
        accuracy=float(split.correct.mean()),
    )


def _overfits(val_curve: Sequence[float], val: ClassificationOutputs | None) -> bool:
    if not val_curve or not val:
        return False
    # The final model counts, since a temperature may have mended what the curve shows.
    final_nll = min(val_curve[-1], _nll(val))
    best_nll = min(val_curve)
    return final_nll > max(_OVERFIT_FACTOR * best_nll, best_nll + _OVERFIT_GAP)


def _cause_in_training(
    split: ClassificationOutputs, val_curve: Sequence[float], keeps_best: bool, suspect: Suspect
) -> str:
    """Return the key of `_ADVICE` for a poor NLL that neither overfitting nor a shift explains."""
    majority_share = np.bincount(split.labels).max() / len(split)
    is_accurate = split.correct.mean() > majority_share + (1 - majority_share) / 4
    untrained_nll = np.log(split.log_probs.shape[1])
    is_overconfident = is_accurate and _nll(split) > untrained_nll
    was_cut_short = _was_still_improving(val_curve)
    was_learning_fast = was_cut_short and val_curve[-1] < (1 - _CLEAR_GAIN) * val_curve[0]

    if suspect == "inputs" and not is_accurate:
        return "wrong_inputs"
    if suspect == "data" and not was_learning_fast:
        return "data"
    if was_cut_short and not is_overconfident:
        return "too_few_steps" if keeps_best else "too_few_epochs"
    if is_accurate:
        return "confidence"
    return "converged" if val_curve else "no_signal"


def _diagnose_forecasts(split: RegressionOutputs, target: Target) -> Iterator[Notice]:
    rmse = float(np.sqrt(np.mean((split.labels - split.mean) ** 2)))
    baseline_rmse = float(np.sqrt(np.mean((split.labels - target.mean) ** 2)))
    if rmse >= (1 - _MIN_GAIN) * baseline_rmse:
        yield Notice(
            "poor_rmse",
            "The RMSE, {rmse:.4g}, is {verdict} than that of always naming the training mean "
            "({baseline_rmse:.4g}). Check the target and the inputs that were read, and whether "
            "the training was long enough.",
            rmse=rmse,
            baseline_rmse=baseline_rmse,
            verdict=_verdict(rmse, baseline_rmse),
        )
    coverage = float(np.mean(split.covering_level <= _CHECKED_LEVEL))
    is_short = _CHECKED_LEVEL - coverage > max(_CLEAR_SHORTFALL, 1 / np.sqrt(len(split)))
    if is_short and widest_level(split) >= _CHECKED_LEVEL:
        yield Notice(
            "overconfident_intervals",
            "The method's own {level:.0%} intervals hold only {coverage:.0%} of the targets, so it "
            "is overconfident. Try method=ensemble.",
            level=_CHECKED_LEVEL,
            coverage=coverage,
        )


def _verdict(loss: float, baseline_loss: float) -> str:
    return "worse" if loss > baseline_loss else "hardly better"


def has_learned(split: Outputs, task: Task) -> bool:
    """Return whether a model beats the training mean or class shares by two standard errors."""
    gains: np.ndarray
    if isinstance(split, RegressionOutputs):
        assert task.target
        gains = (split.labels - task.target.mean) ** 2 - split.losses**2
    else:
        shares = np.divide(task.class_counts, task.n_train)
        gains = -np.log(shares[split.labels]) - nll_terms(split.log_probs, split.labels)
    if split.groups is not None:
        groups, group_indices = np.unique(split.groups, return_inverse=True)
        if len(groups) >= _MIN_CASES:  # then a group counts as one case
            gains = np.bincount(group_indices, gains)
    return bool(gains.mean() > _CLEAR_STANDARD_ERRORS * standard_error(gains))


def diagnose_scores(
    val: Outputs, val_ood: Mapping[str, Outputs], declared: DeclaredScores
) -> Iterator[Notice]:
    """Yield a warning for each declared score that does clearly worse than plain entropy.

    It sees validation data alone, so that following the advice picks nothing by its test result.
    """
    if not isinstance(val, ClassificationOutputs) or "entropy" not in val.scores:
        return
    for name, ood in val_ood.items():
        if aurocs := _aurocs_if_entropy_wins(val.scores, ood.scores, declared.ood_score):
            yield Notice(
                "weak_ood_score",
                "On validation data, {score} detects {ood_set} worse than plain entropy does "
                "(AUROC {auroc:.3f} against {entropy_auroc:.3f}). Set method.ood_score=entropy and "
                "leave score= out, or tune with evaluate=val.",
                score=declared.ood_score,
                ood_set=name,
                auroc=aurocs[0],
                entropy_auroc=aurocs[1],
            )
    on_correct = {name: values[val.correct] for name, values in val.scores.items()}
    on_errors = {name: values[~val.correct] for name, values in val.scores.items()}
    if aurocs := _aurocs_if_entropy_wins(on_correct, on_errors, declared.error_score):
        yield Notice(
            "weak_error_score",
            "On validation data, {score} finds errors worse than plain entropy does (AUROC "
            "{auroc:.3f} against {entropy_auroc:.3f}). Set method.error_score=entropy.",
            score=declared.error_score,
            auroc=aurocs[0],
            entropy_auroc=aurocs[1],
        )


def _aurocs_if_entropy_wins(
    negatives: Mapping[str, np.ndarray], positives: Mapping[str, np.ndarray], score: str
) -> tuple[float, float] | None:
    """Return the score's AUROC and the entropy's, if DeLong's paired test favours the entropy."""
    if score == "entropy" or min(len(negatives[score]), len(positives[score])) < _MIN_CASES:
        return None
    score_terms = auroc_terms(negatives[score], positives[score])
    entropy_terms = auroc_terms(negatives["entropy"], positives["entropy"])
    # There is one array of gaps for the negatives and one for the positives, with the same mean.
    gaps = [entropy_terms[side] - score_terms[side] for side in (0, 1)]
    error = np.sqrt(sum(gap.var(ddof=1) / len(gap) for gap in gaps))
    if gaps[0].mean() > max(_CLEAR_AUROC_GAP, _CLEAR_STANDARD_ERRORS * error):
        return float(score_terms[0].mean()), float(entropy_terms[0].mean())
    return None


def _validation_curve(history: Sequence[Epoch]) -> list[float]:
    """Return the validation NLLs of the first phase that has any, which trains the encoder."""
    epochs = [epoch for epoch in history if "val_nll" in epoch]
    first_phase = [epoch for epoch in epochs if epoch["phase"] == epochs[0]["phase"]]
    return [epoch["val_nll"] for epoch in first_phase]


def _was_still_improving(val_curve: Sequence[float]) -> bool:
    if not val_curve:
        return False
    if len(val_curve) < 4:
        return val_curve[-1] == min(val_curve)
    first_three_quarters = val_curve[: 3 * len(val_curve) // 4]
    return val_curve[-1] < (1 - _STILL_FALLING) * min(first_three_quarters)


def _nll(split: ClassificationOutputs) -> float:
    return float(nll_terms(split.log_probs, split.labels).mean())


def _baseline_nll(split: ClassificationOutputs, task: Task) -> float:
    """Return the NLL of always predicting the classes' shares in the training data."""
    shares = np.maximum(task.class_counts, 1) / sum(task.class_counts)
    return float(-np.log(shares[split.labels]).mean())
