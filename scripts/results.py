"""Run the methods on the built-in suites, and rewrite the rankings in the docs.

python -m scripts.results [PART ...] [--rows A,B] [--splits N] [--workers N]. Each result goes into
conf/suite/results.csv as soon as it is known, and what that file holds is not run again.
"""

import os
import sys
from argparse import ArgumentParser
from collections import defaultdict
from collections.abc import Mapping, Sequence

from scripts import showcases
from scripts.pages import ROOT, fill, table
from scripts.showcases import OUTPUT
from scripts.suite_runs import CHOOSE, KEPT, SUITES, dataset_name, missing, on_all_rows, run_all
from uqbench.config.suites import read_suite
from uqbench.reporting.metrics import Margins
from uqbench.reporting.overall import Gain, OverallRanking, overall_rankings
from uqbench.reporting.split_metrics import SplitMetrics, read_split_metrics

N_SPLITS = 3
_SHOWCASES = "showcases"
_KINDS = {"tables": "tables", "photos": "sets of photos", "texts": "sets of texts"}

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


def fair_gain(ranking: OverallRanking, label: str) -> Gain | None:
    """Return a row's gain over the plain network that is given the same examples."""
    all_rows = on_all_rows(ranking.baseline)
    if label not in ranking.labels or label == all_rows:
        return None
    return ranking.gain(label, all_rows if label == CHOOSE else ranking.baseline)


def gains(rankings: Rankings) -> str:
    """Tabulate each row's gain over the plain network, in the order of the first ranking."""
    rows = []
    for row in rankings[0].rows:
        if row.gain:
            cells = [ranking.gain(row.label, ranking.baseline) for ranking in rankings]
            rows.append([row.heading, *map(str, cells)])
        if row.label == CHOOSE and fair_gain(rankings[0], CHOOSE):
            cells = [fair_gain(ranking, CHOOSE) for ranking in rankings]
            rows.append([f"{CHOOSE}, over {on_all_rows(rankings[0].baseline)}", *map(str, cells)])
    return table(["method", *(ranking.metric.title for ranking in rankings)], rows)


def rank_text(ranking: OverallRanking, label: str) -> str:
    """Return a row's mean rank, in bold if the test cannot tell it from the best."""
    (row,) = (row for row in ranking.rows if row.label == label)
    return f"{row.rank:.1f}" if row.standing == "behind" else f"**{row.rank:.1f}**"


def ranks(rankings: Rankings) -> str:
    """Tabulate each row's mean ranks and its seconds, in the order of the first ranking."""
    rows = []
    for row in rankings[0].rows:
        seconds = float(f"{row.seconds:.2g}")
        texts = [rank_text(ranking, row.label) for ranking in rankings]
        rows.append([row.heading, *texts, f"{seconds:g}"])
    differences = [f"{ranking.critical_difference:.1f}" for ranking in rankings]
    rows.append(["critical difference", *differences, ""])
    return table(["method", *(ranking.metric.title for ranking in rankings), "seconds"], rows)


def plain_figures(rankings: Rankings) -> str:
    """Tabulate the plain network's own figures on each data set, which the gains start from."""
    ranking = rankings[0]
    columns = {"accuracy": "accuracy"} | {r.metric.name: r.metric.title for r in rankings[:3]}
    plain = ranking.labels.index(ranking.baseline)
    means = [ranking.means(name)[:, plain] for name in columns]
    rows = [
        [dataset, *(f"{column[index]:.3f}" for column in means)]
        for index, dataset in enumerate(ranking.datasets)
    ]
    return table(["data", *columns.values()], sorted(rows))


def _winner(ranking: OverallRanking) -> str:
    """Name the row with the largest fair gain, and give that gain."""
    gain_of = {row.heading: fair_gain(ranking, row.label) for row in ranking.rows}
    known = {heading: gain for heading, gain in gain_of.items() if gain}
    best = max(known, key=lambda heading: known[heading].mean)
    return f"`{best.removesuffix('†')}` {known[best]}"


def headline(kinds: Mapping[str, Rankings]) -> str:
    """Tabulate what wins on each kind of data that has results, and how DDU does there."""
    rows = []
    for kind, rankings in kinds.items():
        if rankings:
            loss, near, far = rankings[:3]
            rows.append([kind, *map(_winner, (loss, near, far)), str(fair_gain(near, "ddu") or "")])
    header = ["data", "best NLL", "best on near OOD", "best on far OOD", "`ddu` on near OOD"]
    return table(header, rows)


def progress() -> str:
    """Tabulate how much of each suite has been measured, and name the rows that lack results."""
    rows = []
    for suite, planned in SUITES.items():
        n_datasets = len(read_suite(suite, None))
        lacking = [
            label for task in missing({suite: planned}, N_SPLITS, KEPT) for label in task.rows
        ]
        total = n_datasets * len(planned) * N_SPLITS
        names = list(dict.fromkeys(lacking))
        incomplete = "all" if len(names) == len(planned) else ", ".join(names)
        rows.append(
            [f"`{suite}`", str(n_datasets), f"{total - len(lacking)} of {total}", incomplete]
        )
    return table(["suite", "data sets", "results", "rows that lack some"], rows)


def tables() -> dict[str, str]:
    """Return the tables of the docs, by the names of their places there."""
    results = read_split_metrics(KEPT.file)
    by_suite = {suite: suite_rankings(suite, results) for suite in SUITES}
    texts = {"progress": progress()}
    for suite, rankings in by_suite.items():
        if rankings:
            texts |= {f"gains_{suite}": gains(rankings), f"ranks_{suite}": ranks(rankings)}
    for suite in ("photos", "texts"):
        if by_suite[suite]:
            texts[f"plain_{suite}"] = plain_figures(by_suite[suite])
    by_size = by_suite["tables"][0].by_size
    assert by_size
    kinds = {
        f"{len(by_suite[suite][0].datasets)} {title}": by_suite[suite]
        for suite, title in _KINDS.items()
        if by_suite[suite]
    }
    return texts | {"by_size": table(by_size.header, by_size.rows), "headline": headline(kinds)}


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
        filled = tables()
        for page in ("README.md", "docs/results.md"):
            fill(ROOT / page, filled)
    if args.splits and _SHOWCASES in (args.parts or parts):
        showcases.main()
    if failures:
        sys.exit("\n".join(["These have failed:", *failures]))


if __name__ == "__main__":
    main()
