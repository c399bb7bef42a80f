"""Splits by class, by group or in time. Random ones come from the data set's own seed."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from uqbench.core.data import Data, Evaluated, Split
from uqbench.system.errors import UserError

ENOUGH_GROUPS = 10  # to give val and cal whole groups of their own
_ENOUGH_TO_FILL = 5  # groups or times
_SMALL_CLASS = 30  # rows or groups
_LEAST_LATE = 0.4  # of the time, where held-out rows must be of new groups too
_SCORED_PERIOD = 0.5  # the latest share of the rows, which folds in time share out


class Fold(NamedTuple):
    train: np.ndarray  # rows
    scored: np.ndarray


def stratified_rows(
    labels: np.ndarray, shares: Mapping[str, float], seed: int
) -> dict[str, np.ndarray]:
    """The rows of each named share of every class, and the rest as `train`.

    Shares are cut in the order given, so changing a later one leaves the earlier ones as they were.
    """
    _require_rest(shares)
    part_of = np.empty(len(labels), np.int8)
    for members, shift in _shifted_classes(labels, seed):
        cuts = np.round(np.cumsum(list(shares.values())) * len(members) + shift)
        cuts = cuts.clip(max=len(members) - 1)
        part_of[members] = np.searchsorted(cuts, np.arange(len(members)), side="right")
    return _rows_by_name(part_of, shares)


def grouped_rows(
    labels: np.ndarray, groups: np.ndarray, shares: Mapping[str, float], seed: int
) -> dict[str, np.ndarray]:
    """Like `stratified_rows`, but each group stays whole and counts as its commonest class."""
    _require_rest(shares)
    _, groups, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    part_of, spare = np.empty(len(sizes), np.int8), list[int]()
    for members, shift in _shifted_classes(_commonest_classes(labels, groups), seed):
        middles = (sizes[members].cumsum() - sizes[members] * (0.5 + shift)) / sizes[members].sum()
        part_of[members] = np.searchsorted(np.cumsum(list(shares.values())), middles, side="right")
        part_of[members[-1]] = len(shares)  # every class keeps a group to train on
        spare += members[:-1][part_of[members[:-1]] == len(shares)].tolist()
    # A large group can span a whole share, which would then stay empty.
    for part, share in enumerate(shares.values()):
        if share and part not in part_of and spare and len(sizes) >= _ENOUGH_TO_FILL:
            part_of[spare.pop(int(np.argmin(sizes[spare])))] = part
    return _rows_by_name(part_of[groups], shares)


def ordered_rows(times: np.ndarray, shares: Mapping[str, float]) -> dict[str, np.ndarray]:
    """Train on the earliest rows, then val, cal and test. Rows of one time stay together."""
    _require_rest(shares)
    latest_first = {name: shares[name] for name in ("test", "cal", "val") if name in shares}
    _, place, sizes = np.unique(-times, return_inverse=True, return_counts=True)
    middles = (sizes.cumsum() - sizes / 2) / len(times)
    part_of = np.searchsorted(np.cumsum(list(latest_first.values())), middles, side="right")
    part_of[-1] = len(shares)
    counts = np.bincount(part_of, minlength=len(shares) + 1)[:-1]
    counts = np.maximum(counts, [share > 0 for share in latest_first.values()])
    if len(sizes) >= _ENOUGH_TO_FILL and counts.sum() < len(sizes):  # each share gets a time
        part_of = np.searchsorted(counts.cumsum(), np.arange(len(sizes)), side="right")
    return _rows_by_name(part_of[place], latest_first)


def grouped_and_ordered_rows(
    groups: np.ndarray, times: np.ndarray, shares: Mapping[str, float]
) -> dict[str, np.ndarray]:
    """Hold out the latest groups, so that a held-out row is both later and of a new group.

    Their early rows, and the late rows of the groups that are trained on, belong to no split.
    """
    by_group = ordered_rows(_groups_in_order(groups, times), shares)
    is_early, held = np.zeros(len(times), bool), sum(shares.values())
    is_early[ordered_rows(times, shares)["train"]] = True
    is_held = ~np.isin(np.arange(len(times)), by_group["train"])
    if 0 < held < _LEAST_LATE and np.mean(is_held & ~is_early) < held / 2:
        # The groups last the whole time, so the share of the groups and that of the time multiply.
        is_early[ordered_rows(times, {"test": _LEAST_LATE})["test"]] = False
    return {name: rows[is_early[rows] == (name == "train")] for name, rows in by_group.items()}


def folds_of(pool: Split, count: int, seed: int = 0) -> list[Fold]:
    """Every class's rows, or whole groups, are dealt out like cards. A fold may stay empty.

    In time, a fold scores a period in the later half, and trains on all that came before.
    """
    if (times := pool.times) is not None:
        edges = np.quantile(times, np.linspace(1 - _SCORED_PERIOD, 1, count + 1))
        places = np.searchsorted(edges, times) - 1
        if _has_enough_groups(pool):
            return _folds_of_later_groups(pool, np.flatnonzero(places >= 0), count)
        return [Fold(np.flatnonzero(places < k), np.flatnonzero(places == k)) for k in range(count)]
    groups = np.arange(len(pool)) if pool.groups is None else pool.groups
    _, groups = np.unique(groups, return_inverse=True)
    order = np.concatenate(_shuffled_classes(_commonest_classes(pool.strata, groups), seed))
    places = (np.argsort(order) % count)[groups]
    return [Fold(np.flatnonzero(places != k), np.flatnonzero(places == k)) for k in range(count)]


def _folds_of_later_groups(pool: Split, scored: np.ndarray, count: int) -> list[Fold]:
    """Score the later rows of some groups, after training on earlier rows of the other groups."""
    assert pool.groups is not None
    assert pool.times is not None
    turns = _groups_in_order(pool.groups[scored], pool.times[scored])
    places = turns * count // (turns.max(initial=0) + 1)
    folds = []
    for rows in (scored[places == k] for k in range(count)):
        is_earlier = pool.times < pool.times[rows].min(initial=pool.times.max())
        is_new = ~np.isin(pool.groups, pool.groups[rows])
        folds.append(Fold(np.flatnonzero(is_earlier & is_new), rows))
    return folds


def _groups_in_order(groups: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Number each row's group by its mean time. Groups of the same time come in a random order."""
    _, groups, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    ties = np.random.default_rng(0).random(len(sizes))
    return np.lexsort((ties, np.bincount(groups, times) / sizes)).argsort()[groups]


def _has_enough_groups(pool: Split) -> bool:
    return pool.groups is not None and len(np.unique(pool.groups)) >= ENOUGH_GROUPS


def scored_rows(pool: Split) -> np.ndarray:
    """The rows that some fold scores, however many folds there are."""
    return folds_of(pool, 1)[0].scored


def row_order(folds: Sequence[Fold]) -> np.ndarray:
    """What brings values for the scored rows, fold after fold, into the order of the rows."""
    return np.concatenate([fold.scored for fold in folds]).argsort()


def split_rest(rest: Split, shares: Mapping[str, float], seed: int) -> dict[str, Split]:
    """Of what a test split leaves, where a few groups are all needed for training."""
    # A lone val only stops and calibrates a training, which is not worth the rows that a split both
    # in time and by group leaves out.
    is_inner = set(shares) == {"val"} and rest.times is not None
    return split_up(rest, shares, seed, by_group=_has_enough_groups(rest) and not is_inner)


def split_up(
    pool: Split, shares: Mapping[str, float], seed: int, by_group: bool = True
) -> dict[str, Split]:
    """Split in time and by group where the pool has those, and else by class."""
    if pool.times is not None and pool.groups is not None and by_group:
        rows = grouped_and_ordered_rows(pool.groups, pool.times, shares)
    elif pool.times is not None:
        rows = ordered_rows(pool.times, shares)
    elif pool.groups is not None and by_group:
        rows = grouped_rows(pool.strata, pool.groups, shares, seed)
    else:
        rows = stratified_rows(pool.strata, shares, seed)
    return {name: pool.take(rows[name]) for name in ("train", "val", "cal", "test") if name in rows}


def with_stand_ins(data: Data, evaluate: Evaluated) -> Data:
    """For a method that predicts its training rows out of fold: those fill the empty splits.

    One of val and cal is enough to set thresholds on, so val stays empty unless cal is held out.
    """
    empty = {name for name, split in data.splits.items() if not len(split)}
    names = tuple(sorted(empty & {evaluate, "cal" if "cal" in empty else "val"}))
    if not names:
        return data
    train = data.splits["train"]
    if not len(rows := scored_rows(train)):
        raise UserError("The data have too few different times to cross-validate over.")
    splits = data.splits | dict.fromkeys(names, train.take(rows)) | {"inner": data.seen["val"]}
    return replace(data, splits=splits, out_of_fold=names)


def hold_out(
    pool: Split,
    class_names: Sequence[str],
    holdout: Sequence[str],
    evaluate: Evaluated,
    seed: int,
    test_groups: np.ndarray | None = None,
    for_val: float = 0.25,
) -> tuple[Split, tuple[str, ...], dict[str, Split]]:
    """The other classes' examples, renumbered; their names; and `ood_holdout`, if there is one.

    The share `for_val` of the held-out examples serves evaluate=val. Only the rest is tested on.
    """
    for name in holdout:
        if name not in class_names:
            raise UserError(
                f"dataset.holdout names {name}, but the classes are {', '.join(class_names)}."
            )
    kept = np.array([name not in holdout for name in class_names])
    names = tuple(name for name in class_names if name not in holdout)
    if len(names) < 2:
        raise UserError("dataset.holdout must leave at least two classes to train on.")
    if not holdout:
        return pool, names, {}
    known, unknown = pool.take(kept[pool.labels]), pool.take(~kept[pool.labels])
    rows = _held_out_rows(unknown, for_val, seed, test_groups)
    unknown = replace(Split.unlabelled(unknown.inputs), ids=unknown.ids, groups=unknown.groups)
    ood = {"ood_holdout": unknown.take(rows["val" if evaluate == "val" else "train"])}
    if evaluate == "test" and len(rows["val"]):
        ood["valood_holdout"] = unknown.take(rows["val"])
    return replace(known, labels=(kept.cumsum() - 1)[known.labels]), names, ood


def _held_out_rows(
    pool: Split, share: float, seed: int, test_groups: np.ndarray | None
) -> dict[str, np.ndarray]:
    """`val` has the earliest rows or whole groups where there are enough, and no test group."""
    shares = {"val": share}
    rows = stratified_rows(pool.labels, shares, seed)
    if pool.times is not None:
        apart = ordered_rows(-pool.times, shares)
    elif pool.groups is not None:
        apart = grouped_rows(pool.labels, pool.groups, shares, seed)
    else:
        return rows
    rows = apart if len(apart["val"]) else rows
    if test_groups is None or pool.groups is None:
        return rows
    val = rows["val"][~np.isin(pool.groups[rows["val"]], test_groups)]
    return {"val": val, "train": np.setdiff1d(np.arange(len(pool)), val)}


def _require_rest(shares: Mapping[str, float]) -> None:
    if sum(shares.values()) >= 1:
        named = " + ".join(f"dataset.{name}" for name in shares)
        raise UserError(f"{named} is {sum(shares.values()):g}, which leaves nothing to train on.")


def _commonest_classes(labels: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Of groups that are numbered from 0, without gaps."""
    n_classes = labels.max() + 1
    pairs, counts = np.unique(groups * n_classes + labels, return_counts=True)
    pairs = pairs[np.lexsort((-counts, pairs // n_classes))]
    return pairs[np.unique(pairs // n_classes, return_index=True)[1]] % n_classes


def _shifted_classes(labels: np.ndarray, seed: int) -> Iterator[tuple[np.ndarray, float]]:
    """Each class's members, and what to add to its cuts before they are rounded.

    Small classes of one size would all round alike, and so might all miss cal. Their shifts are
    spread evenly from -0.5 to 0.5, which gives each split its share of them.
    """
    classes = _shuffled_classes(labels, seed)
    is_small = np.array([len(members) < _SMALL_CLASS for members in classes])
    turns, shifts = (
        np.random.default_rng([seed, 1]).permutation(is_small.sum()),
        np.zeros(len(classes)),
    )
    shifts[is_small] = (turns + 0.5) / max(len(turns), 1) - 0.5
    return zip(classes, shifts.tolist(), strict=True)


def _shuffled_classes(labels: np.ndarray, seed: int) -> list[np.ndarray]:
    order = np.random.default_rng(seed).permutation(len(labels))
    order = order[np.argsort(labels[order], kind="stable")]
    return np.split(order, np.flatnonzero(np.diff(labels[order])) + 1)


def _rows_by_name(part_of: np.ndarray, shares: Mapping[str, float]) -> dict[str, np.ndarray]:
    return {name: np.flatnonzero(part_of == part) for part, name in enumerate([*shares, "train"])}
