"""Two-sample tests of whether new values are distributed as earlier ones were.

Each quantity is a list of events, such as "at most 37" or "is Mexico", and each event's share gets
Fisher's exact test. Bonferroni's correction joins a quantity's events, and Holm's the quantities.
Unlike the Kolmogorov-Smirnov test, this sees a change in a rare tail, and takes ties and gaps.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from uqbench.core.histograms import Histogram
from uqbench.metrics.multiple_testing import holm
from uqbench.system.wording import abridged

_FALSE_ALARM_RATE = 0.05
_MIN_EFFECT = 0.1  # Cohen's h, as from 50% to 55%, or from none to 0.25%


class Change(NamedTuple):
    """The event whose share changed most clearly, among those of one quantity."""

    name: str  # the quantity's
    event: str
    before: float  # the share of examples with that event
    now: float
    effect: float  # Cohen's h between the two shares
    mean_before: float  # the quantity's mean, or NaN for categories
    mean_now: float
    p: float  # corrected for all tests
    moved: bool  # whether the change is both significant and large enough to matter


def compare(pairs: Sequence[tuple[Histogram, Histogram]], group_size: float = 1) -> list[Change]:
    """Return each quantity's change, from its histograms before and now.

    Those that moved come first, and then the larger effects. If the rows come in groups,
    `group_size` is their mean size, and so many rows count as one.
    """
    changes = [_clearest_change(before, now, group_size) for before, now in pairs]
    p_values = holm([change.p for change in changes])
    corrected = [
        change._replace(p=p, moved=p < _FALSE_ALARM_RATE and change.effect >= _MIN_EFFECT)
        for change, p in zip(changes, p_values, strict=True)
    ]
    return sorted(corrected, key=lambda change: (not change.moved, -change.effect))


def _clearest_change(before: Histogram, now: Histogram, group_size: float) -> Change:
    """Test each event of one quantity. The p-value is corrected for those events alone."""
    events, counts_before = _events(before)
    _, counts_now = _events(now)
    # The last key pools the rare categories, which later rows fall into more often by chance. So
    # its share counts as changed only beyond the histogram's margin for that.
    if before.margin:
        unchanged = counts_now[-1] * before.size / now.size
        counts_before[-1] = np.clip(unchanged, counts_before[-1], counts_before[-1] + before.margin)

    p_values = _fisher_exact(
        np.rint(counts_before / group_size),
        np.rint(before.size / group_size),
        np.rint(counts_now / group_size),
        np.rint(now.size / group_size),
    )
    is_binary = bool(before.keys) and len(events) == 2  # then the two events are one test
    tests = 1 if is_binary else len(events)
    p_values = (p_values * tests).clip(max=1)
    shares_before, shares_now = counts_before / before.size, counts_now / now.size
    effects = 2 * abs(np.arcsin(np.sqrt(shares_before)) - np.arcsin(np.sqrt(shares_now)))
    # With many rows, the surest change may be too small to matter while another is large. So an
    # effect that matters goes first, then a lower p-value down to 1e-12, then a larger effect.
    clearest = np.lexsort((-effects, np.maximum(p_values, 1e-12), effects < _MIN_EFFECT))[0]
    return Change(
        name=before.name,
        event=events[clearest],
        before=float(shares_before[clearest]),
        now=float(shares_now[clearest]),
        effect=float(effects[clearest]),
        mean_before=before.mean,
        mean_now=now.mean,
        p=float(p_values[clearest]),
        moved=False,
    )


def _fisher_exact(
    counts_before: np.ndarray, size_before: float, counts_now: np.ndarray, size_now: float
) -> np.ndarray:
    """Return the two-sided p-value of each event, as twice the smaller tail."""
    from scipy.stats import hypergeom  # slow to import

    parameters = max(size_before + size_now, 1), counts_before + counts_now, size_now
    lower_tail = hypergeom.cdf(counts_now, *parameters)
    upper_tail = hypergeom.sf(counts_now - 1, *parameters)
    return 2 * np.minimum(lower_tail, upper_tail)


def _events(histogram: Histogram) -> tuple[list[str], np.ndarray]:
    """Return a quantity's events in words, and how many examples have each.

    An edge in the lower half counts what is under it, and one in the upper half what is over it.
    """
    if histogram.edges is None:
        events = [f"is {abridged(key, 30)}" for key in histogram.keys or ()]
        return events, np.array(histogram.counts)
    *bins, gaps = histogram.counts  # the bins lie below, at and between the edges in turn
    cumulative = np.cumsum(bins)
    events, counts = ["has no value"], [gaps]
    for index, edge in enumerate(histogram.edges):
        value = f"{edge + 0.0:,.6g}"  # adding 0.0 turns -0.0 into 0.0
        under, at_most = cumulative[2 * index], cumulative[2 * index + 1]
        if 2 * index < len(histogram.edges) - 1:
            events += [f"is under {value}", f"is at most {value}"]
            counts += [under, at_most]
        else:
            events += [f"is at least {value}", f"is over {value}"]
            counts += [cumulative[-1] - under, cumulative[-1] - at_most]
    return events, np.array(counts)
