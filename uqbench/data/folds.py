"""Cross-validation: over all examples, or within those that are never tested on."""

from collections.abc import Container, Mapping
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
from annotated_types import Ge, Le

from uqbench.core.data import Data, Evaluated, Split
from uqbench.core.options import MOST_FOLDS, Fraction, Natural, Options
from uqbench.core.roles import Role
from uqbench.core.splitting import folds_of, split_rest, split_up
from uqbench.system.errors import UserError
from uqbench.system.wording import counted

_INNER_SEED = 0


@dataclass(frozen=True, kw_only=True)
class Foldable(Options):
    """A data set whose test examples are a share of its own. A plan has a job for each fold."""

    holdout: tuple[str, ...]
    test: Fraction
    val: Fraction
    cal: Fraction
    split_seed: Natural
    folds: Annotated[int, Ge(2), Le(MOST_FOLDS)] | None = None
    fold: Natural | None = None

    def divided(
        self, pool: Split, evaluate: Evaluated, given: Container[str] = ()
    ) -> dict[str, Split]:
        """The splits that are not `given` from elsewhere. With evaluate=val, no test example."""
        shares = {name: getattr(self, name) for name in ("test", "val", "cal") if name not in given}
        splits = self._divided(pool, shares, self.split_seed)
        return {name: split for name, split in splits.items() if name != "test" or name == evaluate}

    def _divided(self, pool: Split, shares: Mapping[str, float], seed: int) -> dict[str, Split]:
        if self.folds is None:
            if self.fold is not None:
                raise UserError("dataset.fold picks one of several: add dataset.folds=N.")
            return (split_up if "test" in shares else split_rest)(pool, shares, seed)
        if self.fold is None or self.fold >= self.folds:
            raise UserError(f"Choose a dataset.fold from 0 to {self.folds - 1}.")
        if "test" not in shares:
            raise UserError(
                "dataset.folds tests on every example in turn, but these data have a test set of "
                "their own. Leave it out, or repeat the split with dataset.split_seed=0,1,2."
            )
        rest, test = _one_fold(pool, self.fold, self.folds, seed)
        if not len(test):
            raise UserError(f"The data are too few to fill dataset.folds={self.folds}. Lower it.")
        scale = 1 if pool.times is not None else self.folds / (self.folds - 1)
        shares = {name: scale * share for name, share in shares.items() if name != "test"}
        return split_rest(rest, shares, seed) | {"test": test}


def within_training(data: Data, fold: int, folds: int) -> Data:
    """Data whose val split is seen by no fitting, so that its score flatters no method.

    With one fold it stays as it is. `inner` is cut from the rest, to stop early and calibrate on.
    """
    if fold >= folds:
        raise UserError(f"dataset.inner_fold=[{fold},{folds}] counts its folds from 0.")
    rest, scored = data.splits["train"], data.splits["val"]
    share = len(scored) / (len(rest) + len(scored))
    if folds > 1:
        pool = rest.followed_by(scored)
        rest, scored = _one_fold(pool, fold, folds, _INNER_SEED)
        is_untrained = ~np.isin(scored.strata, rest.strata)  # a class that one fold holds whole
        rest, scored = rest.followed_by(scored.take(is_untrained)), scored.take(~is_untrained)
        if not len(scored):
            raise UserError(f"The data are too few to fill {counted(folds, 'inner fold')}.")
    parts = split_rest(rest, {"val": share}, _INNER_SEED)
    splits = {"train": parts["train"], "inner": parts["val"], "val": scored}
    return replace(data, splits=splits | data.having(Role.OOD))


def _one_fold(pool: Split, fold: int, folds: int, seed: int) -> tuple[Split, Split]:
    train, scored = folds_of(pool, folds, seed)[fold]
    return pool.take(train), pool.take(scored)
