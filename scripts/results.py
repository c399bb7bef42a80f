"""Run the published leaderboard, and rewrite the tables and the picture in the docs.

python -m scripts.results [OUTPUT_DIR]. Finished runs are skipped.
"""

import subprocess
import sys
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import mean

from matplotlib.figure import Figure

from scripts.pages import ROOT, fill, table
from uqbench.figures.examples import draw_score_map
from uqbench.figures.style import house_style
from uqbench.report.board import Board, Cell, build_boards
from uqbench.report.metrics import ACCURACY, ECE, NLL, auroc_on
from uqbench.report.runs import read_runs
from uqbench.results.store import Store

DATASETS = ("mnist", "fashion_mnist", "two_moons")
CORE = ("ddu", "natpn", "gvbll", "hetnet", "laplace")
SWEEPS = (
    (f"dataset={','.join(DATASETS)}", "method=glob(*)"),
    ("dataset=ambiguous_mnist", "method=softmax,ddu,natpn,knn"),
)
# One thread for each job, so that the numbers do not depend on the number of cores.
SETTINGS = ("threads=1", "figures=false", "wandb.mode=disabled")


def run(store: Store) -> None:
    for sweep in SWEEPS:
        placement = ("seed=range(5)", f"output_dir='{store.root}'")
        command = [sys.executable, "-m", "uqbench", "-m", *sweep, *SETTINGS, *placement]
        subprocess.run(command, check=True)


def leaderboard(board: Board, methods: Sequence[str] | None = None) -> str:
    metrics = [ACCURACY, NLL, ECE, *map(auroc_on, board.ood_splits[: 1 if methods else None])]

    def text(cell: Cell | None) -> str:
        assert cell is not None
        if methods:
            return cell.text
        value = f"**{cell.text}**" if cell.leads else cell.text + cell.doubt
        sign = {"better": " ▲", "worse": " ▼"}.get(cell.verdict, "")
        return f"{value}{sign} <sub>{'&ndash;'.join(cell.bounds)}</sub>"

    rows = (
        [entry.label, *map(text, board.row(entry, metrics))]
        for entry in board.entries
        if methods is None or entry.label in methods
    )
    return table(["method", *(metric.title for metric in metrics)], rows)


def ambiguity(board: Board) -> str:
    columns = {
        "AUROC against all": ("ood_fashion_mnist", "auroc"),
        "against blends alone": ("ood_fashion_mnist", "auroc_vs_ambiguous"),
        "Spearman with the true entropy": ("test", "spearman_with_truth"),
    }
    rows = []
    for entry in sorted(board.entries, key=lambda entry: entry.label):
        values = defaultdict(list)
        for row in (row for run in entry.runs for row in run.folder.metrics()):
            values[row.score, row.split, row.metric].append(row.value)
        for score in dict.fromkeys([entry.first.record.ood_score, "entropy"]):
            cells = [values[score, *column] for column in columns.values()]
            spans = [f"{mean(c):.3f} <sub>{min(c):.3f}&ndash;{max(c):.3f}</sub>" for c in cells]
            rows.append([entry.label, f"`{score}`", *spans])
    return table(["method", "score", *columns], rows)


def draw_moons(board: Board, file: Path) -> None:
    runs = {entry.label: entry.first for entry in board.entries}
    panels = [(name, runs[name].record.ood_score) for name in CORE] + [
        ("laplace", "logit_variance")
    ]
    with house_style():
        figure = Figure(figsize=(12, 6.2))
        for axes, (name, score) in zip(figure.subplots(2, 3).flat, panels, strict=True):
            draw_score_map(axes, runs[name].folder.examples(), score)
            axes.set_title(f"{name}: {score}")
        file.parent.mkdir(exist_ok=True)
        figure.savefig(file, dpi=90)


def publish(store: Store) -> None:
    boards = {
        board.first.record.dataset: board for board in build_boards(read_runs(store.folders()).runs)
    }
    tables = {name: leaderboard(boards[name]) for name in DATASETS}
    tables["ambiguous_mnist"] = ambiguity(boards["ambiguous_mnist"])
    tables["headline"] = leaderboard(boards["mnist"], ("softmax", "ensemble", *CORE))
    for page in ("README.md", "docs/results.md"):
        fill(ROOT / page, tables)
    draw_moons(boards["two_moons"], ROOT / "docs" / "images" / "moons.png")


if __name__ == "__main__":
    output = Store(Path(sys.argv[1] if len(sys.argv) > 1 else "outputs/leaderboard"))
    run(output)
    publish(output)
