"""Tune and run every method on each data set, and rewrite the tables and the picture in the docs.

python -m scripts.results [OUTPUT_DIR]. Finished trials and runs are skipped.
"""

import os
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
from uqbench.reporting.board import Board, Cell, build_boards
from uqbench.reporting.decisions import Decision, Goal
from uqbench.reporting.overall import Place, overall_rankings
from uqbench.reporting.runs import read_runs
from uqbench.results.store import Store

CORE = ("ddu", "natpn", "gvbll", "hetnet", "laplace")
# One thread for each job, so that the numbers do not depend on the number of cores.
SETTINGS = ("threads=1", "figures=false", "wandb.mode=disabled")
_BUDGET = ("tune.trials=4", "seed=0,1,2")
_EVERY_METHOD = "method=glob(*,exclude=[bag,blend*])"  # those three combine the others
# With 150 classes, these three would take longer than all the others together.
_FOR_MANY_CLASSES = "method=glob(*,exclude=[bag,blend*,boosting,duq,postnet])"
_FEWER_IMAGES = (_EVERY_METHOD, "dataset.limit=6000", "dataset.val=0.1")


def own_table(name: str, label: str) -> tuple[str, ...]:
    file = Path(os.environ.get("UQBENCH_DATA", "."), "tables", f"{name}.csv")
    if not file.exists():
        sys.exit(f"{file} is missing. docs/results.md says which tables this needs.")
    return "dataset=table", f"dataset.path='{file}'", f"dataset.label={label}"


def data_sets() -> dict[str, tuple[str, ...]]:
    return {
        "mnist": ("dataset=mnist", *_FEWER_IMAGES),
        "fashion_mnist": ("dataset=fashion_mnist", *_FEWER_IMAGES),
        "segment": (_EVERY_METHOD, "dataset=segment"),
        "german-credit": (_EVERY_METHOD, *own_table("german-credit", "class")),
        "clinc150": (_FOR_MANY_CLASSES, "dataset=clinc150"),
        "concrete": (_EVERY_METHOD, "dataset=concrete"),
        "wine_red": (_EVERY_METHOD, "dataset=wine_red"),
    }


def swept(folder: Path, *sweeps: Sequence[str]) -> dict[str, Board]:
    for overrides in sweeps:
        command = [sys.executable, "-m", "uqbench", "-m", *overrides, *SETTINGS]
        subprocess.run([*command, f"output_dir='{folder}'"], check=True)
    boards = build_boards(read_runs(Store(folder).folders()).runs)
    return {board.first.record.dataset: board for board in boards}


def cell_text(cell: Cell | None) -> str:
    if cell is None:
        return ""
    value = f"**{cell.text}**" if cell.leads else cell.text + cell.doubt
    sign = {"better": " ▲", "worse": " ▼"}.get(cell.verdict, "")
    return f"{value}{sign} <sub>{'&ndash;'.join(cell.bounds)}</sub>"


def places(boards: Sequence[Board], goal: Goal) -> dict[str, Place]:
    """By method, from the best on."""
    (ranking,) = (own for own in overall_rankings(boards) if own.goal == goal)
    return {place.label.split()[0]: place for place in ranking.places}


def rank_text(place: Place | None) -> str:
    return f"{place.rank:.1f} <sub>{place.low:.1f}&ndash;{place.high:.1f}</sub>" if place else ""


def figures(boards: Sequence[Board], goal: Goal) -> str:
    """A column for each data set. Methods that miss one have no rank, and come last."""
    ranked = places(boards, goal)
    columns = {
        board.first.record.dataset: {
            entry.first.record.method: cell for entry, cell in Decision(board, goal).cells.items()
        }
        for board in boards
        if goal != "ood" or board.detection
    }
    methods = dict.fromkeys([*ranked, *(method for own in columns.values() for method in own)])
    rows = (
        [name, rank_text(ranked.get(name)), *(cell_text(own.get(name)) for own in columns.values())]
        for name in methods
    )
    return table(["method", "mean rank", *columns], rows)


def ranks(boards: Sequence[Board], methods: Sequence[str] | None = None) -> str:
    goals: dict[str, Goal] = {
        "probabilities (NLL)": "probabilities",
        "OOD detection (AUROC)": "ood",
        "deferral (AURC)": "deferral",
    }
    columns = [places(boards, goal) for goal in goals.values()]
    shown = [name for name in columns[0] if methods is None or name in methods]
    return table(
        ["method", *goals], ([m, *(rank_text(own.get(m)) for own in columns)] for m in shown)
    )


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
    panels = [(name, runs[name].record.ood_score) for name in CORE]
    panels.append(("laplace", "entropy"))
    with house_style():
        figure = Figure(figsize=(12, 6.2), layout="constrained")
        for axes, (name, score) in zip(figure.subplots(2, 3).flat, panels, strict=True):
            draw_score_map(axes, runs[name].folder.examples(), score)
            axes.set_title(f"{name}: {score}")
        figure.savefig(file, dpi=90)


def main(output: Path) -> None:
    data = data_sets()
    tuned = swept(output / "tuned", *((*own, *_BUDGET) for own in data.values()))
    classes, targets = (
        [tuned[name] for name in data if tuned[name].lineup.main.has_unit == has_unit]
        for has_unit in (False, True)
    )
    untuned = swept(
        output / "untuned",
        ("dataset=two_moons", f"method={','.join(CORE)}"),
        ("dataset=ambiguous_mnist", "method=softmax,ddu,ddu_paper,natpn,knn", "seed=0,1,2"),
        ("dataset=ambiguous_mnist", "method=ddu", "method.normalise=auto", "seed=0,1,2"),
    )
    tables = {
        "headline": ranks(classes, ("softmax", "ensemble", "mahalanobis", *CORE)),
        "overall": ranks(classes),
        "nll": figures(classes, "probabilities"),
        "auroc": figures(classes, "ood"),
        "crps": figures(targets, "probabilities"),
        "ambiguous_mnist": ambiguity(untuned["ambiguous_mnist"]),
    }
    for page in ("README.md", "docs/results.md"):
        fill(ROOT / page, tables)
    draw_moons(untuned["two_moons"], ROOT / "docs" / "images" / "moons.png")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "outputs/results"))
