"""The chosen model's second figure, where later rows may be of known units or of new ones."""

from dataclasses import replace

from uqbench.pipeline.evaluate import headline_metrics
from uqbench.pipeline.job import Job
from uqbench.system.errors import UserError
from uqbench.system.wording import figure

_SHOWN = {"nll": "NLL", "accuracy": "accuracy", "rmse": "RMSE"}


def about_other_rows(job: Job, subject: str) -> list[str]:
    """Fit the job again under the other split, and say what it scores. `subject` names it."""
    data = job.data()
    if not (column := data.unsettled_group):
        return []
    known, new = f"further rows of a known {column}", f"rows with a new {column}"
    if data.group_column == column:
        stated, other, option = new, known, "null"
    else:
        stated, other, option = known, new, column
    try:
        metrics = headline_metrics(
            replace(job, dataset=job.dataset.with_other_split()), job.cache, job.hardware
        )
    except UserError:  # these data cannot be split that way
        return [f"That holds for {stated}, and not for {other}."]
    names = ["rmse"] if "rmse" in metrics else ["nll", "accuracy"]
    figures = " and ".join(f"{_SHOWN[name]} {figure(metrics[name])}" for name in names)
    return [
        f"That holds for {stated}. On {other}, {subject} has {figures}. If your later rows will be "
        f"such, choose again with dataset.group={option}."
    ]
