"""Whether new values are distributed as earlier ones were.

Each quantity is a list of events, such as "at most 37" or "is Mexico", and each event's share gets
Fisher's exact test. Bonferroni's correction joins a quantity's events, and Holm's the quantities.
Unlike the Kolmogorov-Smirnov test, this sees a change in a rare tail, and takes ties and gaps.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from uqbench.core.histograms import Histogram
from uqbench.metrics.testing import holm
from uqbench.system.wording import abridged

FALSE_ALARM_RATE = 0.05
LEAST_EFFECT = 0.1  # as from 50% to 55%, or from none to 0.25%


class Change(NamedTuple):
    """A quantity's clearest change."""

    name: str
    event: str
    before: float  # the share of examples with that event
    now: float
    effect: float  # Cohen's h between the two
    mean_before: float  # NaN for categories
    mean_now: float
    p: float  # corrected for all tests
    moved: bool


def compare(pairs: Sequence[tuple[Histogram, Histogram]], group_size: float = 1) -> list[Change]:
    """Of histograms then and now. From the largest effect on, with those that moved first."""
    found = [_clearest(*pair, group_size) for pair in pairs]
    changes = [
        change._replace(p=p, moved=p < FALSE_ALARM_RATE and change.effect >= LEAST_EFFECT)
        for change, p in zip(found, holm([change.p for change in found]), strict=True)
    ]
    return sorted(changes, key=lambda change: (not change.moved, -change.effect))


def _clearest(before: Histogram, now: Histogram, group_size: float) -> Change:
    from scipy.stats import hypergeom  # slow to import

    (names, old), (_, new) = _events(before), _events(now)
    if before.margin:  # the last key's share counts as changed only beyond that margin
        old[-1] = np.clip(new[-1] * before.size / now.size, old[-1], old[-1] + before.margin)
    # The rows of a group may say no more than one of them does.
    n_old, n_new, k_old, k_new = (
        np.rint(np.divide(count, group_size)) for count in (before.size, now.size, old, new)
    )
    law = (max(n_old + n_new, 1), k_old + k_new, n_new)
    p = 2 * np.minimum(hypergeom.cdf(k_new, *law), hypergeom.sf(k_new - 1, *law))
    p = (p * (1 if before.keys and len(names) == 2 else len(names))).clip(max=1)
    shares = old / before.size, new / now.size
    effects = 2 * abs(np.arcsin(np.sqrt(shares[0])) - np.arcsin(np.sqrt(shares[1])))
    # With many rows, the surest change may be too small to matter while another is large.
    best = np.lexsort((-effects, np.maximum(p, 1e-12), effects < LEAST_EFFECT))[0]
    then, since, effect, least = (float(array[best]) for array in (*shares, effects, p))
    return Change(
        before.name, names[best], then, since, effect, before.mean, now.mean, least, False
    )


def _events(histogram: Histogram) -> tuple[list[str], np.ndarray]:
    """The lower half of the edges counts what is under them, and the upper half what is over."""
    if histogram.edges is None:
        names = [f"is {abridged(key, 30)}" for key in histogram.keys or ()]
        return names, np.array(histogram.counts)
    *cells, gaps = histogram.counts
    under, names, counts = np.cumsum(cells), ["has no value"], [gaps]
    for place, edge in enumerate(histogram.edges):
        value = f"{edge + 0.0:,.6g}"
        if 2 * place < len(histogram.edges) - 1:
            names += [f"is under {value}", f"is at most {value}"]
            counts += [under[2 * place], under[2 * place + 1]]
        else:
            names += [f"is at least {value}", f"is over {value}"]
            counts += [under[-1] - under[2 * place], under[-1] - under[2 * place + 1]]
    return names, np.array(counts)
