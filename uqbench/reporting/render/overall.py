"""The figures of a ranking over data sets."""

import numpy as np

from uqbench.figures.line_styles import line_styles
from uqbench.figures.plots import Axis, Plot, Series
from uqbench.reporting.labels import shortened
from uqbench.reporting.overall import Overall

_LONGEST_LABEL = 26


def plots_of(ranking: Overall) -> list[Plot]:
    places, count = ranking.places, len(ranking.places)
    names = shortened([place.label for place in places], _LONGEST_LABEL)
    styles = line_styles([label.split()[0] for label in ranking.labels])
    rows = [
        (p, n, styles[ranking.labels.index(p.label)]) for p, n in zip(places, names, strict=True)
    ]
    name = ranking.metric.name + "-targets" * ("rmse" in ranking.results[0].values)
    ranks = Axis("mean rank", 1, count)
    series = [
        Series(n, style, p.rank, count - k - 0.5, f"{p.rank:.1f}", (p.low, p.high))
        for k, (p, n, style) in enumerate(rows)
    ]
    caption = f"Mean ranks, with a critical difference of {ranking.critical_difference:.1f}"
    band = places[0].low, places[0].high
    plots = [Plot(f"ranks-{name}", caption, "rows", ranks, Axis("", 0, count), series, band=band)]
    if timed := [Series(n, style, p.seconds, p.rank) for p, n, style in rows if p.seconds]:
        x = Axis.around("seconds to train and fit", np.array([row.x for row in timed]), is_log=True)
        plots.append(Plot(f"time-{name}", "Mean rank against time", "ends", x, ranks, timed))
    return plots
