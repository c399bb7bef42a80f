"""How a run or a sweep ended, in the terminal."""

from collections.abc import Mapping

from uqbench.core.roles import Role, shift_of, title_of
from uqbench.metrics.classes import COVERAGE, PRECISION, RECALL
from uqbench.pipeline.sweep import Completed
from uqbench.reporting.groups import about_weakest, group_table
from uqbench.results.folder import RunFolder
from uqbench.results.record import Finished
from uqbench.system.terminal import say, say_wrapped, show_table, warn
from uqbench.system.wording import figure, own_words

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
    """The jobs that gave no result, the warnings, and then the leaderboards."""
    from uqbench.reporting.render.terminal import show_boards

    seeds: dict[tuple[str, str], dict[str, None]] = {}
    differences = own_words([job.command.overrides for job in completed.jobs])
    for words, job, outcome in zip(differences, completed.jobs, completed.outcomes, strict=True):
        if outcome.status == "failed":
            name = (
                " ".join(word for word in words if not word.startswith("seed="))
                or job.experiment.title
            )
            seeds.setdefault((name, outcome.error), {})[str(outcome.key.seed)] = None
    say(f"\n{completed.counts()}")
    for (name, error), each in seeds.items():
        say(f"Failed: {name}, seed {','.join(each)}: {error}", "red")
    pairs = zip(completed.jobs, completed.outcomes, strict=True)
    if absent := {
        job.experiment.title: end.error for job, end in pairs if end.status == "left out"
    }:
        say(f"Left out, since they do not apply here: {', '.join(absent)}")
        alike: dict[str, list[str]] = {}
        for name, reason in absent.items():
            alike.setdefault(reason.replace(f"method={name} ", "method= "), []).append(name)
        for reason, names in alike.items():
            reason = reason.replace("method= ", f"method={','.join(names)} ")
            say_wrapped(f"  {reason}", "dim", indent="    ")
    for message in completed.all_warnings():
        warn(message)
    show_boards(completed.boards)
    for report in completed.reports:
        say(f"\nReport: {report.page}")


def _show_run(folder: RunFolder, record: Finished) -> None:
    values = {row[:3]: row.value for row in folder.metrics()}
    metrics, score = record.metrics, record.ood_score
    say(f"\n{record.description}{record.split_by and ', split '}{record.split_by}\n", "bold")

    shown = [name for name in metrics if name in _EVALUATED]
    show_table(["split", *shown], [[record.evaluate, *(figure(metrics[n]) for n in shown)]])
    if any(name.startswith(COVERAGE) for name in metrics):
        keys = {
            n: [(record.evaluate, "", kind + n) for kind in (COVERAGE, RECALL, PRECISION)]
            for n in record.class_names[:_MOST_CLASSES]
        }
        rows = [
            [name, *(figure(values[k]) if k in values else "" for k in row)]
            for name, row in keys.items()
            if row[0] in values
        ]
        _show(["class", "conformal coverage", "sensitivity", "precision"], rows)
    if ood := record.ood_splits:
        rows = [[title_of(s), *(f"{values[s, score, m]:.4f}" for m in _DETECTION)] for s in ood]
        _show([f"OOD by {score}", *_DETECTION], rows)
    if shifted := Role.SHIFTED.among(record.splits):
        names = [n for n in _UNDER_SHIFT if all((split, "", n) in values for split in shifted)]
        rows = [[title_of(s), *(figure(values[s, "", n]) for n in names)] for s in shifted]
        _show(["further test set", *names], rows)
    _show_shift(values)
    if table := group_table(groups := folder.groups()):
        _show(table.header, table.rows)
    for sentence in about_weakest(groups, if_unconfirmed=False, may_quote=True):
        say("")
        say_wrapped(sentence)

    seconds = ", ".join(f"{step} {value:.1f} s" for step, value in record.seconds.items())
    reuse = " (reused from the cache)" if record.networks_reused else ""
    say(f"\nCost: {seconds}{reuse}")
    for message in record.warnings:
        warn(message)
    say(f"Run: {folder.path}")


def _show_shift(values: Mapping[tuple[str, str, str], float]) -> None:
    cells: dict[str, dict[str, str]] = {}  # by kind of shift, then by level
    names = [name for name in _BY_LEVEL if any(metric == name for _, _, metric in values)]
    for split, _, metric in values:
        if Role.of(split) is Role.SHIFT and metric == names[0]:
            kind, level = shift_of(split)
            pair = (f"{values[split, '', name]:.3f}" for name in names)
            cells.setdefault(kind, {})[f"level {level}"] = " / ".join(pair)
    if cells:
        header = [f"shift: {' / '.join(names)}", *next(iter(cells.values()))]
        _show(header, [[kind, *levels.values()] for kind, levels in cells.items()])


def _show(header: list[str], rows: list[list[str]]) -> None:
    say("")
    show_table(header, rows)
