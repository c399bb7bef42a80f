"""The commands that work on stored results, from Python. Nothing here imports torch."""

import shlex
from collections.abc import Mapping, Sequence
from os import PathLike, fspath
from pathlib import Path
from typing import Any, Literal

import pandas as pd

from uqbench.api.arguments import as_user_errors, checked, folder_of
from uqbench.api.exchange import choose_data, choose_scored, store_predictions
from uqbench.api.given_data import data_overrides
from uqbench.config import SUITE_RESULTS
from uqbench.config.build import build
from uqbench.config.overrides import model_overrides
from uqbench.reporting.gate.verdict import Verdict, compare_paths
from uqbench.reporting.metrics import Margins
from uqbench.reporting.render import folder as rendering
from uqbench.reporting.render.latex import Layout
from uqbench.reporting.render.tables import as_html_tables, as_markdown, as_values
from uqbench.reporting.results import read_results
from uqbench.results.exchange.splits import write_splits
from uqbench.results.store import Store
from uqbench.system.terminal import warn

Place = str | PathLike[str]


def export(
    folder: Place,
    *overrides: str,
    data: Any = None,
    label: Any = None,
    target: Any = None,
    config_dir: Place | None = None,
) -> dict[str, Path]:
    """Write each split as FOLDER/SPLIT.npz, for another library. Returns the files by split."""
    with as_user_errors():
        in_memory, about = data_overrides(data, label, target, checked(overrides))
        chosen = choose_data([*about, *overrides], folder_of(config_dir), in_memory=in_memory)
        return write_splits(Path(folder).expanduser(), chosen.data, chosen.dataset.name)


def score(
    folder: Place,
    *overrides: str,
    name: str,
    seed: int | None = None,
    ood_score: str | None = None,
    data: Any = None,
    label: Any = None,
    target: Any = None,
    config_dir: Place | None = None,
) -> dict[str, float]:
    """Store the predictions in `folder` as a run, on the data of `export`. Gives its metrics."""
    with as_user_errors():
        in_memory, about = data_overrides(data, label, target, checked(overrides))
        chosen = choose_scored([*about, *overrides], folder_of(config_dir), seed, in_memory)
        flags = ["--name", name, "--seed", str(chosen.config["seed"])]
        flags += ["--ood-score", ood_score] if ood_score else []
        shown = [word for word in chosen.overrides if not word.startswith("output_dir=")]
        command = shlex.join(["uqbench", "score", fspath(folder), *flags, *shown])
        _, record = store_predictions(Path(folder).expanduser(), chosen, name, ood_score, command)
    for message in record.warnings:
        warn(message)
    return record.metrics


class Report:
    """What `uqbench.report` returns."""

    page: Path  # index.html, beside the tables and figures
    problems: list[str]  # the runs that failed or are damaged

    def __init__(self, written: rendering.Report) -> None:
        self.page, self.problems = written.page, written.reading.problems
        self._boards, self._rankings = written.boards, written.rankings

    def leaderboard(self) -> pd.DataFrame:
        """With the columns of leaderboard.csv."""
        header, rows = as_values(self._boards)
        return pd.DataFrame(rows, columns=header)

    def __repr__(self) -> str:
        return as_markdown(self._boards, self._rankings).rstrip()

    def _repr_html_(self) -> str:
        return as_html_tables(self._boards)


def report(
    output_dir: Place = "outputs",
    *,
    baseline: str | None = None,
    margins: Mapping[str, float] | None = None,
    columns: Sequence[str] = (),
    spread: Literal["interval", "sd"] = "interval",
    published: bool = False,
) -> Report:
    """Rank the runs in an output folder, and write its report/ folder."""
    store, given = Store(Path(output_dir).expanduser()), margins or {}
    with as_user_errors():
        earlier = read_results(SUITE_RESULTS) if published else []
        options = build(Margins, given, "margins"), Layout(tuple(columns), spread), list(given)
        return Report(rendering.write_report(store, baseline, *options, earlier))


class Comparison:
    """What `uqbench.compare` returns. It is true if the candidate passes."""

    failures: list[str]
    notes: list[str]

    def __init__(self, verdict: Verdict) -> None:
        self._checks, self.notes, self.failures = verdict

    def __bool__(self) -> bool:
        return not self.failures

    def to_frame(self) -> pd.DataFrame:
        """A row for each check."""
        header = ["method", "metric", "baseline", "candidate", "allowed", "is_regression"]
        rows = [
            (c.label, c.metric.name, c.before, c.after, c.allowed, c.is_regression)
            for c in self._checks
        ]
        return pd.DataFrame(rows, columns=header)

    def __repr__(self) -> str:
        return "\n".join(self.failures) or f"No regression in {len(self._checks)} checks."


def compare(
    baseline: Place, candidate: Place, *, tolerance: float | Mapping[str, float] | None = None
) -> Comparison:
    """Whether the candidate's runs are worse, by more than seed noise and a tolerance."""
    given = {"": tolerance} if isinstance(tolerance, int | float) else tolerance or {}
    with as_user_errors():
        return Comparison(compare_paths(baseline, candidate, given, model_overrides))
