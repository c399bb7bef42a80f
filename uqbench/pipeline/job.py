"""One run's validated settings, and what identifies it."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from uqbench.config.build import build
from uqbench.config.mistakes import no_effect
from uqbench.core.options import Few, Options
from uqbench.engine.active import Active
from uqbench.engine.cache import FolderCache
from uqbench.engine.prepared import PreparedData
from uqbench.pipeline.evaluate import Hardware, prepare
from uqbench.pipeline.experiment import Experiment
from uqbench.pipeline.plan import Request
from uqbench.reporting.metrics import Margins
from uqbench.results.record import RunKey
from uqbench.results.result import Result
from uqbench.results.store import Store
from uqbench.results.wandb_logger import WandbSettings
from uqbench.system.errors import UserError
from uqbench.system.revisions import code_versions


@dataclass(frozen=True, kw_only=True)
class Published(Options):
    """Figures that a preset's runs are shown beside."""

    source: str = ""
    # By data set, by method or `any`, and by metric.
    figures: dict[str, dict[str, dict[str, float]]] = field(default_factory=dict)

    def of(self, key: RunKey) -> dict[str, float]:
        by_method = self.figures.get(key.dataset, {})
        return by_method.get(key.method, by_method.get("any", {}))


@dataclass(frozen=True, kw_only=True)
class Job(Experiment):
    """The top level of conf/config.yaml, and the request that it was built from."""

    output_dir: str
    device: str
    threads: Few | None
    force: bool
    figures: bool
    report: bool
    wandb: WandbSettings
    workers: Literal["auto"] | Few = "auto"
    margins: Margins = field(default_factory=Margins)
    published: Published = field(default_factory=Published)
    request: Request = field(
        default_factory=Request, compare=False, repr=False, metadata={"stored": False}
    )

    def having(self, values: Mapping[str, Any]) -> "Job":
        return job_of(self.request.having(values))

    @property
    def experiment(self) -> Experiment:
        return self

    @property
    def store(self) -> Store:
        return Store(Path(self.output_dir).expanduser())

    @property
    def options(self) -> dict[str, Any]:
        return self.identity()

    @property
    def cache(self) -> FolderCache:
        return FolderCache(self.store.cache_dir, self.request.invocation if self.force else None)

    @property
    def hardware(self) -> Hardware:
        return Hardware(self.device, self.threads or self.request.threads, self.request.number)

    def prepared(self) -> AbstractContextManager[PreparedData]:
        return prepare(self, self.cache, self.hardware)

    @property
    def signature(self) -> dict[str, Any]:
        return {
            "command": self.request.command,
            "overrides": self.request.overrides,
            "departures": self.request.departures,
            "published": {} if self.parts else self.published.of(self.key),
            "published_by": self.published.source,
        }

    def signed(self, result: Result) -> Result:
        """Return the result with the command and the whole config that it was asked for with."""
        record = result.record.model_copy(update=self.signature)
        signed = replace(result, record=record, config=self.request.config, model=None)
        return replace(signed, model=result.model and replace(result.model, result=signed))


def job_of(request: Request) -> Job:
    """Call in a session."""
    try:
        job = replace(build(Job, request.config, classes=request.objects.classes), request=request)
    except UserError as error:
        if request.in_sweep and str(error).startswith("method."):  # methods share option names
            raise UserError(f"For {request.config['method'].get('name')}, {error}") from error
        raise
    if job.score and not request.in_sweep and "method.ood_score" in request.keys:
        raise no_effect("method.ood_score", f"score={job.score.name} takes its place")
    if not job.active.budget and job.active != Active():
        raise no_effect("active", "active.budget is not set")
    if job.tune.chosen and job.tune.split not in (None, job.split_id):
        raise UserError(
            "This config was tuned on another split, whose rows may be this one's test set. Run "
            "the command in its run.json with your changes, which tunes it again."
        )
    if request.objects.data is not None:
        given: dict[str, Any] = {"in_memory": request.objects.data}
        job = replace(job, dataset=replace(job.dataset, **given))
    # Read now, so that an edit during the sweep is not credited to the code that is loaded.
    code_versions(*map(type, [job.composed, *job.composed.nested()]))
    return job
