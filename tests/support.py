"""What tests of the command share."""

import sys
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from uqbench.core.data import Task
from uqbench.results.folder import RunFolder
from uqbench.results.notices import stored_notices
from uqbench.results.record import Finished
from uqbench.results.store import Store
from uqbench.system.notice import Notice

COMMAND = str(Path(sys.executable).with_name("uqbench"))
ROOT = Path(__file__).resolve().parents[1]
# They do not apply to the default data, which are images.
ON_VECTORS = (
    "blend",
    "blend_features",
    "boosting",
    "discriminant",
    "forest",
    "gp",
    "lda",
    "logistic",
    "probe",
    "sklearn",
    "table_network",
)
ON_FOLDS = ("bag", "blend", "blend_features", "blend_networks")
QUICK = ("trainer=smoke", "figures=false", "figure_grid=10")


class Result(NamedTuple):
    status: int
    out: str
    err: str

    def expect(self, status):
        assert self.status == status, self.out + self.err
        return self

    @property
    def message(self):
        """A user's mistake: a line or two, with no traceback."""
        assert "Traceback" not in self.err
        assert 1 <= len(self.err.strip().splitlines()) <= 2, self.err
        return self.err


class Fit(NamedTuple):
    job: object
    model: object
    log: object
    outputs: dict

    @property
    def metrics(self):
        from uqbench.metrics.scoring import headline, score_run

        rows = score_run(self.outputs, self.job.evaluate, self.job.metrics, ood_groups={})
        return headline(rows, self.job.evaluate, self.job.declared)

    def inputs(self, split="test"):
        return self.job.data().splits[split].inputs


def notices(holder, code=None):
    """Return the warnings of data, a result, a record or a run folder, or those with one code."""
    holder = holder.record() if isinstance(holder, RunFolder) else holder
    if isinstance(holder, Finished):
        every = stored_notices(holder)
    else:
        every = map(Notice.of, holder.warnings)
    return [notice for notice in every if code in (None, notice.code)]


def codes(holder):
    return [notice.code for notice in notices(holder)]


@cache
def fewer(*overrides):
    """Overrides that cut the samples, members and steps of the method that these name."""
    least = {"samples": 3, "members": 2, "epochs": 2, "random_features": 32, "k": 5}
    least |= {"flow_layers": 2, "rounds": 30, "folds": 2, "trees": 10, "steps": 60, "inducing": 200}

    def within(method, path):
        for name, value in vars(method).items():
            if name == "members" and isinstance(value, dict):
                for key, member in value.items():
                    yield from within(member, f"{path}.members.{key}")
            elif name in least:
                is_slow = (method.name, name) == ("gp", "steps")
                yield f"{path}.{name}={3 if is_slow else least[name]}"

    return tuple(within(experiment(*overrides).method, "method"))


def runs(output_dir="outputs"):
    return Store(Path(output_dir)).folders()


def only_run(output_dir="outputs"):
    (folder,) = runs(output_dir)
    return folder


def options(group, task="classification"):
    """With `task=None`, the methods of both tasks."""
    files = list((ROOT / "conf" / group).glob("*.yaml"))
    names = {file.stem for file in files}
    only_regression = {file.stem for file in files if "methods.regression." in file.read_text()}
    both = {file.stem for file in (ROOT / "conf" / group).glob("regression/*.yaml")}
    by_task = {"classification": names - only_regression, "regression": only_regression | both}
    return sorted(by_task.get(task, names))


def experiment(*overrides, data=None, label=None, target=None):
    """Return the experiment that `uqbench.run` would make of these arguments."""
    from uqbench.api.given_data import data_overrides
    from uqbench.api.jobs import job_from

    in_memory, about_data = data_overrides(data, label, target, overrides)
    return job_from([*about_data, *overrides], in_memory).experiment


def config_id_of(config):
    """Return the config id that today's code gives a whole stored config."""
    from uqbench.api.jobs import job_of
    from uqbench.config.plan import Request

    return job_of(Request(config)).key.config_id


def task(input_shape=(4,), counts=(30, 20, 10)):
    return Task(
        input_shape,
        tuple(f"class {k}" for k in range(len(counts))),
        counts,
        "image" if len(input_shape) == 3 else "vector",
    )


def same_predictions(first, second):
    """Whether two runs stored bit-identical predictions on every split."""
    files = sorted(file.name for file in (first.path / "predictions").iterdir())
    assert files
    pairs = [
        [dict(np.load(run.path / "predictions" / f)) for run in (first, second)] for f in files
    ]
    return all(
        a.keys() == b.keys() and all(np.array_equal(a[k], b[k]) for k in a) for a, b in pairs
    )
