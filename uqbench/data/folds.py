"""The options that cross-validate a data set: `folds` over all examples, `inner_fold` within train.

Both take their folds from `core.splitting`, so they respect classes, groups and times alike.
"""

from collections.abc import Container
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
from annotated_types import Ge, Le

from uqbench.core.data import Data, Evaluated, Split
from uqbench.core.options import MOST_FOLDS, Fraction, Natural, Options
from uqbench.core.roles import Role
from uqbench.core.splitting import Shares, split_into_folds, split_up, split_val_and_cal
from uqbench.system.errors import UserError
from uqbench.system.wording import counted

_INNER_SEED = 0


@dataclass(frozen=True, kw_only=True)
class Foldable(Options):
    """The options of a data set that cuts its test examples from the same pool as the others.

    With `folds`, each fold is the test set in turn, and a plan has one job for each `fold`.
    """

    holdout: tuple[str, ...]
    test: Fraction
    val: Fraction
    cal: Fraction
    split_seed: Natural
    folds: Annotated[int, Ge(2), Le(MOST_FOLDS)] | None = None
    fold: Natural | None = None

    @property
    def shares(self) -> dict[str, float]:
        """The share of the examples for each split but train, in the order of cutting."""
        return {"test": self.test, "val": self.val, "cal": self.cal}

    def split_pool(
        self, pool: Split, evaluate: Evaluated, predefined: Container[str] = ()
    ) -> dict[str, Split]:
        """Cut the splits that are not `predefined` from a pool. evaluate=val leaves out test."""
        shares = {name: share for name, share in self.shares.items() if name not in predefined}
        if self.folds is not None:
            splits = self._split_by_fold(pool, shares, self.folds)
        elif self.fold is not None:
            raise UserError("dataset.fold picks one of several: add dataset.folds=N.")
        elif "test" in shares:
            splits = split_up(pool, shares, self.split_seed)
        else:
            splits = split_val_and_cal(pool, shares, self.split_seed)
        if evaluate == "val":
            splits.pop("test", None)
        return splits

    def _split_by_fold(self, pool: Split, shares: Shares, n_folds: int) -> dict[str, Split]:
        """Test on the chosen fold, and cut val and cal from the rest."""
        if self.fold is None or self.fold >= n_folds:
            raise UserError(f"Choose a dataset.fold from 0 to {n_folds - 1}.")
        if "test" not in shares:
            raise UserError(
                "dataset.folds tests on every example in turn, but these data have a test set of "
                "their own. Leave it out, or repeat the split with dataset.split_seed=0,1,2."
            )
        rest, test = _take_fold(pool, self.fold, n_folds, self.split_seed)
        if not len(test):
            raise UserError(f"The data are too few to fill dataset.folds={n_folds}. Lower it.")
        # The shares are of the whole pool, except in time, where each fold has another amount left.
        scale = n_folds / (n_folds - 1) if pool.times is None else 1
        rest_shares = {name: scale * share for name, share in shares.items() if name != "test"}
        return split_val_and_cal(rest, rest_shares, self.split_seed) | {"test": test}


def with_inner_fold(data: Data, fold: int, n_folds: int) -> Data:
    """Return data whose val split no fitting sees, so that its score flatters no method.

    Their val split is one fold of train and val together, or with one fold, val as it is. The split
    `inner` is cut from the rest, to stop early and to calibrate on.
    """
    if fold >= n_folds:
        raise UserError(f"dataset.inner_fold=[{fold},{n_folds}] counts its folds from 0.")
    rest, scored = data.splits["train"], data.splits["val"]
    val_share = len(scored) / (len(rest) + len(scored))
    if n_folds > 1:
        rest, scored = _take_fold(rest.followed_by(scored), fold, n_folds, _INNER_SEED)
        # A class that lies wholly within the scored fold must still be trained on.
        is_untrained = ~np.isin(scored.strata, rest.strata)
        rest = rest.followed_by(scored.take(is_untrained))
        scored = scored.take(~is_untrained)
        if not len(scored):
            raise UserError(f"The data are too few to fill {counted(n_folds, 'inner fold')}.")
    fitted = split_val_and_cal(rest, {"val": val_share}, _INNER_SEED)
    splits = {"train": fitted["train"], "inner": fitted["val"], "val": scored}
    return replace(data, splits=splits | data.splits_with_role(Role.OOD))


def _take_fold(pool: Split, fold: int, n_folds: int, seed: int) -> tuple[Split, Split]:
    """Return the examples that one fold trains on, and those that it scores."""
    train, scored = split_into_folds(pool, n_folds, seed)[fold]
    return pool.take(train), pool.take(scored)
