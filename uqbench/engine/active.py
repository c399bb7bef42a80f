"""Active learning: fit to a few labels, add the rows that a score puts highest, and fit again."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypedDict, cast

import numpy as np
import torch
from torch import Tensor

from uqbench.core.data import Split
from uqbench.core.history import Round
from uqbench.core.options import Count, Options
from uqbench.engine.fit import Fitted
from uqbench.engine.prepared import PreparedData
from uqbench.runtime.thresholds import UNFAMILIARITY
from uqbench.system.errors import UserError
from uqbench.system.fingerprint import derive_seed, digest

RANDOM = "random"
_MAX_CANDIDATES = 10_000  # the unlabelled rows that a round scores, drawn anew each time
_MIN_ROWS_PER_CLASS = 2  # in the first round


class RoundEntry(TypedDict):
    """A finished round, as the cache keeps it."""

    figures: dict[str, float]  # its model's metrics; cached rounds have this key
    picks: Tensor  # the rows that are labelled next


@dataclass(frozen=True, kw_only=True)
class Active(Options):
    """A simulation of labelling: from `start` labels to `budget`, `step` at a time, by `score`.

    The training split is the pool, whose labels are revealed as its rows are picked.
    """

    budget: Count | None = None
    step: Count = 10
    start: Count = 20
    score: str | None = None

    def first_data(self, pool: PreparedData, seed: int) -> PreparedData:
        """Return the data of the first round, or refuse a budget that the pool cannot meet."""
        train = pool.data.splits["train"]
        if pool.data.out_of_fold:
            raise UserError(
                "Active learning needs held-out rows. Leave dataset.test and cal above 0."
            )
        rows = self._first_rows(train, seed)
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
        rows = self._first_rows(train, seed)

        def run_round() -> RoundEntry:
            fitted = fit(_labelled(pool, rows))
            picks = self._pick(fitted, train, rows, seed)
            return RoundEntry(figures=measure(fitted), picks=torch.from_numpy(picks))

        rounds = []
        while len(rows) < self.budget:
            entry, _ = pool.cache.get("features", digest(key, rows.tolist()), run_round)
            rounds.append(_round(len(rows), entry["figures"]))
            rows = np.concatenate([rows, entry["picks"].numpy()])[: self.budget]
        fitted = fit(_labelled(pool, rows))
        rounds.append(_round(len(rows), measure(fitted)))
        return fitted, rounds

    def _first_rows(self, train: Split, seed: int) -> np.ndarray:
        """Return random rows, for which the classes take turns. All methods get the same ones."""
        order = np.random.default_rng(derive_seed("active", seed)).permutation(len(train))
        strata = train.strata[order]
        rank_in_class = np.empty(len(train), int)
        for stratum in np.unique(strata):
            is_member = strata == stratum
            rank_in_class[is_member] = np.arange(is_member.sum())
        n_rows = max(self.start, (rank_in_class < _MIN_ROWS_PER_CLASS).sum())
        return order[np.argsort(rank_in_class, kind="stable")][:n_rows]

    def _pick(self, fitted: Fitted, train: Split, labelled: np.ndarray, seed: int) -> np.ndarray:
        """Return the `step` unlabelled rows that the score puts highest."""
        random = np.random.default_rng(derive_seed("active", seed, len(labelled)))
        candidates = random.permutation(np.setdiff1d(np.arange(len(train)), labelled))
        if self.score == RANDOM:
            return candidates[: self.step]
        candidates = candidates[: max(_MAX_CANDIDATES, self.step)]
        raw = None if train.raw is None else train.raw.take(candidates)
        batches = fitted.data.batches("pool", Split.unlabelled(train.inputs[candidates], raw=raw))
        if self.score == UNFAMILIARITY and fitted.model.unfamiliarity is None:
            fitted.model.unfamiliarity = fitted.data.unfamiliarity()
        scores = fitted.model.predict_batches(batches).scores
        if self.score not in scores:
            raise UserError(
                f"active.score={self.score} is not one of: {', '.join(scores)}, random."
            )
        highest_first = np.argsort(-scores[self.score].numpy(force=True), kind="stable")
        return candidates[highest_first[: self.step]]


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
