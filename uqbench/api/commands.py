"""The commands that work on stored results, from Python. Nothing here imports torch."""

import shlex
from collections.abc import Mapping, Sequence
from os import fspath
from pathlib import Path
from typing import Literal

import pandas as pd

from uqbench.api.arguments import PathName, as_user_errors, folder_of, validate_overrides
from uqbench.api.exchange import read_data, read_data_to_score, store_predictions
from uqbench.api.given_data import data_overrides
from uqbench.config import SUITE_RESULTS
from uqbench.config.build import build
from uqbench.reporting.gate.verdict import Verdict, compare_paths
from uqbench.reporting.metrics import Margins
from uqbench.reporting.render import folder as rendering
from uqbench.reporting.render.latex import Layout
from uqbench.reporting.render.tables import as_html_tables, as_markdown, as_values
from uqbench.reporting.split_metrics import read_split_metrics
from uqbench.results.exchange.splits import write_splits
from uqbench.results.store import Store
from uqbench.system.terminal import warn


def export(
    folder: PathName,
    *overrides: str,
    data: object = None,
    label: object = None,
    target: object = None,
    config_dir: PathName | None = None,
) -> dict[str, Path]:
    """Write each split as FOLDER/SPLIT.npz for another library, and return the files by split.

    Args:
        folder: Where the files go.
        overrides: Those that name the data, such as "dataset=mnist".
        data: A DataFrame or arrays, with `label` or `target`, as for `run`.
        config_dir: A folder of your own YAML files and code.

    Example:
        files = uqbench.export("splits", data=loans, label="repaid")
        train = np.load(files["train"])
    """
    with as_user_errors():
        in_memory, about_data = data_overrides(data, label, target, validate_overrides(overrides))
        requested = read_data([*about_data, *overrides], folder_of(config_dir), in_memory)
        return write_splits(Path(folder).expanduser(), requested.data, requested.dataset.name)


def score(
    folder: PathName,
    *overrides: str,
    name: str,
    seed: int | None = None,
    ood_score: str | None = None,
    data: object = None,
    label: object = None,
    target: object = None,
    config_dir: PathName | None = None,
) -> dict[str, float]:
    """Store another library's predictions as a run, and return its headline metrics.

    Args:
        folder: Holds a file of predictions for each split, such as test.npz or test.csv.
        overrides: Those that `export` had, and any of `metrics` and `output_dir`.
        name: The method's name on the leaderboard.
        seed: The seed that it was trained with, by default 0.
        ood_score: Which of the files' scores detects OOD inputs, by default the entropy.
        data: A DataFrame or arrays, with `label` or `target`, as `export` had them.
        config_dir: A folder of your own YAML files and code.

    Example:
        uqbench.score("predictions", name="xgboost", data=loans, label="repaid")["nll"]
    """
    with as_user_errors():
        in_memory, about_data = data_overrides(data, label, target, validate_overrides(overrides))
        requested = read_data_to_score(
            [*about_data, *overrides], folder_of(config_dir), seed, in_memory
        )
        flags = ["--name", name, "--seed", str(requested.config["seed"])]
        if ood_score:
            flags += ["--ood-score", ood_score]
        command = shlex.join(["uqbench", "score", fspath(folder), *flags, *requested.overrides])
        _, record = store_predictions(
            Path(folder).expanduser(), requested, name, ood_score, command
        )
    for message in record.warnings:
        warn(message)
    return record.metrics


class Report:
    """What `uqbench.report` returns."""

    page: Path  # index.html, beside the tables and figures
    problems: list[str]  # the runs that failed or are damaged

    def __init__(self, written: rendering.Report) -> None:
        self.page, self.problems = written.page, written.survey.problems
        self._boards, self._rankings = written.boards, written.rankings

    def leaderboard(self) -> pd.DataFrame:
        """Return a row for each configuration, as leaderboard.csv has them."""
        header, rows = as_values(self._boards)
        return pd.DataFrame(rows, columns=header)

    def __repr__(self) -> str:
        return as_markdown(self._boards, self._rankings).rstrip()

    def _repr_html_(self) -> str:
        return as_html_tables(self._boards)


def report(
    output_dir: PathName = "outputs",
    *,
    baseline: str | None = None,
    margins: Mapping[str, float] | None = None,
    columns: Sequence[str] = (),
    spread: Literal["interval", "sd"] = "interval",
    published: bool = False,
) -> Report:
    """Rank the runs in an output folder, and write its report/ folder.

    Args:
        output_dir: The folder that holds runs/.
        baseline: The row that the others are tested against, by default the plain network's.
        margins: By metric, the gap below which a row counts as tied with the best.
        columns: The metrics of the table for a paper.
        spread: Whether that table shows intervals or standard deviations.
        published: Whether uqbench's own results on the suites join the rankings.

    Example:
        uqbench.report("outputs", baseline="ddu").leaderboard()
    """
    store, margins = Store(Path(output_dir).expanduser()), margins or {}
    with as_user_errors():
        earlier = read_split_metrics(SUITE_RESULTS) if published else []
        all_margins, layout = build(Margins, margins, "margins"), Layout(tuple(columns), spread)
        written = rendering.write_report(store, baseline, all_margins, layout, [*margins], earlier)
    return Report(written)


class Comparison:
    """What `uqbench.compare` returns. It is true if the candidate passes."""

    failures: list[str]
    notes: list[str]

    def __init__(self, verdict: Verdict) -> None:
        self._checks, self.notes, self.failures = verdict

    def __bool__(self) -> bool:
        return not self.failures

    def to_frame(self) -> pd.DataFrame:
        """Return a row for each method and metric that was checked."""
        header = ["method", "metric", "baseline", "candidate", "allowed", "is_regression"]
        rows = [
            (row.label, row.metric.name, row.before, row.after, row.allowed, row.is_regression)
            for row in self._checks
        ]
        return pd.DataFrame(rows, columns=header)

    def __repr__(self) -> str:
        return "\n".join(self.failures) or f"No regression in {len(self._checks)} checks."


def compare(
    baseline: PathName, candidate: PathName, *, tolerance: float | Mapping[str, float] | None = None
) -> Comparison:
    """Check that the candidate's runs are no worse than the baseline's, beyond seed noise.

    Args:
        baseline: An output folder, or its results.csv.
        candidate: The same for the runs to judge.
        tolerance: By how much more a metric may worsen: one number, or one for each metric.

    Example:
        verdict = uqbench.compare("baseline.csv", "outputs", tolerance={"nll": 0.01})
        assert verdict, verdict.failures
    """
    tolerances = {"": tolerance} if isinstance(tolerance, int | float) else tolerance or {}
    with as_user_errors():
        return Comparison(compare_paths(baseline, candidate, tolerances))
