"""Run the methods on CIFAR-10, and rewrite their tables in docs/results.md.

python -m scripts.cifar [--workers N] [ROW ...]. Each run goes into conf/suite/cifar10.csv as soon
as it ends, and what that file holds is not run again. A killed training resumes at its last epoch.
"""

import subprocess
import sys
from argparse import ArgumentParser
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from pathlib import Path

from scipy import stats

from scripts.kept_rows import KeptRows
from scripts.pages import ROOT, fill, table
from scripts.showcases import OUTPUT, SETTINGS
from uqbench.api.jobs import job_from
from uqbench.core.roles import Role, split_title
from uqbench.reporting.departures import find_departures, with_dagger
from uqbench.reporting.published import mean_and_error
from uqbench.reporting.runs import Run, read_runs

SEEDS = (0, 1, 2)
_PRESET = ("experiment=cifar10_fast", "dataset.skip_ood=[svhn]")  # which we could not download
_NO_OOD = "dataset.skip_ood=[cifar100,tiny_imagenet,mnist,svhn]"
_DINOV2 = ("backbone=frozen", "backbone.size=112", "backbone.standardised=true")

# The columns of each table, by their names in the CSV file.
_QUALITY = {"accuracy": "accuracy", "nll": "NLL", "ece": "ECE"}
_PREDICTIONS = _QUALITY | {"spearman_with_raters": "agreement with raters"}
_DETECTION = {
    "auroc_cifar100": "CIFAR-100",
    "auroc_tiny_imagenet": "Tiny ImageNet",
    "auroc_near": "near",
    "published_auroc_near": "near, in OpenOOD",
    "auroc_mnist": "far: MNIST",
    "fpr95_near": "FPR95 near",
    "fpr95_mnist": "FPR95 far",
}
KEPT = KeptRows(
    ROOT / "conf" / "suite" / "cifar10.csv",
    columns=(
        *("label", "seed", "score", *_PREDICTIONS),
        *("spearman_ceiling", *_DETECTION, "departures"),
    ),
    key=("label", "seed"),
)

Figures = Mapping[str, str]  # a row of the CSV file


@dataclass(frozen=True)
class Row:
    """A row of the tables, and how to run it."""

    label: str
    overrides: tuple[str, ...]
    seeds: Sequence[int] = SEEDS
    score: str | None = None  # another than the method's own

    def command(self, seed: int, settings: Sequence[str]) -> list[str]:
        return [*_PRESET, *self.overrides, f"seed={seed}", *settings]


def _methods(*names: str) -> list[Row]:
    return [Row(name, (f"method={name}",)) for name in names]


TRAINED = _methods("softmax", "ddu", "gvbll", "hetnet")
NOISY = [
    Row(f"{name} on noisy labels", (f"method={name}", "dataset.labels=worst", _NO_OOD))
    for name in ("softmax", "hetnet")
]
ON_PLAIN_NETWORK = [*_methods("natpn", "laplace"), Row("ensemble", ("method=ensemble",), [0])]
FROZEN = Row(
    "frozen DINOv2", ("method=logistic", *_DINOV2, "score=novelty", "dataset.limit=5000"), seeds=[0]
)
SCORES = [
    Row("energy", ("method=softmax",), score="energy"),
    *_methods("knn", "mahalanobis", "vim", "fdbd", "gen"),
    Row("novelty", ("method=softmax", "score=novelty")),
]
# Those that train come first, so that no worker waits for a network that another is training.
ROWS = [*TRAINED, FROZEN, *NOISY, *ON_PLAIN_NETWORK, *SCORES]


def figures_of(run: Run, score: str | None) -> dict[str, object]:
    """Return the cells of a run's row in the CSV file, with `score` or its own as the OOD score."""
    record = run.record
    score = score or record.ood_score
    values = dict(record.metrics)
    for split, ranked_by, metric, value in run.content.metrics():
        name = {"auroc": "auroc", "fpr95_ood_positive": "fpr95"}.get(metric)
        if name and ranked_by == score and Role.of(split) in (Role.OOD, Role.GROUP):
            values[f"{name}_{split_title(split)}"] = value
    if score == record.ood_score and not record.parts:
        values |= {f"published_{name}": value for name, value in record.published.items()}
    cells: dict[str, object] = {name: f"{value:.4f}" for name, value in values.items()}
    return cells | {"score": score, "departures": ";".join(find_departures(run))}


def run_missing(
    rows: Sequence[Row], kept: KeptRows, folder: Path, workers: int, overrides: Sequence[str] = ()
) -> list[str]:
    """Run each seed of these rows that is not yet kept. Return the names of those that failed."""
    done = {(figures["label"], int(figures["seed"])) for figures in kept.read()}
    missing = [(row, seed) for row in rows for seed in row.seeds if (row.label, seed) not in done]
    settings = [*SETTINGS, f"output_dir='{folder}'", *overrides]
    # This also refuses any wrong option now, and not after an hour.
    jobs = [job_from(row.command(seed, settings)) for row, seed in missing]

    def run(row: Row, seed: int) -> int:
        command = [sys.executable, "-m", "uqbench", "--run", *row.command(seed, settings)]
        return subprocess.run(command, stderr=subprocess.STDOUT, check=False).returncode

    failures = []
    pool = ThreadPoolExecutor(workers)
    try:
        futures = {
            pool.submit(run, *pair): (*pair, job) for pair, job in zip(missing, jobs, strict=True)
        }
        for future in as_completed(futures):
            row, seed, job = futures[future]
            if future.result():
                failures.append(f"{row.label} with seed {seed}")
                continue
            (stored,) = read_runs([job.store.folder(job.key)]).runs
            kept.add([figures_of(stored, row.score) | {"label": row.label, "seed": seed}])
    finally:
        pool.shutdown(cancel_futures=True)
    return failures


def _seeds_of(row: Row, kept: Sequence[Figures]) -> list[Figures]:
    return [figures for figures in kept if figures["label"] == row.label]


def _cell(seeds: Sequence[Figures], column: str) -> str:
    """Return the mean over the seeds, with its standard error in units of the last digit."""
    if not all(figures[column] for figures in seeds):
        return ""
    mean, error = mean_and_error([float(figures[column]) for figures in seeds])
    if error is None or column.startswith("published"):
        return f"{mean:.3f}"
    return f"{mean:.3f}<sub>{1000 * error:.0f}</sub>"


def _table(rows: Sequence[Row], columns: Mapping[str, str], kept: Sequence[Figures]) -> str:
    lines = []
    for row in rows:
        if seeds := _seeds_of(row, kept):
            departures = [phrase for phrase in seeds[0]["departures"].split(";") if phrase]
            cells = [_cell(seeds, column) for column in columns]
            lines.append([with_dagger(row.label, departures), str(len(seeds)), *cells])
    return table(["method", "seeds", *columns.values()], lines)


def _noisy_difference(kept: Sequence[Figures]) -> str:
    """Return a last line for the noisy labels' table: Het-Net's lead, with a paired interval."""
    plain, hetnet = (
        {figures["seed"]: figures for figures in _seeds_of(row, kept)} for row in NOISY
    )
    seeds = sorted(plain.keys() & hetnet.keys())
    if len(seeds) < 2:
        return ""
    cells = []
    for column in _QUALITY:
        gaps = [float(hetnet[seed][column]) - float(plain[seed][column]) for seed in seeds]
        mean, error = mean_and_error(gaps)
        half_width = stats.t.ppf(0.975, len(gaps) - 1) * error
        cells.append(f"{mean:+.3f} ({mean - half_width:+.3f} to {mean + half_width:+.3f})")
    return f"\n| difference, with a 95% interval | {len(seeds)} | {' | '.join(cells)} |"


def tables(kept: Sequence[Figures]) -> dict[str, str]:
    """Return the tables of the docs, by the names of their places there."""
    methods = [*TRAINED, *ON_PLAIN_NETWORK]
    with_ceiling = _PREDICTIONS | {"spearman_ceiling": "its ceiling"}
    return {
        "cifar_predictions": _table([*methods, FROZEN], with_ceiling, kept),
        "cifar_detection": _table([*methods, *SCORES, FROZEN], _DETECTION, kept),
        "cifar_noisy": _table(NOISY, _QUALITY, kept) + _noisy_difference(kept),
    }


def main() -> None:
    labels = [row.label for row in ROWS]
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=", ".join(labels))
    parser.add_argument("--workers", type=int, default=2, help="runs at once, of one thread each")
    args = parser.parse_args()
    if unknown := set(args.rows) - set(labels):
        parser.error(f"There is no row {min(unknown)}. Choose from: {', '.join(labels)}.")
    rows = [row for row in ROWS if row.label in (args.rows or labels)]
    try:
        failures = run_missing(rows, KEPT, OUTPUT / "cifar10", args.workers)
    finally:
        fill(ROOT / "docs" / "results.md", tables(KEPT.read()))
    if failures:
        sys.exit(f"These runs failed, and their errors are above: {'; '.join(failures)}.")


if __name__ == "__main__":
    main()
