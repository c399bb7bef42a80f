"""An experiment as a command asked for it: with an output folder, hardware and a cache."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from uqbench.core.method import Method
from uqbench.core.options import Config, Few, Options
from uqbench.core.search_space import Dimension, Subject
from uqbench.engine.cache import Cache, FolderCache
from uqbench.pipeline.evaluate import Hardware
from uqbench.pipeline.experiment import Experiment
from uqbench.reporting.metrics import Margins
from uqbench.results.record import Origin, RunKey
from uqbench.results.result import Result
from uqbench.results.store import Store
from uqbench.results.wandb_logger import WandbSettings


@dataclass(frozen=True, kw_only=True)
class Published(Options):
    """A paper's figures, which a preset's runs are shown beside."""

    source: str = ""
    # By data set, by method or `any`, and by metric.
    figures: dict[str, dict[str, dict[str, float]]] = field(default_factory=dict)

    def figures_for(self, key: RunKey) -> dict[str, float]:
        by_method = self.figures.get(key.dataset, {})
        return by_method.get(key.method, by_method.get("any", {}))


@dataclass(frozen=True, kw_only=True)
class RunSettings(Options):
    """The options of conf/config.yaml that say where a job runs, and what is written and shown."""

    output_dir: str
    device: str
    threads: Few | None
    workers: Literal["auto"] | Few = "auto"
    force: bool
    figures: bool
    report: bool
    wandb: WandbSettings
    margins: Margins = field(default_factory=Margins)
    published: Published = field(default_factory=Published)


@dataclass(frozen=True, kw_only=True)
class Command:
    """What a run records of the command that asked for it, and what follows from its wording."""

    text: str  # reproduces this job alone
    overrides: tuple[str, ...]  # only ever stored and shown
    options_set: frozenset[str]  # by dotted name; neither tuning nor `choose` changes these
    config: Config  # as it was composed, with values as the user spelled them
    experiment: Experiment  # as it was built from that config, before any tuning or bagging
    settings: RunSettings  # likewise
    invocation: str  # an id that all jobs of one command share
    import_dirs: tuple[str, ...]  # where the user's own code lives
    has_classes_in_memory: bool  # as a notebook's are
    in_sweep: bool
    n_changed_options: int  # how many options of its model differ from their defaults
    is_optional: bool  # if so, a method that does not apply is left out, and does not fail


@dataclass(frozen=True)
class SearchPlan:
    """What tuning needs besides the experiment."""

    spaces: Mapping[Subject, list[Dimension]]  # without the options that the command sets
    plain_method: Method  # on which the trainer is tuned


@dataclass(frozen=True)
class Job:
    """An experiment, and all that is needed to run it here or in a worker and to store it."""

    experiment: Experiment
    settings: RunSettings
    command: Command
    cache: Cache
    search: SearchPlan | None = None  # if it is to be tuned
    worker: int = 0  # its number among those that run side by side
    share_of_threads: int | None = None

    def with_experiment(self, experiment: Experiment) -> "Job":
        return replace(self, experiment=experiment)

    def with_options(self, values: Mapping[str, object]) -> "Job":
        """Return it with other options of its experiment, by dotted name."""
        return self.with_experiment(self.experiment.with_options(values))

    @property
    def key(self) -> RunKey:
        return self.experiment.key

    @property
    def store(self) -> Store:
        return Store(Path(self.settings.output_dir).expanduser())

    @property
    def may_write(self) -> bool:
        """Whether it uses the output folder. An estimator's job keeps even its cache in memory."""
        return isinstance(self.cache, FolderCache)

    @property
    def hardware(self) -> Hardware:
        threads = self.settings.threads or self.share_of_threads
        return Hardware(self.settings.device, threads, self.worker)

    def config(self) -> Config:
        """Return what config.yaml holds: the composed config, with any later change to the job."""
        config = self.command.config
        pairs = [(self.command.experiment, self.experiment), (self.command.settings, self.settings)]
        for before, now in pairs:
            if now is not before:
                config = _with_changes(config, before.as_config(), now.as_config())
        return config

    def origin(self) -> Origin:
        """Return what run.json says of the experiment and of its command."""
        published = self.settings.published
        about_command = {
            "command": self.command.text,
            "overrides": list(self.command.overrides),
            "departures": self.command.n_changed_options,
            "published": {} if self.experiment.parts else published.figures_for(self.key),
            "published_by": published.source,
        }
        return self.experiment.origin().model_copy(update=about_command)

    def with_command(self, result: Result) -> Result:
        """Return the experiment's result with this job's command and whole config."""
        record = result.record.model_copy(update=dict(self.origin()))
        completed = replace(result, record=record, config=self.config(), model=None)
        if result.model is None:
            return completed
        return replace(completed, model=replace(result.model, result=completed))


def _with_changes(config: Config, before: Config, now: Config) -> Config:
    """Apply to `config` the changes from `before` to `now`, and leave the rest as spelled."""
    changed = dict(config)
    for name, value in now.items():
        old = before.get(name)
        if name in before and value == old:
            continue
        are_groups = all(isinstance(node, dict) for node in (config.get(name), old, value))
        if old and are_groups and _has_same_form(old, value):
            changed[name] = _with_changes(config[name], old, value)
        else:
            changed[name] = value
    return changed


def _has_same_form(first: Config, second: Config) -> bool:
    return list(first) == list(second) and first.get("_target_") == second.get("_target_")
