"""Run the methods on the suites of tables, and rewrite the rankings in the docs.

python -m scripts.results [SPLITS]. What conf/suite/results.csv holds already is not run again.
"""

import csv
import sys
from collections.abc import Iterator, Sequence

from scripts import showcases
from scripts.pages import ROOT, fill, table
from scripts.showcases import CORE, OUTPUT, swept
from uqbench.config import SUITE_RESULTS
from uqbench.reporting.departures import with_dagger
from uqbench.reporting.metrics import Margins
from uqbench.reporting.overall import Overall, overall_rankings
from uqbench.reporting.results import FIGURES, read_results, results_of
from uqbench.results.table import csv_text

CHOOSE = "choose"
_FOR_BOTH = ("ensemble", "mahalanobis", "knn", "boosting", "forest", CHOOSE)
METHODS = {
    "tables": ("softmax", *CORE, "logistic", *_FOR_BOTH),
    "tables_regression": ("gaussian", "ddu", "natpn", "vbll", "laplace", *_FOR_BOTH),
}
# `uqbench choose` builds this blend from every row that is not for testing.
_AS_CHOOSE_BUILDS_IT = ("method=blend", "dataset.val=0", "dataset.cal=0")
_COLUMNS = ("suite", "split", "dataset", "examples", "test_rows", "label", *FIGURES, "departures")


def stored_rows() -> list[dict[str, str]]:
    lines = SUITE_RESULTS.read_text("utf-8").splitlines() if SUITE_RESULTS.exists() else []
    return list(csv.DictReader(lines))


def missing_sweeps(suite: str, split: int) -> Iterator[tuple[str, Sequence[str]]]:
    """Each with the name of its folder."""
    rows = stored_rows()
    done = {row["label"] for row in rows if (row["suite"], row["split"]) == (suite, str(split))}
    if plain := [name for name in METHODS[suite] if name not in {*done, CHOOSE}]:
        yield "methods", [f"method={','.join(plain)}"]
    if CHOOSE not in done:
        yield CHOOSE, _AS_CHOOSE_BUILDS_IT


def run_missing(suite: str, split: int) -> None:
    for name, overrides in missing_sweeps(suite, split):
        folder = OUTPUT / f"{suite}-{split}-{name}"
        boards = swept(folder, [f"suite={suite}", f"dataset.split_seed={split}", *overrides])
        own = {"suite": suite, "split": split} | ({"label": CHOOSE} if name == CHOOSE else {})
        rows = [*stored_rows(), *(result.as_row() | own for result in results_of(boards))]
        keyed = {(r["suite"], r["dataset"], r["label"], str(r["split"])): r for r in rows}
        cells = [[keyed[key].get(column, "") for column in _COLUMNS] for key in sorted(keyed)]
        SUITE_RESULTS.write_text(csv_text(_COLUMNS, cells), "utf-8")


def heading(ranking: Overall, label: str) -> str:
    return with_dagger(label, next(own.departures for own in ranking.places if own.label == label))


def gains(rankings: Sequence[Overall]) -> str:
    """Each row's gain over the plain network."""
    rows = (
        [
            heading(rankings[0], place.label),
            *(str(r.gain(place.label, r.baseline)) for r in rankings),
        ]
        for place in rankings[0].places
        if place.gain
    )
    return table(["method", *(own.metric.title for own in rankings)], rows)


def ranks(rankings: Sequence[Overall]) -> str:
    """In bold where the test cannot tell a row from the best."""
    cells = [
        {
            p.label: f"{p.rank:.1f}" if p.standing == "behind" else f"**{p.rank:.1f}**"
            for p in own.places
        }
        for own in rankings
    ]
    rows = [
        [
            heading(rankings[0], p.label),
            *(own[p.label] for own in cells),
            f"{float(f'{p.seconds:.2g}'):g}",
        ]
        for p in rankings[0].places
    ]
    rows.append(["critical difference", *(f"{r.critical_difference:.1f}" for r in rankings), ""])
    return table(["method", *(own.metric.title for own in rankings), "seconds"], rows)


def tables() -> dict[str, str]:
    rankings = list(overall_rankings(read_results(SUITE_RESULTS), Margins()))
    of_classes = [own for own in rankings if "accuracy" in own.results[0].values]
    of_targets = [own for own in rankings if own not in of_classes]
    by_size = of_classes[0].by_size
    assert by_size
    return {
        "headline": gains(of_classes[:3]),
        "gains": gains(of_classes),
        "ranks": ranks(of_classes),
        "by_size": table(by_size.header, by_size.rows),
        "gains_targets": gains(of_targets),
        "ranks_targets": ranks(of_targets),
    }


def main(splits: int = 3) -> None:
    for split in range(splits):
        for suite in METHODS:
            run_missing(suite, split)
    for page in ("README.md", "docs/results.md"):
        fill(ROOT / page, tables())
    showcases.main()


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
