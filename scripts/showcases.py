"""The experiments of docs/results.md beside the suites: moons, ambiguous digits, active learning.

python -m scripts.showcases. Finished runs are skipped.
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
from uqbench.reporting.active import rounds_table
from uqbench.reporting.board import Board, build_boards
from uqbench.reporting.runs import read_runs
from uqbench.results.store import Store

CORE = ("ddu", "natpn", "gvbll", "hetnet", "laplace")
OUTPUT = Path("outputs/results")
# One thread for each job, so that the numbers do not depend on the number of cores.
SETTINGS = ("threads=1", "figures=false", "report=false", "wandb.mode=disabled")
_ACTIVE = ("active.budget=300", "active.step=20", "trainer.max_steps=150", "seed=0,1,2,3,4")
_PICKING = (
    ("method=ddu", "active.score=neg_log_density,entropy"),
    ("method=ensemble", "method.members=3", "active.score=mutual_information"),
)


def swept(folder: Path, *sweeps: Sequence[str]) -> list[Board]:
    for overrides in sweeps:
        command = [sys.executable, "-m", "uqbench", "-m", *overrides, *SETTINGS]
        subprocess.run([*command, f"output_dir='{folder}'"], check=True)
    return build_boards(read_runs(Store(folder).folders()).runs)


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


def active_learning(dataset: str) -> str:
    sweeps = ((f"dataset={dataset}", *_ACTIVE, *own) for own in _PICKING)
    text = rounds_table(*swept(OUTPUT / f"active-{dataset}", *sweeps))
    assert text
    return table(text.header, text.rows)


def main() -> None:
    (moons,) = swept(OUTPUT / "moons", ("dataset=two_moons", f"method={','.join(CORE)}"))
    draw_moons(moons, ROOT / "docs" / "images" / "moons.png")
    (blends,) = swept(
        OUTPUT / "ambiguous",
        ("dataset=ambiguous_mnist", "method=softmax,ddu,ddu_paper,natpn,knn", "seed=0,1,2"),
        ("dataset=ambiguous_mnist", "method=ddu", "method.normalise=auto", "seed=0,1,2"),
    )
    tables = {f"active_{name}": active_learning(name) for name in ("mnist", "ambiguous_mnist")}
    fill(ROOT / "docs" / "results.md", tables | {"ambiguous_mnist": ambiguity(blends)})


if __name__ == "__main__":
    main()
