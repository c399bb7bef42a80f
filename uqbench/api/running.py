"""`uqbench.run` and `uqbench.choose`: the commands, from Python."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from uqbench.api.arguments import PathName, as_user_errors, folder_of, validate_overrides
from uqbench.api.choosing import choose_and_store
from uqbench.api.display import ProgressDisplay
from uqbench.api.given_classes import Kind, require_all_planned, write_config_files
from uqbench.api.given_data import data_overrides
from uqbench.api.jobs import run_plan
from uqbench.api.results import Choice, Results
from uqbench.config.plan import Objects, Plan, make_plan
from uqbench.config.portfolios import with_portfolios
from uqbench.core.method import Method
from uqbench.core.posthoc import Calibrator, Score
from uqbench.metrics.custom import Metric
from uqbench.reporting.decisions import Goal
from uqbench.selection.options import ChooseOptions
from uqbench.system.errors import UserError
from uqbench.system.terminal import say, warn

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator


def run(
    *overrides: str,
    data: object = None,
    label: object = None,
    target: object = None,
    methods: Sequence["Method | type[Method] | BaseEstimator"] = (),
    scores: Sequence[Score | type[Score]] = (),
    calibrators: Sequence[Calibrator | type[Calibrator]] = (),
    metrics: Sequence[Metric | type[Metric]] = (),
    config_dir: PathName | None = None,
) -> Results:
    """Train, score and store what the overrides ask for, as the command does.

    It leaves torch's settings, the random streams, the import path, Hydra and W&B's variables as it
    found them.

    Args:
        overrides: The command's, one text each. Several values, as in "seed=0,1", make a sweep.
        data: In place of `dataset=`: a DataFrame, whose index is ignored, or an array, a pair
            (x, y) or a dict of arrays. Its runs are filed under `dataset.name`, by default "data".
        label: The DataFrame's column that holds the class, or the class of each row.
        target: The same for a number to predict, in place of `label`.
        methods: Classes or instances of your own, or unfitted scikit-learn estimators. They run
            beside those that `method=` names, or else alone. A class takes its options from its
            defaults and from "method.OPTION=VALUE". By default it is named in lower case, and its
            OOD score is the entropy.
        scores: The same for OOD scores, which join every method.
        calibrators: The same for calibrators.
        metrics: The same for metrics, which every run gets beside the built-in ones.
        config_dir: A folder of your own YAML files and code, as `--config-dir` names it.

    Raises:
        UserError: For a mistake, and if no job succeeds.

    Example:
        results = uqbench.run("method=softmax,ddu", "seed=0,1,2", data=wines, label="grape")
        results.leaderboard()
    """
    with as_user_errors():
        in_memory, about_data = data_overrides(data, label, target, validate_overrides(overrides))
        choices: dict[Kind, object] = {
            Method: methods,
            Score: scores,
            Calibrator: calibrators,
            Metric: metrics,
        }
        plan = _plan([*about_data, *overrides], in_memory, choices, config_dir)
        if len(plan.requests) == 1:  # as in the command, a lone job that is refused leaves no run
            plan = Plan([replace(plan.requests[0], in_sweep=False)], launcher=None)
        with ProgressDisplay(shows_progress=True) as display:
            completed = run_plan(plan, display, ranks=True)

    say(completed.counts())
    for message in completed.all_warnings():
        warn(message)
    for report in completed.reports:
        say(f"Report: {report.page}")
    results = Results(completed)
    if not results.runs:
        first = completed.outcomes[0]
        raise UserError(f"No job succeeded. {first.key}: {first.error}")
    return results


def choose(
    *overrides: str,
    goal: Goal = "probabilities",
    time: float | None = None,
    single: bool = False,
    data: object = None,
    label: object = None,
    target: object = None,
    methods: Sequence["Method | type[Method] | BaseEstimator"] = (),
    scores: Sequence[Score | type[Score]] = (),
    calibrators: Sequence[Calibrator | type[Calibrator]] = (),
    metrics: Sequence[Metric | type[Metric]] = (),
    config_dir: PathName | None = None,
) -> Choice:
    """Build and store the best model for the data, which is usually a blend of several methods.

    The arguments that are not listed here are those of `run`. With `methods`, the members are
    yours and any that `method=` names.

    Args:
        goal: What the members are ranked by: "probabilities", "ood" or "deferral".
        time: A limit in seconds. Members that are not fitted by then are left out.
        single: Whether to keep the best member alone, and try no blend.

    Raises:
        UserError: For a mistake, and if no member can be fitted.

    Example:
        choice = uqbench.choose(data=loans, label="repaid")
        choice.load().predict(new_loans).to_frame()
    """
    options = ChooseOptions(goal, single, time)
    with as_user_errors():
        in_memory, about_data = data_overrides(data, label, target, validate_overrides(overrides))
        words = with_portfolios([*about_data, *overrides], has_own_methods=bool(methods))
        choices: dict[Kind, object] = {
            Method: methods,
            Score: scores,
            Calibrator: calibrators,
            Metric: metrics,
        }
        plan = _plan(words, in_memory, choices, config_dir)
        with ProgressDisplay(shows_progress=True) as display:
            chosen = choose_and_store(plan, options, display)
    for message in (*chosen.failures, *chosen.final.all_warnings()):
        warn(message)
    say(f"Report: {chosen.report.page}")
    return Choice(chosen)


def _plan(
    overrides: Sequence[str],
    in_memory: object,
    choices: dict[Kind, object],
    config_dir: PathName | None,
) -> Plan:
    """Plan a sweep, with a YAML file for each of the caller's classes, which Hydra needs."""
    classes: dict[str, type] = {}
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for kind, of_kind in choices.items():
            overrides = write_config_files(of_kind, kind, folder, overrides, classes)
        # Without a further folder, the built-in files are composed once for each process.
        objects = Objects(in_memory, classes, folder if classes else None)
        plan = make_plan(overrides, sweeps=True, config_dir=folder_of(config_dir), objects=objects)
        require_all_planned(plan, folder)
    return plan
