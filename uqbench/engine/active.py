"""Active learning: fit to a few labels, add those that a score puts highest, and fit again."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from uqbench.core.data import Split
from uqbench.core.options import Count, Options
from uqbench.engine.fit import Fitted
from uqbench.engine.prepared import PreparedData
from uqbench.runtime.rules import UNFAMILIARITY
from uqbench.system.errors import UserError
from uqbench.system.fingerprint import derive_seed, digest

RANDOM = "random"
_MOST_SCORED = 10_000  # of the pool, drawn anew in each round
Round = dict[str, float]  # a row of active.csv


@dataclass(frozen=True, kw_only=True)
class Active(Options):
    budget: Count | None = None
    step: Count = 10
    start: Count = 20
    score: str | None = None

    def first_data(self, pool: PreparedData, seed: int) -> PreparedData:
        train = pool.data.splits["train"]
        if pool.data.out_of_fold:
            raise UserError(
                "Active learning needs held-out rows. Leave dataset.test and cal above 0."
            )
        rows = self._first_rows(train, seed)
        if not len(rows) < (self.budget or 0) <= len(train):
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
        measure: Callable[[Fitted], Round],
        key: str,
    ) -> tuple[Fitted, list[Round]]:
        """The last model, and each round's figures. Rounds are cached under `key`, to resume."""
        assert self.budget
        rows, rounds = self._first_rows(pool.data.splits["train"], seed), []
        while len(rows) < self.budget:

            def play(rows: np.ndarray = rows) -> dict[str, Any]:
                fitted = fit(_labelled(pool, rows))
                picks = self._picks(fitted, pool.data.splits["train"], rows, seed)
                return {"figures": measure(fitted), "picks": torch.from_numpy(picks)}

            entry, _ = pool.cache.get("features", digest(key, rows.tolist()), play)
            rounds.append({"labels": len(rows), **entry["figures"]})
            rows = np.concatenate([rows, entry["picks"].numpy()])[: self.budget]
        last = fit(_labelled(pool, rows))
        return last, [*rounds, {"labels": len(rows), **measure(last)}]

    def _first_rows(self, train: Split, seed: int) -> np.ndarray:
        """The classes take turns. Every method starts from the same rows."""
        order = np.random.default_rng(derive_seed("active", seed)).permutation(len(train))
        turns, strata = np.empty(len(train), int), train.strata[order]
        for members in (strata == k for k in np.unique(strata)):
            turns[members] = np.arange(members.sum())
        return order[np.argsort(turns, kind="stable")][: max(self.start, (turns < 2).sum())]

    def _picks(self, fitted: Fitted, train: Split, rows: np.ndarray, seed: int) -> np.ndarray:
        random = np.random.default_rng(derive_seed("active", seed, len(rows)))
        others = random.permutation(np.setdiff1d(np.arange(len(train)), rows))
        if self.score == RANDOM:
            return others[: self.step]
        others = others[: max(_MOST_SCORED, self.step)]
        unlabelled = Split.unlabelled(
            train.inputs[others], raw=train.raw and train.raw.take(others)
        )
        batches = fitted.data.batches("pool", unlabelled)
        if self.score == UNFAMILIARITY and fitted.model.unfamiliarity is None:
            fitted.model.unfamiliarity = fitted.data.unfamiliarity()
        scores = fitted.model.predict_batches(batches).scores
        if self.score not in scores:
            raise UserError(
                f"active.score={self.score} is not one of: {', '.join(scores)}, random."
            )
        return others[np.argsort(-scores[self.score].numpy(force=True), kind="stable")[: self.step]]


def _labelled(pool: PreparedData, rows: np.ndarray) -> PreparedData:
    """A method sees no more validation examples than it has labels to train on."""
    data = pool.data
    val = data.seen["val"]
    fewer = np.sort(np.random.default_rng(0).permutation(len(val))[: len(rows)])
    seen = {"train": data.splits["train"].take(rows), "inner": val.take(fewer)}
    return pool.with_data(replace(data, splits=data.splits | seen))
