"""Active learning: fit to a few labels, pick the rows to label next, and fit again."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import islice
from typing import TypedDict, cast

import numpy as np
import torch
from torch import Tensor

from uqbench.core.data import Split
from uqbench.core.history import Round
from uqbench.core.options import Count, Options
from uqbench.engine.batches import Batches
from uqbench.engine.fit import Fitted
from uqbench.engine.picking import herd, uncertainty_of
from uqbench.engine.points import points_of
from uqbench.engine.prepared import PreparedData
from uqbench.maths.picking import badge
from uqbench.runtime.thresholds import UNFAMILIARITY
from uqbench.system.errors import UserError
from uqbench.system.fingerprint import derive_seed, digest

PICKERS = HERDING, MARGIN, BADGE, RANDOM = "herding", "margin", "badge", "random"
_MAX_CANDIDATES = 10_000  # the unlabelled rows that a round scores, drawn anew each time
_MIN_ROWS_PER_CLASS = 2  # in the first round
_HERDED_AT_FIRST = 200  # rows, among which the first round finds those of each class


class RoundEntry(TypedDict):
    """A finished round, as the cache keeps it."""

    figures: dict[str, float]  # its model's metrics; cached rounds have this key
    picks: Tensor  # the rows that are labelled next


@dataclass(frozen=True, kw_only=True)
class Active(Options):
    """A simulation of labelling: from `start` labels to `budget`, `step` at a time, by `score`.

    The training split is the pool, whose labels are revealed as its rows are picked. `score` is one
    of `PICKERS`, or a score of the method, whose highest rows are picked.
    """

    budget: Count | None = None
    step: Count = 10
    start: Count = 20
    score: str | None = None

    @property
    def has_idle_options(self) -> bool:
        """Whether options are set that do nothing without a budget."""
        return not self.budget and self not in (Active(), Active(score=HERDING))

    def first_data(self, pool: PreparedData, seed: int) -> PreparedData:
        """Return the data of the first round, or refuse a budget that the pool cannot meet."""
        train = pool.data.splits["train"]
        if pool.data.out_of_fold:
            raise UserError(
                "Active learning needs held-out rows. Leave dataset.test and cal above 0."
            )
        rows = self._first_rows(train, _shuffled_rows(train, seed))
        if self.budget is None or self.budget <= len(rows) or self.budget > len(train):
            raise UserError(
                f"active.budget={self.budget} must exceed the {len(rows):,} labels to start with, "
                f"and there are {len(train):,} training examples to pick from."
            )
        return _labelled(pool, rows)

    def learn(
        self,
        pool: PreparedData,
        seed: int,
        fit: Callable[[PreparedData], Fitted],
        measure: Callable[[Fitted], dict[str, float]],
        key: str,
    ) -> tuple[Fitted, list[Round]]:
        """Return the last model and each round's metrics. Rounds are cached under `key`."""
        assert self.budget
        train = pool.data.splits["train"]
        order = _shuffled_rows(train, seed)
        if self.score == HERDING:  # which needs no model to begin with
            herded = _herd(pool, order[:_MAX_CANDIDATES], order[:0], _HERDED_AT_FIRST, None, seed)
            order = _followed_by_others(herded, order)
        rows = self._first_rows(train, order)

        def run_round() -> RoundEntry:
            fitted = fit(_labelled(pool, rows))
            picks = self._pick(fitted, pool, rows, seed)
            return RoundEntry(figures=measure(fitted), picks=torch.from_numpy(picks))

        rounds = []
        while len(rows) < self.budget:
            entry, _ = pool.cache.get("features", digest(key, rows.tolist()), run_round)
            rounds.append(_round(len(rows), entry["figures"]))
            rows = np.concatenate([rows, entry["picks"].numpy()])[: self.budget]
        fitted = fit(_labelled(pool, rows))
        rounds.append(_round(len(rows), measure(fitted)))
        return fitted, rounds

    def _first_rows(self, train: Split, order: np.ndarray) -> np.ndarray:
        """Return the first rows in this order, for which the classes take turns."""
        strata = train.strata[order]
        rank_in_class = np.empty(len(train), int)
        for stratum in np.unique(strata):
            is_member = strata == stratum
            rank_in_class[is_member] = np.arange(is_member.sum())
        n_rows = max(self.start, (rank_in_class < _MIN_ROWS_PER_CLASS).sum())
        return order[np.argsort(rank_in_class, kind="stable")][:n_rows]

    def _pick(
        self, fitted: Fitted, pool: PreparedData, labelled: np.ndarray, seed: int
    ) -> np.ndarray:
        """Return the `step` unlabelled rows to label next."""
        train = pool.seen["train"]
        random = np.random.default_rng(derive_seed("active", seed, len(labelled)))
        candidates = random.permutation(np.setdiff1d(np.arange(len(train)), labelled))
        if self.score == RANDOM:
            return candidates[: self.step]
        candidates = candidates[: max(_MAX_CANDIDATES, self.step)]
        batches = train.take(candidates)
        if self.score == UNFAMILIARITY and fitted.model.unfamiliarity is None:
            fitted.model.unfamiliarity = fitted.data.unfamiliarity()
        prediction = fitted.model.predict_batches(batches)
        outputs = {name: tensor.numpy(force=True) for name, tensor in prediction.arrays().items()}

        if self.score == HERDING:
            herded = _herd(pool, candidates, labelled, self.step, uncertainty_of(outputs), seed)
            return _followed_by_others(herded, candidates)[: self.step]  # if only copies are left
        if self.score == BADGE:
            order = badge(_features(fitted, batches), _residuals(outputs), random)
            return candidates[list(islice(order, self.step))]
        if self.score == MARGIN:
            scores = uncertainty_of(outputs)
        elif self.score in prediction.scores:
            scores = outputs[f"score_{self.score}"]
        else:
            names = ", ".join([*PICKERS, *prediction.scores])
            raise UserError(f"active.score={self.score} is not one of: {names}.")
        return candidates[np.argsort(-scores, kind="stable")[: self.step]]


def _shuffled_rows(train: Split, seed: int) -> np.ndarray:
    """Return a random order of the rows, which is the same for all methods."""
    return np.random.default_rng(derive_seed("active", seed)).permutation(len(train))


def _followed_by_others(first: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return np.concatenate([first, rows[~np.isin(rows, first)]])


def _herd(
    pool: PreparedData,
    candidates: np.ndarray,
    labelled: np.ndarray,
    count: int,
    uncertainty: np.ndarray | None,
    seed: int,
) -> np.ndarray:
    """Return the candidates that `uqbench pick` would take."""
    is_embedding = pool.stem is not None
    points = points_of(pool.seen["train"].take(np.append(candidates, labelled)), is_embedding)
    unlabelled, known = np.split(points, [len(candidates)])
    return candidates[herd(unlabelled, known, is_embedding, count, uncertainty, seed)]


@torch.no_grad()
def _features(fitted: Fitted, batches: Batches) -> np.ndarray:
    """Return the inputs of the model's last layer, or its own inputs if it has no network."""
    parts = [fitted.model.predictor.features_of(inputs)[0] for inputs, _ in batches.ordered()]
    return torch.cat(parts).numpy(force=True)


def _residuals(outputs: dict[str, np.ndarray]) -> np.ndarray:
    """Return the loss's gradient in the outputs, for the likeliest class or a typical error."""
    if "log_probs" not in outputs:
        return outputs["score_spread"][:, None]
    probs = np.exp(outputs["log_probs"])
    return probs - np.eye(probs.shape[1])[probs.argmax(axis=1)]


def _round(n_labels: int, metrics: dict[str, float]) -> Round:
    return cast(Round, {"labels": n_labels, **metrics})


def _labelled(pool: PreparedData, rows: np.ndarray) -> PreparedData:
    """Return the data with only these training rows, and with no more validation rows than that."""
    data = pool.data
    val = data.seen["val"]
    val_rows = np.sort(np.random.default_rng(0).permutation(len(val))[: len(rows)])
    # A method gets `inner` in place of val, which stays whole for the metrics and thresholds.
    seen = {"train": data.splits["train"].take(rows), "inner": val.take(val_rows)}
    return pool.with_data(replace(data, splits=data.splits | seen))
