"""From inputs that were read to their result, and what its numbers do not show."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from uqbench.data.readers.variables import describe_far_values, histograms_in, variables
from uqbench.metrics.warnings import why_all_are_deferred
from uqbench.runtime.given import Inputs
from uqbench.serve.opened import OpenedRun
from uqbench.serve.predictions import result_of


def predicted(run: OpenedRun, read: Inputs, keep: Sequence[str] = (), marks: bool = False) -> Any:
    kept = {name: read.column(name) for name in keep}
    outputs = run.outputs(read.values, read.notes.append)
    errors = read.errors(outputs, marks)
    return result_of(
        run,
        run.answers(outputs, errors != "", read.is_stray),
        inputs=np.asarray(read.names),
        errors=errors if marks else None,
        _kept=kept,
        _index=read.index,
    )


def doubts(run: OpenedRun, read: Inputs) -> Iterator[str]:
    yield from read.notes
    task = run.model.task
    if task.modality != "image":  # whose pixels the reader has checked
        found = variables(read.values, task.modality, run.model.preprocessing.reading)
        yield from describe_far_values(histograms_in(run.profile), list(found), read.names)
    yield from about_thresholds(run)


def about_thresholds(run: OpenedRun) -> Iterator[str]:
    limits = run.rules.thresholds
    effects = {"lac": "every conformal set holds all classes", "reach": "every interval is endless"}
    effects |= {} if "unfamiliar" in limits else {"ood": "no input is flagged OOD"}
    for name, effect in effects.items():
        if limits.get(name) == math.inf:
            yield f"The run's cal split was so small that {effect}. Raise dataset.cal."
    if limits.get("defer") == -math.inf and {"val", "cal"} <= run.held_out.keys():
        why = why_all_are_deferred(run.held_out, run.declared.error_score, limits["max_error"])
        yield f"Every case is deferred. {why}"
