"""Run the methods on the built-in suites, and rewrite the rankings in the docs.

python -m scripts.results [PART ...] [--rows A,B] [--splits N] [--workers N]. Each result goes into
conf/suite/results.csv as soon as it is known, and what that file holds is not run again.
"""

import os
import sys
from argparse import ArgumentParser
from collections import defaultdict
from collections.abc import Mapping, Sequence

from scripts import cifar, showcases
from scripts.headline import Kind, cifar_rankings, draw, fair_gains, winners
from scripts.pages import ROOT, fill, table
from scripts.showcases import OUTPUT
from scripts.suite_runs import CHOOSE, KEPT, SUITES, dataset_name, missing, on_all_rows, run_all
from uqbench.config.suites import read_suite
from uqbench.reporting.metrics import Margins
from uqbench.reporting.overall import Gain, OverallRanking, overall_rankings
from uqbench.reporting.split_metrics import SplitMetrics, read_split_metrics

N_SPLITS = 3
_SHOWCASES = "showcases"
_KINDS = {"tables": "tables", "photos": "photo sets", "texts": "text sets"}

Rankings = Sequence[OverallRanking]  # of one suite: by its loss, near and far OOD sets, and AURC


def comparable(results: Sequence[SplitMetrics]) -> list[SplitMetrics]:
    """Leave out each row where it lacks a split of a data set that another row has."""
    by_row, most_splits = defaultdict(list), defaultdict(int)
    for result in results:
        splits = by_row[result.dataset, result.label]
        splits.append(result)
        most_splits[result.dataset] = max(most_splits[result.dataset], len(splits))
    return [
        result
        for (dataset, _), splits in by_row.items()
        if len(splits) == most_splits[dataset]
        for result in splits
    ]


def suite_rankings(suite: str, results: Sequence[SplitMetrics]) -> Rankings:
    names = set(map(dataset_name, read_suite(suite, None)))
    of_suite = [result for result in results if result.dataset in names]
    return overall_rankings(comparable(of_suite), Margins())


def gains(rankings: Rankings) -> str:
    """Tabulate each row's mean rank by the loss, and its gains over the plain network."""
    loss = rankings[0]
    fair = [fair_gains(ranking) for ranking in rankings]
    rows = []
    for row in loss.rows:
        rank = f"{row.rank:.1f}" if row.standing == "behind" else f"**{row.rank:.1f}**"
        cells = [_gain_text(ranking.gain(row.label, ranking.baseline)) for ranking in rankings]
        rows.append([row.heading, rank, *cells])
        if row.label == CHOOSE and CHOOSE in fair[0]:
            cells = [_gain_text(of_goal.get(CHOOSE)) for of_goal in fair]
            rows.append([f"{CHOOSE}, over {on_all_rows(loss.baseline)}", "", *cells])
    return table(["method", "rank", *(ranking.metric.title for ranking in rankings)], rows)


def _gain_text(gain: Gain | None) -> str:
    """Leave the cell empty where a row gives the plain network's own figures."""
    if gain is None or gain.low == gain.high == 0:
        return ""
    return str(gain)


def kinds_of_data(by_suite: Mapping[str, Rankings]) -> list[Kind]:
    """Return the gains on each kind of data that has results."""
    kinds = [
        Kind.from_rankings(f"{len(by_suite[suite][0].datasets)} {title}", by_suite[suite])
        for suite, title in _KINDS.items()
        if by_suite[suite]
    ]
    if on_cifar := cifar_rankings(cifar.KEPT.read()):
        kinds.append(Kind.from_rankings("CIFAR-10 from scratch", on_cifar))
    return kinds


def rewrite_docs() -> None:
    """Fill the tables of the README and of docs/results.md, and draw the README's picture."""
    results = read_split_metrics(KEPT.file)
    by_suite = {suite: suite_rankings(suite, results) for suite in SUITES}
    tables = {f"gains_{suite}": gains(ranked) for suite, ranked in by_suite.items() if ranked}
    fill(ROOT / "docs" / "results.md", tables)
    kinds = kinds_of_data(by_suite)
    fill(ROOT / "README.md", {"headline": winners(kinds)})
    draw(kinds, ROOT / "docs" / "images" / "what-wins.png")


def main() -> None:
    parts = [*SUITES, _SHOWCASES]
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    parser.add_argument("--rows", help="only these, such as softmax,ddu")
    parser.add_argument("--splits", type=int, default=N_SPLITS, help="0 only rewrites the tables")
    parser.add_argument("--workers", type=int, default=os.cpu_count() or 1)
    args = parser.parse_args()
    suites = {suite: rows for suite, rows in SUITES.items() if suite in (args.parts or parts)}
    known_labels = {label for rows in suites.values() for label in rows}
    labels = set(args.rows.split(",")) if args.rows else known_labels
    if unknown := (set(args.parts) - set(parts)) | (labels - known_labels):
        parser.error(f"There is no part or row {min(unknown)}.")
    wanted = {
        suite: {label: overrides for label, overrides in rows.items() if label in labels}
        for suite, rows in suites.items()
    }

    try:
        failures = run_all(list(missing(wanted, args.splits, KEPT)), KEPT, OUTPUT, args.workers)
    finally:
        rewrite_docs()
    if args.splits and _SHOWCASES in (args.parts or parts):
        showcases.main()
    if failures:
        sys.exit("\n".join(["These have failed:", *failures]))


if __name__ == "__main__":
    main()
