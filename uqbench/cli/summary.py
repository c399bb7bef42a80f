"""Show in the terminal how a run or a sweep ended."""

from collections.abc import Mapping

from uqbench.core.roles import Role, parse_shift_split, split_title
from uqbench.metrics.per_class import COVERAGE, PRECISION, RECALL
from uqbench.metrics.raters import AGREEMENT, CEILING
from uqbench.pipeline.sweep import Completed
from uqbench.reporting.groups import describe_weakest_slice, group_table
from uqbench.results.folder import RunFolder
from uqbench.results.record import Finished
from uqbench.system.terminal import say, say_wrapped, show_table, warn
from uqbench.system.wording import distinguishing_words, format_number

Values = Mapping[tuple[str, str, str], float]  # by split, score and metric
_QUALITY = ("rmse", "crps", "coverage", "width", "accuracy", "nll", "ece")
_KEPT = ("kept_share", "kept_error")
_EVALUATED = (
    *_QUALITY,
    "cost",
    "adaptive_coverage",
    "calibration_error",
    "brier",
    "aurc",
    "kl_from_truth",
    *_KEPT,
)
_UNDER_SHIFT = (*_QUALITY, "lac_coverage", "lac_set_size", *_KEPT)
_BY_LEVEL = ("accuracy", "rmse", "ece", "calibration_error")
_MOST_CLASSES = 20
_DETECTION = ("auroc", "aupr_in", "aupr_out", "fpr95_id_positive")


def show_single(completed: Completed) -> None:
    (outcome,) = completed.outcomes
    folder, record = outcome.folder, outcome.record
    assert folder
    assert record
    if outcome.status == "skipped":
        say(f"Skipped {record.description}: it has finished already. Add force=true to redo it.")
    _show_run(folder, record)
    for report in completed.reports:
        from uqbench.cli.report import show_report  # SciPy takes a while to import

        show_report(report)
    for message in completed.warnings:
        warn(message)


def show_sweep(completed: Completed) -> None:
    """Show the jobs that gave no result, the warnings, and then the leaderboards."""
    from uqbench.reporting.render.terminal import show_boards

    say(f"\n{completed.counts()}")
    _show_failures(completed)
    _show_left_out(completed)
    for message in completed.all_warnings():
        warn(message)
    show_boards(completed.boards)
    for report in completed.reports:
        say(f"\nReport: {report.page}")


def _show_failures(completed: Completed) -> None:
    """Show a line for each configuration and error, with the seeds that met it."""
    seeds: dict[tuple[str, str], dict[str, None]] = {}
    differences = distinguishing_words([job.command.overrides for job in completed.jobs])
    for words, job, outcome in zip(differences, completed.jobs, completed.outcomes, strict=True):
        if outcome.status == "failed":
            name = " ".join(word for word in words if not word.startswith("seed="))
            failure = name or job.experiment.title, outcome.error
            seeds.setdefault(failure, {})[str(outcome.key.seed)] = None
    for (name, error), failed_seeds in seeds.items():
        say(f"Failed: {name}, seed {','.join(failed_seeds)}: {error}", "red")


def _show_left_out(completed: Completed) -> None:
    """Name the methods that do not apply, with a line for all that share a reason."""
    reasons = {
        job.experiment.title: outcome.error
        for job, outcome in zip(completed.jobs, completed.outcomes, strict=True)
        if outcome.status == "left out"
    }
    if not reasons:
        return
    say(f"Left out, since they do not apply here: {', '.join(reasons)}")
    names_by_reason: dict[str, list[str]] = {}
    for name, reason in reasons.items():
        without_name = reason.replace(f"method={name} ", "method= ")
        names_by_reason.setdefault(without_name, []).append(name)
    for reason, names in names_by_reason.items():
        reason = reason.replace("method= ", f"method={','.join(names)} ")
        say_wrapped(f"  {reason}", "dim", indent="    ")


def _show_run(folder: RunFolder, record: Finished) -> None:
    title = record.description
    if record.split_by:
        title += f", split {record.split_by}"
    say(f"\n{title}\n", "bold")
    names = [name for name in record.metrics if name in _EVALUATED]
    figures = [format_number(record.metrics[name]) for name in names]
    show_table(["split", *names], [[record.evaluate, *figures]])

    values = {(row.split, row.score, row.metric): row.value for row in folder.metrics()}
    _show_classes(record, values)
    _show_agreement(record)
    _show_detection(record, values)
    _show_further_test_sets(record, values)
    _show_shift(values)
    groups = folder.groups()
    if table := group_table(groups):
        _show_spaced_table(table.header, table.rows)
    for sentence in describe_weakest_slice(groups, if_unconfirmed=False, may_quote=True):
        say("")
        say_wrapped(sentence)

    seconds = ", ".join(f"{step} {value:.1f} s" for step, value in record.seconds.items())
    reuse = " (reused from the cache)" if record.networks_reused else ""
    say(f"\nCost: {seconds}{reuse}")
    for message in record.warnings:
        warn(message)
    say(f"Run: {folder.path}")


def _show_classes(record: Finished, values: Values) -> None:
    if not any(COVERAGE + name in record.metrics for name in record.class_names):
        return
    rows = []
    for name in record.class_names[:_MOST_CLASSES]:
        keys = [(record.evaluate, "", prefix + name) for prefix in (COVERAGE, RECALL, PRECISION)]
        if keys[0] in values:
            rows.append(
                [name, *(format_number(values[key]) if key in values else "" for key in keys)]
            )
    _show_spaced_table(["class", "conformal coverage", "sensitivity", "precision"], rows)


def _show_agreement(record: Finished) -> None:
    if AGREEMENT in record.metrics:
        figures = [format_number(record.metrics[name]) for name in (AGREEMENT, CEILING)]
        _show_spaced_table(["raters", AGREEMENT, CEILING], [[record.evaluate, *figures]])


def _show_detection(record: Finished, values: Values) -> None:
    score = record.ood_score
    rows = [
        [split_title(split), *(f"{values[split, score, metric]:.4f}" for metric in _DETECTION)]
        for split in record.ood_splits
    ]
    if rows:
        _show_spaced_table([f"OOD by {score}", *_DETECTION], rows)


def _show_further_test_sets(record: Finished, values: Values) -> None:
    splits = Role.SHIFTED.among(record.splits)
    if not splits:
        return
    names = [name for name in _UNDER_SHIFT if all((split, "", name) in values for split in splits)]
    rows = [
        [split_title(split), *(format_number(values[split, "", name]) for name in names)]
        for split in splits
    ]
    _show_spaced_table(["further test set", *names], rows)


def _show_shift(values: Values) -> None:
    cells: dict[str, dict[str, str]] = {}  # by kind of shift, then by level
    names = [name for name in _BY_LEVEL if any(metric == name for _, _, metric in values)]
    for split, _, metric in values:
        if Role.of(split) is Role.SHIFT and metric == names[0]:
            kind, level = parse_shift_split(split)
            figures = (f"{values[split, '', name]:.3f}" for name in names)
            cells.setdefault(kind, {})[f"level {level}"] = " / ".join(figures)
    if cells:
        header = [f"shift: {' / '.join(names)}", *next(iter(cells.values()))]
        _show_spaced_table(header, [[kind, *levels.values()] for kind, levels in cells.items()])


def _show_spaced_table(header: list[str], rows: list[list[str]]) -> None:
    say("")
    show_table(header, rows)
