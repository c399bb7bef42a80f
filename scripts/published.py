"""Run the presets that carry published figures, and rewrite their tables in docs/results.md.

python -m scripts.published [PRESET ...] [--out OUTPUT_DIR]. Finished runs are skipped.
"""

import subprocess
import sys
from argparse import ArgumentParser
from collections.abc import Iterator
from pathlib import Path

from scripts.pages import ROOT, fill, table
from uqbench.reporting.board import Board, build_boards
from uqbench.reporting.published import mean_and_error, preset_metrics
from uqbench.reporting.runs import read_runs
from uqbench.results.store import Store

COLUMNS = {
    "paper_postnet_segment": {"accuracy": "accuracy", "aupr_in_holdout": "AUPR"},
    "paper_ensembles_uci": {"nll": "NLL", "rmse": "RMSE"},
    "clinc150": {"accuracy": "accuracy", "auroc_out_of_scope": "AUROC"},
    "mnist_best": {"accuracy": "accuracy", "auroc_fashion_mnist": "AUROC"},
}


def rows(board: Board, metrics: list[str]) -> Iterator[list[str]]:
    for entry in board.entries:
        record = entry.first.record
        runs = [preset_metrics(run) for run in entry.runs]
        cells = [record.dataset, record.method]
        for metric in metrics:
            mean, error = mean_and_error([run[metric] for run in runs])
            cells.append(f"{mean:.4f}" if error is None else f"{mean:.4f} ± {error:.4f}")
            cells.append(str(record.published.get(metric, "")))
        yield cells


def compared(preset: str, store: Store) -> str:
    """Run a preset, and tabulate its figures beside the published ones."""
    settings = (f"experiment={preset}", "wandb.mode=disabled", f"output_dir='{store.root}'")
    subprocess.run([sys.executable, "-m", "uqbench", *settings], check=True)
    boards = build_boards(read_runs(store.folders()).runs)
    columns = COLUMNS[preset]
    header = ["data", "method"]
    for title in columns.values():
        header += [title, "published"]
    return table(header, (row for board in boards for row in rows(board, list(columns))))


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("presets", nargs="*", metavar="PRESET", help=", ".join(COLUMNS))
    parser.add_argument("--out", type=Path, default=Path("outputs/published"))
    args = parser.parse_args()
    for name in args.presets or COLUMNS:
        fill(ROOT / "docs" / "results.md", {name: compared(name, Store(args.out / name))})
