"""What went wrong in training or with a declared score, and what helps in that case."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal

import numpy as np

from uqbench.core.data import Target, Task
from uqbench.metrics.calibration import nll_terms
from uqbench.metrics.outputs import Outputs, SplitForecasts, SplitOutputs
from uqbench.metrics.ranking import auroc_terms
from uqbench.metrics.regression import widest_level
from uqbench.metrics.settings import Declared

History = Sequence[Mapping[str, Any]]
# Whether the data's check has warnings, or a trained network may get other inputs than it knows.
Suspect = Literal["data", "inputs"] | None
_OVERFIT_FACTOR, _OVERFIT_GAP = 1.25, 0.05  # of the validation NLL over its lowest
_LITTLE_GAIN, _CLEAR_GAIN = 0.02, 0.2  # of the class shares' NLL
_STILL_FALLING = 0.005  # of the validation NLL, over the last quarter of the epochs
_CLEAR_GAP, _CLEAR_ERRORS = 0.02, 2  # in AUROC, and in its standard errors
_LEAST_CASES = 10
_USUAL_LEVEL, _CLEAR_SHORTFALL = 0.9, 0.15


def diagnose(
    predictions: Mapping[str, Any],
    evaluated: str,
    history: History,
    task: Task,
    keeps_best: bool = False,
    suspect: Suspect = None,
) -> Iterator[str]:
    """`history` is a network's, and `keeps_best` says whether its best epoch was kept."""
    if task.target:
        yield from _diagnose_forecasts(predictions[evaluated], task.target)
        return
    losses, val = _first_validation_losses(history), predictions.get("val")
    # The final model counts: a temperature may have mended what the curve shows.
    kept = min(losses[-1], _nll(val)) if losses and val and not keeps_best else 0
    overfits = bool(losses) and kept > max(
        _OVERFIT_FACTOR * min(losses), min(losses) + _OVERFIT_GAP
    )
    if overfits:
        yield (
            f"The network overfits: its validation NLL was lowest after epoch "
            f"{np.argmin(losses) + 1} ({min(losses):.3f}), and ended at {losses[-1]:.3f}. Set "
            "trainer=early_stopping and leave trainer.epochs alone, or set trainer.epochs=best."
        )

    split = predictions[evaluated]
    shares = np.maximum(task.class_counts, 1) / sum(task.class_counts)
    nll, trivial = _nll(split), -np.log(shares[split.labels]).mean()
    if nll < (1 - _LITTLE_GAIN) * trivial:
        return
    commonest = np.bincount(split.labels).max() / len(split)
    is_accurate = split.correct.mean() > commonest + (1 - commonest) / 4
    is_too_sure = is_accurate and nll > np.log(len(shares))  # worse than an untrained network
    if overfits:
        advice = "That follows from the overfitting."
    elif val and _nll(val) < (1 - _CLEAR_GAIN) * -np.log(shares[val.labels]).mean():
        advice = (
            f"On val it is {_nll(val):.3f}, so the {evaluated} examples seem to differ from the "
            "training data, or are too few. Training on data more like them would help."
        )
    elif suspect == "inputs" and not is_accurate:
        advice = (
            "Check that the network gets the inputs that it was trained on (backbone.mean, "
            "backbone.std and dataset.standardise), and that its outputs follow the classes' order."
        )
    elif suspect == "data" and not _fell_far(losses):
        advice = "Start with the warnings on the data."
    elif _was_cut_short(losses) and not is_too_sure:
        longer = (
            "trainer.lr, or lift any limit on the steps"
            if keeps_best
            else "trainer.epochs or trainer.lr"
        )
        advice = f"Training ended while it still improved: raise {longer}."
    elif is_accurate:
        advice = (
            f"Its accuracy is {split.correct.mean():.3f}, so its confidence is at fault: compare "
            "with method=temperature, on a validation split that holds some errors."
        )
    elif not losses:
        advice = "Check the labels and the inputs; they may say little about the class."
    else:
        advice = (
            "More training would not help. Check the labels and the inputs that were read; if "
            "other methods do no better, these inputs say little about the class."
        )
    verdict = "worse" if nll > trivial else "hardly better"
    yield (
        f"The NLL, {nll:.3f}, is {verdict} than that of always naming the class shares "
        f"({trivial:.3f}). {advice}"
    )


def has_learned(split: Outputs, task: Task) -> bool:
    """Whether it is shown to beat the training mean, or the training shares of the classes."""
    if isinstance(split, SplitForecasts):
        assert task.target
        gains = (split.labels - task.target.mean) ** 2 - split.losses**2
    else:
        shares = np.divide(task.class_counts, task.n_train)
        gains = -np.log(shares[split.labels]) - nll_terms(split.log_probs, split.labels)
    if split.groups is not None and len(np.unique(split.groups)) >= _LEAST_CASES:
        gains = np.bincount(np.unique(split.groups, return_inverse=True)[1], gains)
    return bool(gains.mean() > _CLEAR_ERRORS * gains.std() / np.sqrt(len(gains)))


def _diagnose_forecasts(split: SplitForecasts, target: Target) -> Iterator[str]:
    rmse, trivial = (
        np.sqrt(np.mean((split.labels - mean) ** 2)) for mean in (split.mean, target.mean)
    )
    if rmse >= (1 - _LITTLE_GAIN) * trivial:
        yield (
            f"The RMSE, {rmse:.4g}, is {'worse' if rmse > trivial else 'hardly better'} than that "
            f"of always naming the training mean ({trivial:.4g}). Check the target and the inputs "
            "that were read, and whether the training was long enough."
        )
    held = np.mean(split.confidence <= _USUAL_LEVEL)
    is_short = _USUAL_LEVEL - held > max(_CLEAR_SHORTFALL, 1 / np.sqrt(len(split)))
    if is_short and widest_level(split) >= _USUAL_LEVEL:
        yield (
            f"The method's own {_USUAL_LEVEL:.0%} intervals hold only {held:.0%} of the targets, "
            "so it is overconfident. Try method=ensemble."
        )


def diagnose_scores(val: Any, val_ood: Mapping[str, Any], declared: Declared) -> Iterator[str]:
    """On validation data alone, so that following the advice picks nothing by its test result."""
    if "entropy" not in val.scores:
        return
    for name, unknown in val_ood.items():
        if aurocs := _entropy_wins(val.scores, unknown.scores, declared.ood_score):
            yield (
                f"On validation data, {declared.ood_score} detects {name} worse than plain entropy "
                f"does (AUROC {aurocs[0]:.3f} against {aurocs[1]:.3f}). Set "
                "method.ood_score=entropy and leave score= out, or tune with evaluate=val."
            )
    right, wrong = (
        {k: v[rows] for k, v in val.scores.items()} for rows in (val.correct, ~val.correct)
    )
    if aurocs := _entropy_wins(right, wrong, declared.error_score):
        yield (
            f"On validation data, {declared.error_score} finds errors worse than plain entropy "
            f"does (AUROC {aurocs[0]:.3f} against {aurocs[1]:.3f}). Set method.error_score=entropy."
        )


def _entropy_wins(
    low: Mapping[str, np.ndarray], high: Mapping[str, np.ndarray], score: str
) -> tuple[float, float] | None:
    """The score's AUROC and the entropy's, if DeLong's paired test favours the entropy."""
    if min(len(low[score]), len(high[score])) < _LEAST_CASES:
        return None
    chosen, plain = (auroc_terms(low[name], high[name]) for name in (score, "entropy"))
    gaps = [better - worse for better, worse in zip(plain, chosen, strict=True)]
    error = np.sqrt(sum(gap.var(ddof=1) / len(gap) for gap in gaps))
    is_clear = gaps[0].mean() > max(_CLEAR_GAP, _CLEAR_ERRORS * error)
    return (chosen[0].mean(), plain[0].mean()) if is_clear else None


def _first_validation_losses(history: History) -> list[float]:
    """Of the first phase that has any, which is the one that trains the encoder."""
    epochs = [epoch for epoch in history if "val_nll" in epoch]
    return [epoch["val_nll"] for epoch in epochs if epoch["phase"] == epochs[0]["phase"]]


def _was_cut_short(losses: Sequence[float]) -> bool:
    if len(losses) < 4:
        return bool(losses) and losses[-1] == min(losses)
    return losses[-1] < (1 - _STILL_FALLING) * min(losses[: 3 * len(losses) // 4])


def _fell_far(losses: Sequence[float]) -> bool:
    return _was_cut_short(losses) and losses[-1] < (1 - _CLEAR_GAIN) * losses[0]


def _nll(split: SplitOutputs) -> float:
    return float(nll_terms(split.log_probs, split.labels).mean())
