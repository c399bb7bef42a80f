"""`uqbench.run` and `uqbench.choose`: the commands, from Python."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from uqbench.api.arguments import as_user_errors, checked, folder_of
from uqbench.api.choosing import choose_and_store
from uqbench.api.display import ProgressDisplay
from uqbench.api.given_classes import require_all_planned, write_config_files
from uqbench.api.given_data import data_overrides
from uqbench.api.jobs import run_plan
from uqbench.api.results import Choice, Results
from uqbench.config.plan import Objects, Plan, make_plan
from uqbench.config.portfolios import with_portfolios
from uqbench.core.method import Method
from uqbench.core.posthoc import Calibrator, Score
from uqbench.reporting.decisions import Goal
from uqbench.selection.options import ChooseOptions
from uqbench.system.errors import UserError
from uqbench.system.terminal import say, warn


def run(
    *overrides: str,
    data: Any = None,
    label: Any = None,
    target: Any = None,
    methods: Sequence[Method | type[Method]] = (),
    scores: Sequence[Score | type[Score]] = (),
    calibrators: Sequence[Calibrator | type[Calibrator]] = (),
    config_dir: str | PathLike[str] | None = None,
) -> Results:
    """Train and score what the overrides ask for, as the command does. Several values sweep.

    `data` is a DataFrame whose column `label` holds the class, or inputs with their labels in
    `label`. For numbers to predict, give `target` in its place. `methods` are classes or instances
    of your own, which run beside those that `method=` names. So do `scores` and `calibrators`.
    `config_dir` is the command's `--config-dir`.

    Raises `UserError` for a mistake, and if no job succeeds.
    """
    with as_user_errors():
        in_memory, about_data = data_overrides(data, label, target, checked(overrides))
        plan = _planned(
            [*about_data, *overrides], in_memory, (methods, scores, calibrators), config_dir
        )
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
        raise UserError(
            f"No job succeeded. {completed.outcomes[0].key}: {completed.outcomes[0].error}"
        )
    return results


def choose(
    *overrides: str,
    goal: Goal = "probabilities",
    time: float | None = None,
    single: bool = False,
    data: Any = None,
    label: Any = None,
    target: Any = None,
    methods: Sequence[Method | type[Method]] = (),
    scores: Sequence[Score | type[Score]] = (),
    calibrators: Sequence[Calibrator | type[Calibrator]] = (),
    config_dir: str | PathLike[str] | None = None,
) -> Choice:
    """Build the best model for the data, as a blend of several methods, in about `time` seconds.

    With `single`, tune and compare methods, and pick one. `goal` is probabilities, ood or deferral.
    The other arguments are those of `run`. Raises `UserError` for a mistake, and if no candidate
    succeeds.
    """
    options = ChooseOptions(goal, single, time)
    with as_user_errors():
        in_memory, about_data = data_overrides(data, label, target, checked(overrides))
        words = with_portfolios([*about_data, *overrides], bool(methods))
        plan = _planned(words, in_memory, (methods, scores, calibrators), config_dir)
        with ProgressDisplay(shows_progress=True) as display:
            chosen = choose_and_store(plan, options, display)
    for message in (*chosen.failures, *chosen.final.all_warnings()):
        warn(message)
    say(f"Report: {chosen.report.page}")
    return Choice(chosen)


def _planned(
    overrides: Sequence[str],
    in_memory: Any,
    given: tuple[Any, Any, Any],
    config_dir: str | PathLike[str] | None,
) -> Plan:
    with tempfile.TemporaryDirectory() as scratch:
        classes = dict[str, type]()
        for own, kind in zip(given, (Method, Score, Calibrator), strict=True):
            overrides = write_config_files(own, kind, Path(scratch), overrides, classes)
        plan = make_plan(
            overrides,
            sweeps=True,
            config_dir=folder_of(config_dir),
            objects=Objects(in_memory, classes, Path(scratch)),
        )
        require_all_planned(plan, Path(scratch))
    return plan
