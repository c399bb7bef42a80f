"""The docs' experiments beside the suites: moons, images, ambiguous digits, active learning.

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
from uqbench.reporting.metrics import auroc_on
from uqbench.reporting.runs import read_runs
from uqbench.results.store import Store

CORE = ("ddu", "natpn", "gvbll", "hetnet", "laplace")
OUTPUT = Path("outputs/results")
# One thread for each job, so that the numbers do not depend on the number of cores.
SETTINGS = ("threads=1", "figures=false", "report=false", "wandb.mode=disabled")
_ACTIVE = (
    "dataset=mnist dataset.limit=4000 dataset.skip_ood=[fashion_mnist] method=ddu backbone=cnn "
    "trainer.max_steps=60 active.budget=100 active.step=5 seed=0,1,2 "
    "active.score=herding,margin,badge,neg_log_density"
)


def swept(folder: Path, *sweeps: Sequence[str]) -> list[Board]:
    """Run these sweeps into a folder, and return the leaderboards of all its runs."""
    for overrides in sweeps:
        command = [sys.executable, "-m", "uqbench", "-m", *overrides, *SETTINGS]
        subprocess.run([*command, f"output_dir='{folder}'"], check=True)
    return build_boards(read_runs(Store(folder).folders()).runs)


def ambiguity(board: Board) -> str:
    """Tabulate each score's mean and range over the seeds, on ambiguous digits."""
    columns = {
        "AUROC against all": ("ood_fashion_mnist", "auroc"),
        "against blends alone": ("ood_fashion_mnist", "auroc_vs_ambiguous"),
        "Spearman with the true entropy": ("test", "spearman_with_truth"),
    }
    rows = []
    for entry in sorted(board.entries, key=lambda entry: entry.label):
        values = defaultdict(list)
        for row in (row for run in entry.runs for row in run.content.metrics()):
            values[row.score, row.split, row.metric].append(row.value)
        for score in dict.fromkeys([entry.first.record.ood_score, "entropy"]):
            cells = [values[score, *column] for column in columns.values()]
            spans = [f"{mean(c):.3f} <sub>{min(c):.3f}&ndash;{max(c):.3f}</sub>" for c in cells]
            rows.append([entry.label, f"`{score}`", *spans])
    return table(["method", "score", *columns], rows)


def draw_moons(board: Board) -> None:
    """Draw each method's entropy beside the score that is particular to it."""
    for entry in board.entries:
        record = entry.first.record
        epistemic = "noise_variance" if record.ood_score == "entropy" else record.ood_score
        with house_style():
            figure = Figure(figsize=(8, 2.8), layout="constrained")
            for axes, score in zip(figure.subplots(1, 2), ("entropy", epistemic), strict=True):
                draw_score_map(axes, entry.first.content.examples(), score)
                axes.set_title(score)
            figure.savefig(ROOT / "docs" / "images" / f"{record.method}.png", dpi=90)


def images(boards: Sequence[Board]) -> str:
    header, rows = ["method"], defaultdict(list)
    for board in boards:
        for metric in (board.task_metrics.main, auroc_on(board.ood_splits[0])):
            header.append(f"{board.first.record.dataset}: {metric.title}")
            for entry in board.entries:
                rows[entry.heading].append(f"{entry.mean(metric):.3f}")
    return table(header, ([name, *cells] for name, cells in sorted(rows.items())))


def active_learning() -> str:
    text = rounds_table(*swept(OUTPUT / "active", _ACTIVE.split()))
    assert text
    return table(text.header, text.rows)


def main() -> None:
    (moons,) = swept(OUTPUT / "moons", ("dataset=two_moons", f"method={','.join(CORE)}"))
    draw_moons(moons)
    on_images = ("dataset=digits,mnist", f"method=softmax,{','.join(CORE)}", "seed=0,1,2")
    on_blends = ("dataset=ambiguous_mnist", "method=ddu,ddu_paper,natpn,knn", "seed=0,1,2")
    (blends,) = swept(OUTPUT / "ambiguous", on_blends)
    tables = {"active_mnist": active_learning()}
    tables["images"] = images(swept(OUTPUT / "images", on_images))
    fill(ROOT / "docs" / "results.md", tables | {"ambiguous_mnist": ambiguity(blends)})


if __name__ == "__main__":
    main()
