"""Evaluates jobs only to compare them. Their results stay in the cache, and no run is stored."""

import io
import json
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from uqbench.core.roles import Role
from uqbench.engine.cache import Entry
from uqbench.engine.fit import InapplicableError
from uqbench.metrics.outputs import Outputs, outputs_from_arrays, stored_arrays
from uqbench.metrics.settings import MetricRow
from uqbench.metrics.subgroups import GroupReport
from uqbench.pipeline.datasets import DATA_ERRORS
from uqbench.pipeline.evaluate import evaluate
from uqbench.pipeline.execute import record_failure
from uqbench.pipeline.executor import Executor
from uqbench.pipeline.job import Job
from uqbench.pipeline.outcome import Listener, OnNote, Outcome
from uqbench.results.folder import save_arrays
from uqbench.results.notices import stored_notices
from uqbench.results.record import Finished
from uqbench.results.result import Result
from uqbench.system.errors import UserError, cause
from uqbench.system.fingerprint import digest
from uqbench.system.memory import explain_out_of_memory

_KIND = "results"


def evaluate_all(
    jobs: Sequence[Job], executor: Executor, listener: Listener, until: float | None = None
) -> list[Result | Outcome]:
    """Return each job's result, without its model, or else the outcome that says why it has none.

    At `until` on the monotonic clock, the remaining jobs are given up, once another has a result.
    """
    endings: dict[int, Result | Outcome] = {}
    for index, job in enumerate(jobs):
        if result := _cached(job):
            endings[index] = result
            listener.job_ended(Outcome(job.key, "skipped", record=result.record))

    def deadline() -> float | None:
        has_result = any(isinstance(ending, Result) for ending in endings.values())
        return until if has_result else None

    pending = {index: job for index, job in enumerate(jobs) if index not in endings}
    if until is None:
        executor.train_ahead([job] for job in executor.divisible_stragglers([*pending.values()]))
    tasks = {index: (_evaluate, job) for index, job in pending.items()}
    for index, ending in executor.results(tasks, None if until is None else deadline):
        key = jobs[index].key
        if isinstance(ending, Exception):
            error = "Its worker was killed or never started. It may have run out of memory."
            ending = Outcome(key, "failed", error=error)
        endings[index] = ending
        if isinstance(ending, Result):
            ending = Outcome(key, "finished", record=ending.record)
        listener.job_ended(ending)
    return [endings.get(index, Outcome(job.key, "out of time")) for index, job in enumerate(jobs)]


def _evaluate(job: Job, _: OnNote) -> Result | Outcome:
    try:
        result = evaluate(job.experiment, job.cache, job.hardware, with_model=False)
        with job.cache.lock(_KIND, _cache_key(job)):
            job.cache.write(_KIND, _cache_key(job), _as_entry(result))
    except Exception as error:  # one failure must not cost the other results
        return _without_result(job, explain_out_of_memory(error))
    return result


def _without_result(job: Job, error: BaseException) -> Outcome:
    """Say why the job has no result. A crash is stored as a failed run, for its traceback."""
    if job.command.is_optional and isinstance(error, InapplicableError):
        return Outcome(job.key, "left out", error=cause(error))
    if isinstance(error, UserError) or not job.may_write:
        return Outcome(job.key, "failed", error=cause(error))
    with job.store.lock(job.key):
        return record_failure(job, error)


def _cached(job: Job) -> Result | None:
    try:
        entry = job.cache.read(_KIND, _cache_key(job))
    except DATA_ERRORS:
        return None  # its evaluation reports the error
    if entry is None:
        return None
    record = Finished.model_validate(json.loads(entry["record"]))
    return Result(
        record=record,
        config=job.experiment.as_config(),
        predictions={split: _unpack(split, data) for split, data in entry["predictions"].items()},
        metric_rows=[MetricRow(*row) for row in json.loads(entry["metric_rows"])],
        warnings=stored_notices(record),
        groups=GroupReport.from_dict(json.loads(entry["groups"])),
    )


def _cache_key(job: Job) -> str:
    return digest(job.key, job.experiment.fingerprints().model_dump())


def _as_entry(result: Result) -> Entry:
    return {
        "record": json.dumps(result.record.model_dump()),
        "predictions": {split: _pack(outputs) for split, outputs in result.predictions.items()},
        "metric_rows": json.dumps(result.metric_rows),
        "groups": json.dumps(result.groups.to_dict()),
    }


def _pack(outputs: Outputs) -> Tensor:
    """Return the bytes of an NPZ file, since the cache holds tensors and these may be dates."""
    stream = io.BytesIO()
    save_arrays(stream, stored_arrays(outputs))
    return torch.frombuffer(bytearray(stream.getbuffer()), dtype=torch.uint8)


def _unpack(split: str, data: Tensor) -> Outputs:
    with np.load(io.BytesIO(data.numpy().tobytes())) as arrays:
        return outputs_from_arrays(Role.of(split), arrays)
