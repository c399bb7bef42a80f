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
from uqbench.reporting.metrics import Margins
from uqbench.reporting.overall import OverallRanking, overall_rankings
from uqbench.reporting.split_metrics import FIGURES, collect_split_metrics, read_split_metrics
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
    """Yield the folder's name and the overrides of each sweep whose results are not stored."""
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
        columns = {"suite": suite, "split": split}
        if name == CHOOSE:
            columns["label"] = CHOOSE
        rows = [
            *stored_rows(),
            *(metrics.as_row() | columns for metrics in collect_split_metrics(boards)),
        ]
        keyed = {(r["suite"], r["dataset"], r["label"], str(r["split"])): r for r in rows}
        cells = [[keyed[key].get(column, "") for column in _COLUMNS] for key in sorted(keyed)]
        SUITE_RESULTS.write_text(csv_text(_COLUMNS, cells), "utf-8")


def gains(rankings: Sequence[OverallRanking]) -> str:
    """Tabulate each row's gain over the plain network, in the order of the first ranking."""
    rows = [
        [row.heading, *(str(ranking.gain(row.label, ranking.baseline)) for ranking in rankings)]
        for row in rankings[0].rows
        if row.gain
    ]
    return table(["method", *(ranking.metric.title for ranking in rankings)], rows)


def rank_text(ranking: OverallRanking, label: str) -> str:
    """Return a row's mean rank, in bold if the test cannot tell it from the best."""
    (row,) = (row for row in ranking.rows if row.label == label)
    return f"{row.rank:.1f}" if row.standing == "behind" else f"**{row.rank:.1f}**"


def ranks(rankings: Sequence[OverallRanking]) -> str:
    """Tabulate each row's mean ranks and its seconds, in the order of the first ranking."""
    rows = []
    for row in rankings[0].rows:
        seconds = float(f"{row.seconds:.2g}")
        texts = [rank_text(ranking, row.label) for ranking in rankings]
        rows.append([row.heading, *texts, f"{seconds:g}"])
    differences = [f"{ranking.critical_difference:.1f}" for ranking in rankings]
    rows.append(["critical difference", *differences, ""])
    return table(["method", *(ranking.metric.title for ranking in rankings), "seconds"], rows)


def tables() -> dict[str, str]:
    """Return the tables of the docs, by the names of their places there."""
    rankings = overall_rankings(read_split_metrics(SUITE_RESULTS), Margins())
    classification = [ranking for ranking in rankings if not ranking.is_regression]
    regression = [ranking for ranking in rankings if ranking.is_regression]
    by_size = classification[0].by_size
    assert by_size
    return {
        "headline": gains(classification[:3]),
        "gains": gains(classification),
        "ranks": ranks(classification),
        "by_size": table(by_size.header, by_size.rows),
        "gains_targets": gains(regression),
        "ranks_targets": ranks(regression),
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
