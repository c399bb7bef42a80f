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
_COLUMNS = ("suite", "split", "dataset", "examples", "test_rows", "label", *FIGURES)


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


def headline(rankings: Sequence[Overall]) -> str:
    """Each row's gain over the plain network."""
    names = [place.label for place in rankings[0].places if place.gain]
    rows = ([name, *(str(own.gain(name, own.baseline)) for own in rankings)] for name in names)
    return table(["method", *(own.metric.title for own in rankings)], rows)


def tables() -> dict[str, str]:
    found, of_classes = {}, []
    for ranking in overall_rankings(read_results(SUITE_RESULTS), Margins()):
        has_classes = "accuracy" in ranking.results[0].values
        name = ranking.goal + "_targets" * (not has_classes)
        of_classes += [ranking] * has_classes
        for key, text in ((name, ranking.table), (f"{name}_by_size", ranking.by_size)):
            if text:
                found[key] = "\n\n".join([table(text.header, text.rows), *text.notes])
    return found | {"headline": headline(of_classes[:3])}


def main(splits: int = 3) -> None:
    for split in range(splits):
        for suite in METHODS:
            run_missing(suite, split)
    for page in ("README.md", "docs/results.md"):
        fill(ROOT / page, tables())
    showcases.main()


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
