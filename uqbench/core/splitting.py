"""Cut rows into splits and into folds: stratified by class, by group, or in time.

`split_up` makes train, val, cal and test. `make_folds` makes the folds of every cross-validation
and cross-fitting in uqbench. Stored configs rest on both, so a seed must keep giving the same rows.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from uqbench.core.data import Data, Evaluated, Split
from uqbench.system.errors import UserError

ENOUGH_GROUPS = 10  # to give val and cal whole groups of their own
HELD_OUT_VAL_SHARE = 0.25  # of the examples that serve as OOD, for evaluate=val
_MIN_GROUPS_TO_FILL_EVERY_SPLIT = 5  # or distinct times
_SMALL_CLASS_SIZE = 30  # rows or groups
_MIN_LATE_SHARE = 0.4  # of the time, where held-out rows must be of new groups too
_SCORED_SHARE = 0.5  # the latest share of the rows, which the folds in time divide among them
_MAX_FITTED_FOLDS_IN_TIME = 4  # errors grow with the time since training, which short periods hide

Shares = Mapping[str, float]  # the share of the rows for each split but train, by the split's name
RowsBySplit = dict[str, np.ndarray]


class Fold(NamedTuple):
    """The indices of the rows that a model is fitted to, and of those that it is scored on."""

    train: np.ndarray
    scored: np.ndarray


def make_folds(
    n_rows: int,
    n_folds: int,
    *,
    strata: np.ndarray | None = None,
    groups: np.ndarray | None = None,
    times: np.ndarray | None = None,
    seed: int | np.random.Generator | None = 0,
) -> list[Fold]:
    """Cut rows into folds. With too few rows, groups or times, a fold may score no row.

    Without times, the rows or groups are dealt out to the folds like cards, and each row is scored
    once. With times, each fold scores one period of the later half and trains on all before it.

    Args:
        n_rows: The number of rows.
        n_folds: The number of folds.
        strata: Each row's class, from 0. Every class is then spread evenly over the folds.
        groups: Each row's group. No fold then trains on a group that it scores, except in time
            with fewer than `ENOUGH_GROUPS` groups.
        times: Each row's time, as a number. `strata` and `seed` then play no part.
        seed: What shuffles the rows or groups. With None, they are dealt out in their order.

    >>> [fold.scored.tolist() for fold in make_folds(5, 2, seed=None)]
    [[0, 2, 4], [1, 3]]
    >>> [fold.train.tolist() for fold in make_folds(8, 2, times=np.arange(8))]
    [[0, 1, 2, 3], [0, 1, 2, 3, 4, 5]]
    """
    if times is not None:
        return _folds_in_time(times, groups, n_folds)

    group_of_row = np.arange(n_rows)
    if groups is not None:
        _, group_of_row = np.unique(groups, return_inverse=True)
    n_groups = group_of_row.max() + 1
    if seed is None:
        permutation = np.arange(n_groups)
    else:
        permutation = np.random.default_rng(seed).permutation(n_groups)
    # A group's turn is its position in the order of dealing.
    if strata is None:
        turns = permutation
    else:
        classes = _majority_classes(strata, group_of_row)
        class_by_class = permutation[np.argsort(classes[permutation], kind="stable")]
        turns = np.argsort(class_by_class)

    fold_of_row = (turns % n_folds)[group_of_row]
    return [
        Fold(np.flatnonzero(fold_of_row != fold), np.flatnonzero(fold_of_row == fold))
        for fold in range(n_folds)
    ]


def split_into_folds(split: Split, n_folds: int, seed: int = 0) -> list[Fold]:
    """Cut a split into folds that respect its classes, its groups and its times."""
    return make_folds(
        len(split), n_folds, strata=split.strata, groups=split.groups, times=split.times, seed=seed
    )


def cross_fitting_folds(train: Split, n_folds: int) -> list[Fold]:
    """Return at most `n_folds` folds of the training split, each of which scores some rows."""
    if train.times is not None:
        n_folds = min(n_folds, _MAX_FITTED_FOLDS_IN_TIME)
    folds = [fold for fold in split_into_folds(train, n_folds) if len(fold.scored)]
    if not (folds and len(folds[0].train)):
        raise UserError("Folds need training examples of at least two groups or times.")
    return folds


def scored_rows(split: Split) -> np.ndarray:
    """Return the rows that some fold scores, which are the same for any number of folds."""
    return split_into_folds(split, 1)[0].scored


def row_order(folds: Sequence[Fold]) -> np.ndarray:
    """Return the indices that sort out-of-fold values, joined fold after fold, by their rows."""
    return np.concatenate([fold.scored for fold in folds]).argsort()


def _folds_in_time(times: np.ndarray, groups: np.ndarray | None, n_folds: int) -> list[Fold]:
    """Return folds that each score one period of the later half, and train on earlier rows."""
    edges = np.quantile(times, np.linspace(1 - _SCORED_SHARE, 1, n_folds + 1))
    periods = np.searchsorted(edges, times) - 1  # -1 for the rows that no fold scores
    if groups is not None and _are_enough(groups):
        return _folds_of_later_groups(times, groups, np.flatnonzero(periods >= 0), n_folds)
    return [
        Fold(np.flatnonzero(periods < period), np.flatnonzero(periods == period))
        for period in range(n_folds)
    ]


def _folds_of_later_groups(
    times: np.ndarray, groups: np.ndarray, late_rows: np.ndarray, n_folds: int
) -> list[Fold]:
    """Return folds that score some groups' late rows, and train on other groups' earlier rows."""
    ranks = _rank_groups_by_time(groups[late_rows], times[late_rows])
    fold_of_row = ranks * n_folds // (ranks.max(initial=0) + 1)
    folds = []
    for fold in range(n_folds):
        scored = late_rows[fold_of_row == fold]
        is_earlier = times < times[scored].min(initial=times.max())
        is_other_group = ~np.isin(groups, groups[scored])
        folds.append(Fold(np.flatnonzero(is_earlier & is_other_group), scored))
    return folds


def split_up(pool: Split, shares: Shares, seed: int, by_group: bool = True) -> dict[str, Split]:
    """Cut the named shares from a pool, and return them with the rest as `train`.

    The cuts follow the pool's times and groups where it has them, and else its classes.
    """
    groups = pool.groups if by_group else None
    if pool.times is not None and groups is not None:
        rows = split_rows_by_group_and_time(groups, pool.times, shares)
    elif pool.times is not None:
        rows = split_rows_in_time(pool.times, shares)
    elif groups is not None:
        rows = _grouped_rows(pool.strata, groups, shares, seed)
    else:
        rows = stratified_rows(pool.strata, shares, seed)
    return {name: pool.take(rows[name]) for name in ("train", "val", "cal", "test") if name in rows}


def split_val_and_cal(rest: Split, shares: Shares, seed: int) -> dict[str, Split]:
    """Cut val and cal from what a test split has left, and by group only if there are enough."""
    by_group = rest.groups is not None and _are_enough(rest.groups)
    if set(shares) == {"val"} and rest.times is not None:
        # A lone val only stops and calibrates a training, which is not worth the rows that a split
        # both in time and by group leaves out.
        by_group = False
    return split_up(rest, shares, seed, by_group)


def stratified_rows(labels: np.ndarray, shares: Shares, seed: int) -> RowsBySplit:
    """Return the rows of each named share of every class, and the rest as `train`.

    Shares are cut in the order given, so changing a later one leaves the earlier ones as they were.
    """
    _require_rows_to_train_on(shares)
    split_of_row = np.empty(len(labels), np.int8)
    for members, offset in _classes_with_rounding_offsets(labels, seed):
        cuts = np.round(_cumulative(shares) * len(members) + offset).clip(max=len(members) - 1)
        split_of_row[members] = np.searchsorted(cuts, np.arange(len(members)), side="right")
    return _rows_by_split(split_of_row, shares)


def _grouped_rows(labels: np.ndarray, groups: np.ndarray, shares: Shares, seed: int) -> RowsBySplit:
    """Split whole groups as `stratified_rows` splits rows. A group has its majority class."""
    _require_rows_to_train_on(shares)
    _, group_of_row, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    classes = _majority_classes(labels, group_of_row)
    train_index = len(shares)
    split_of_group = np.empty(len(sizes), np.int8)
    spare_groups: list[int] = []  # those that training can do without
    for members, offset in _classes_with_rounding_offsets(classes, seed):
        midpoints = sizes[members].cumsum() - sizes[members] * (0.5 + offset)
        midpoints /= sizes[members].sum()
        split_of_group[members] = np.searchsorted(_cumulative(shares), midpoints, side="right")
        split_of_group[members[-1]] = train_index  # every class keeps a group to train on
        others = members[:-1]
        spare_groups += others[split_of_group[others] == train_index].tolist()

    # A large group can span a whole share, which would then stay empty.
    if len(sizes) >= _MIN_GROUPS_TO_FILL_EVERY_SPLIT:
        for split, share in enumerate(shares.values()):
            if share and split not in split_of_group and spare_groups:
                smallest = spare_groups.pop(int(np.argmin(sizes[spare_groups])))
                split_of_group[smallest] = split
    return _rows_by_split(split_of_group[group_of_row], shares)


def split_rows_in_time(times: np.ndarray, shares: Shares) -> RowsBySplit:
    """Give the earliest rows to train, and then to val, cal and test. Equal times stay together."""
    _require_rows_to_train_on(shares)
    latest_first = {name: shares[name] for name in ("test", "cal", "val") if name in shares}
    _, time_of_row, sizes = np.unique(-times, return_inverse=True, return_counts=True)
    midpoints = (sizes.cumsum() - sizes / 2) / len(times)
    split_of_time = np.searchsorted(_cumulative(latest_first), midpoints, side="right")
    split_of_time[-1] = len(shares)  # the earliest time is always trained on

    # Where there are times to spare, each split that was asked for gets at least one.
    n_times = np.bincount(split_of_time, minlength=len(shares) + 1)[:-1]
    n_times = np.maximum(n_times, [int(share > 0) for share in latest_first.values()])
    if len(sizes) >= _MIN_GROUPS_TO_FILL_EVERY_SPLIT and n_times.sum() < len(sizes):
        split_of_time = np.searchsorted(n_times.cumsum(), np.arange(len(sizes)), side="right")
    return _rows_by_split(split_of_time[time_of_row], latest_first)


def split_rows_by_group_and_time(
    groups: np.ndarray, times: np.ndarray, shares: Shares
) -> RowsBySplit:
    """Hold out the latest groups, so that a held-out row is both later and of a new group.

    Their early rows, and the late rows of the groups that are trained on, belong to no split.
    """
    by_group = split_rows_in_time(_rank_groups_by_time(groups, times), shares)
    is_in_held_out_group = ~np.isin(np.arange(len(times)), by_group["train"])
    is_early = np.zeros(len(times), bool)
    is_early[split_rows_in_time(times, shares)["train"]] = True

    wanted_share = sum(shares.values())
    reached_share = np.mean(is_in_held_out_group & ~is_early)
    if 0 < wanted_share < _MIN_LATE_SHARE and reached_share < wanted_share / 2:
        # The groups last the whole time, so the share of the groups and that of the time multiply.
        is_early[split_rows_in_time(times, {"test": _MIN_LATE_SHARE})["test"]] = False
    kept = {name: rows[~is_early[rows]] for name, rows in by_group.items()}
    kept["train"] = by_group["train"][is_early[by_group["train"]]]
    return kept


def fill_from_out_of_fold(data: Data, evaluate: Evaluated) -> Data:
    """Fill the empty splits with the training rows, for a method that predicts those out of fold.

    One of val and cal is enough to set thresholds on, so val stays empty unless cal is held out.
    """
    empty = {name for name, split in data.splits.items() if not len(split)}
    for_thresholds = "cal" if "cal" in empty else "val"
    to_fill = tuple(sorted(empty & {evaluate, for_thresholds}))
    if not to_fill:
        return data
    train = data.splits["train"]
    rows = scored_rows(train)
    if not len(rows):
        raise UserError("The data have too few different times to cross-validate over.")
    filled = dict.fromkeys(to_fill, train.take(rows))
    splits = data.splits | filled | {"inner": data.seen["val"]}
    return replace(data, splits=splits, out_of_fold=to_fill)


def hold_out(
    pool: Split,
    class_names: Sequence[str],
    holdout: Sequence[str],
    evaluate: Evaluated,
    seed: int,
    test_groups: np.ndarray | None = None,
    val_share: float = HELD_OUT_VAL_SHARE,
) -> tuple[Split, tuple[str, ...], dict[str, Split]]:
    """Take the classes named in `holdout` out of a pool, to serve as OOD examples.

    `val_share` of those examples serves evaluate=val, and has none of the `test_groups`. Only the
    rest is tested on.

    Returns:
        The examples of the other classes with their labels renumbered, the names of those classes,
        and the OOD splits.
    """
    for name in holdout:
        if name not in class_names:
            raise UserError(
                f"dataset.holdout names {name}, but the classes are {', '.join(class_names)}."
            )
    kept_names = tuple(name for name in class_names if name not in holdout)
    if len(kept_names) < 2:
        raise UserError("dataset.holdout must leave at least two classes to train on.")
    if not holdout:
        return pool, kept_names, {}

    is_kept = np.array([name not in holdout for name in class_names])
    kept = pool.take(is_kept[pool.labels])
    held_out = pool.take(~is_kept[pool.labels])
    if _share_a_group(kept, held_out):
        seed += 1  # or validation would draw the very groups that the test split draws
    val_rows, test_rows = _divide_held_out(held_out, val_share, seed, test_groups)
    ood = replace(Split.unlabelled(held_out.inputs), ids=held_out.ids, groups=held_out.groups)
    ood_splits = {"ood_holdout": ood.take(val_rows if evaluate == "val" else test_rows)}
    if evaluate == "test" and len(val_rows):
        ood_splits["valood_holdout"] = ood.take(val_rows)
    new_labels = is_kept.cumsum() - 1
    return replace(kept, labels=new_labels[kept.labels]), kept_names, ood_splits


def _share_a_group(first: Split, second: Split) -> bool:
    if first.groups is None or second.groups is None:
        return False
    return bool(np.isin(first.groups, second.groups).any())


def _divide_held_out(
    held_out: Split, val_share: float, seed: int, test_groups: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows of held-out classes that serve evaluate=val, and those that are tested on.

    The former are the earliest rows, or whole groups, if that leaves them any.
    """
    shares = {"val": val_share}
    if held_out.times is not None:
        rows = split_rows_in_time(-held_out.times, shares)
    elif held_out.groups is not None:
        rows = _grouped_rows(held_out.labels, held_out.groups, shares, seed)
    else:
        rows = None
    if rows is None or not len(rows["val"]):
        rows = stratified_rows(held_out.labels, shares, seed)
    if test_groups is None or held_out.groups is None:
        return rows["val"], rows["train"]
    val_rows = rows["val"][~np.isin(held_out.groups[rows["val"]], test_groups)]
    return val_rows, np.setdiff1d(np.arange(len(held_out)), val_rows)


def _require_rows_to_train_on(shares: Shares) -> None:
    total = sum(shares.values())
    if total >= 1:
        options = " + ".join(f"dataset.{name}" for name in shares)
        raise UserError(f"{options} is {total:g}, which leaves nothing to train on.")


def _are_enough(groups: np.ndarray) -> bool:
    return len(np.unique(groups)) >= ENOUGH_GROUPS


def _cumulative(shares: Shares) -> np.ndarray:
    return np.cumsum(list(shares.values()))


def _rank_groups_by_time(groups: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Return the rank of each row's group by its mean time. Ties are broken at random."""
    _, group_of_row, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    mean_times = np.bincount(group_of_row, times) / sizes
    tie_breaks = np.random.default_rng(0).random(len(sizes))
    return np.lexsort((tie_breaks, mean_times)).argsort()[group_of_row]


def _majority_classes(labels: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return the commonest class of each group. The groups are numbered from 0, without gaps."""
    n_classes = labels.max() + 1
    pairs, counts = np.unique(groups * n_classes + labels, return_counts=True)
    pair_groups, pair_classes = np.divmod(pairs, n_classes)
    commonest_first = np.lexsort((-counts, pair_groups))
    _, first_of_group = np.unique(pair_groups[commonest_first], return_index=True)
    return pair_classes[commonest_first][first_of_group]


def _classes_with_rounding_offsets(
    labels: np.ndarray, seed: int
) -> Iterator[tuple[np.ndarray, float]]:
    """Yield each class's members, shuffled, and what to add to its cuts before they are rounded.

    Small classes of one size would all round alike, and so might all miss cal. Their offsets are
    spread evenly from -0.5 to 0.5, which gives each split its share of them.
    """
    order = np.random.default_rng(seed).permutation(len(labels))
    order = order[np.argsort(labels[order], kind="stable")]
    classes = np.split(order, np.flatnonzero(np.diff(labels[order])) + 1)

    is_small = np.array([len(members) < _SMALL_CLASS_SIZE for members in classes])
    ranks = np.random.default_rng([seed, 1]).permutation(is_small.sum())
    offsets = np.zeros(len(classes))
    offsets[is_small] = (ranks + 0.5) / max(len(ranks), 1) - 0.5
    return zip(classes, offsets.tolist(), strict=True)


def _rows_by_split(split_of_row: np.ndarray, shares: Shares) -> RowsBySplit:
    """Group the rows by their split, which is an index into the shares' names and then `train`."""
    names = [*shares, "train"]
    return {name: np.flatnonzero(split_of_row == index) for index, name in enumerate(names)}
