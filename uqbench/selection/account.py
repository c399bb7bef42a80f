"""How well the chosen model does and where it is weak, in plain sentences."""

from collections.abc import Iterator

from uqbench.metrics.classes import RECALL
from uqbench.reporting.board import Board
from uqbench.reporting.decisions import Goal, about_cost, about_keeping, about_rare_class
from uqbench.reporting.grouping import Entry
from uqbench.reporting.groups import about_weakest
from uqbench.reporting.measures import KNOWN
from uqbench.reporting.metrics import ACCURACY, NLL
from uqbench.selection.verdict import FEW_ERRORS
from uqbench.system.wording import abridged, counted


def account_of(test: Board, goal: Goal) -> dict[str, list[str]]:
    """By their headings. The board holds only the chosen run."""
    (model,) = test.entries
    return {
        "How well it does": [
            _scored(test, goal),
            *_about_few_errors(test),
            *about_keeping(model),
            about_cost(model),
        ],
        "Where it is weak": list(_weaknesses(test)) or ["No weak class or slice was found."],
    }


def _scored(test: Board, goal: Goal) -> str:
    (model,), lineup = test.entries, test.lineup
    by_goal = {"probabilities": lineup.main, "ood": test.detection, "deferral": lineup.deferral}
    figures = " and ".join(
        f"{'accuracy' if each == ACCURACY else each.title} {each.text(model.mean(each))}"
        for each in filter(None, [by_goal[goal], lineup.plain])
    )
    if "test" not in model.first.record.out_of_fold:
        return f"Scored once on the test split, it has {figures}."
    return (
        f"On {counted(len(model.first.ids[KNOWN]), 'row')}, each predicted by models and "
        f"weights that were fitted without it, it has {figures}."
    )


def _about_few_errors(test: Board) -> Iterator[str]:
    (model,) = test.entries
    plotted = model.first.plotted
    if not (model.has(ACCURACY) and plotted) or (errors := plotted.losses.sum()) >= FEW_ERRORS:
        return
    accuracy, nll = (test.cells[metric][model].bounds for metric in (ACCURACY, NLL))
    if accuracy and nll:
        yield (
            f"With {counted(int(errors), 'error')}, these rows cannot show how rare errors are. "
            f"On new rows its accuracy may be as low as {accuracy[0]}, and its NLL as high as "
            f"{nll[1]}."
        )


def _weaknesses(test: Board) -> Iterator[str]:
    (model,) = test.entries
    yield from list(about_rare_class(model)) or _about_hardest_class(model)
    yield from about_weakest(model.first.folder.groups(), if_unconfirmed=False)
    if not test.ood_splits:
        yield "Its OOD flag is untested, since the data have no OOD set."
    if count := len(model.first.record.warnings):
        yield f"Its run has {counted(count, 'warning')}."


def _about_hardest_class(model: Entry) -> Iterator[str]:
    recalls = [
        (row.value, row.metric.removeprefix(RECALL))
        for row in model.first.folder.metrics()
        if row.split == "test" and row.metric.startswith(RECALL)
    ]
    for recall, name in sorted(recalls)[:1]:
        if recall < 1:
            yield f"Its hardest class is {abridged(name)}, of which it misses {1 - recall:.1%}."
