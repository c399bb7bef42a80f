"""From overrides to the requests for each job. Nothing here imports torch."""

import copy
import secrets
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

import yaml

from uqbench.config.composer import Composer, Launcher
from uqbench.config.implied import IMPLYING
from uqbench.config.suites import as_override, read_suite
from uqbench.core.options import MOST_FOLDS
from uqbench.system.errors import UserError
from uqbench.system.user_code import code_folders

_PLACEMENT = ("output_dir=", "force=", "workers=", "wandb.", "hydra.", "hydra/", "+hydra.")


@dataclass(frozen=True)
class Objects:
    """What a Python caller hands over in place of files."""

    data: Any = None  # a DataFrame, or arrays by name
    classes: Mapping[str, type] = field(default_factory=dict)  # by `_target_`
    config_dir: Path | None = None  # holds a YAML file for each class


@dataclass(frozen=True)
class Request:
    """A job as it was asked for. It can travel to another process."""

    config: dict[str, Any] = field(default_factory=dict)
    overrides: list[str] = field(default_factory=list)
    command: str = ""  # reproduces this job alone
    invocation: str = ""  # the same for all jobs of a sweep
    import_dirs: tuple[str, ...] = ()  # where the user's own code lives
    objects: Objects = field(default_factory=Objects)
    in_sweep: bool = False
    departures: int = 0  # how many options of its model differ from their defaults
    is_optional: bool = False  # a pattern chose its method, so it is left out if it does not apply
    number: int = 0  # among jobs that run in parallel
    threads: int | None = None  # this job's share of the cores

    @property
    def keys(self) -> set[str]:
        """Of the options that its command sets."""
        return set(map(key_of, self.overrides))

    def having(self, values: Mapping[str, Any]) -> "Request":
        """With other values in its config, by dotted name. Its command stays."""
        config = copy.deepcopy(self.config)
        for name, value in values.items():
            *parents, last = name.split(".")
            node = config
            for parent in parents:
                node = node.setdefault(parent, {})
            node[last] = value
        return replace(self, config=config)

    def overridden(self, *words: str) -> "Request":
        """As if its command had these overrides, whose values are numbers, words or lists."""
        values = {key_of(word): yaml.safe_load(word.partition("=")[2]) for word in words}
        return self.having(values).with_words(words)

    def with_words(self, words: Sequence[str]) -> "Request":
        """With these overrides in its command. Its config stays."""
        keys = set(map(key_of, words))
        own = [word for word in self.overrides if key_of(word) not in keys] + list(words)
        flags = shlex.split(self.command)[: -len(self.overrides) or None]
        return replace(self, overrides=own, command=shlex.join(flags + own))


@dataclass(frozen=True)
class Plan:
    requests: list[Request]
    launcher: Launcher | None  # None for a single run
    names_launcher: bool = False


def make_plan(
    overrides: Sequence[str],
    *,
    sweeps: bool | None,
    config_dir: str | None = None,
    config_path: str | None = None,
    config_name: str | None = None,
    objects: Objects | None = None,
    flags: Sequence[str] = (),
) -> Plan:
    """With `sweeps=None`, it is a sweep only if a preset says so. `flags` go into each command."""
    objects = objects or Objects()
    if suites := [word.removeprefix("suite=") for word in overrides if word.startswith("suite=")]:
        rest = [word for word in overrides if not word.startswith("suite=")]
        places: Any = {"config_dir": config_dir, "config_path": config_path, "objects": objects}
        plan = partial(make_plan, sweeps=True, config_name=config_name, flags=flags, **places)
        entries = [each for name in suites[-1].split(",") for each in read_suite(name, config_dir)]
        return _of_suite(entries, rest, plan)
    composer = Composer(config_dir, config_path, config_name, objects.config_dir)
    master = composer.master(overrides)
    is_preset = composer.is_sweep_preset(master)
    is_sweep = is_preset if sweeps is None else sweeps
    if is_sweep:
        jobs = composer.sweep(master, overrides)
    else:
        jobs = [(list(overrides), composer.single(overrides))]

    words = ["uqbench", "--run"] if is_preset else ["uqbench"]
    words += [*(["--config-dir", config_dir] if config_dir else []), *flags]
    invocation = f"{datetime.now():%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"
    by_pattern = is_sweep and composer.chooses_by_pattern(master, overrides)
    folders, requests = code_folders(config_dir), []
    for own, config in jobs:
        shaping = [override for override in own if not override.startswith(_PLACEMENT)]
        command = shlex.join(words + shaping)
        request = Request(config, shaping, command, invocation, folders, objects, is_sweep)
        requests.append(
            replace(request, departures=composer.departures(own), is_optional=by_pattern)
        )
    by_fold = _beside_random_picks(_by_fold(requests))
    if len(by_fold) > len(requests):
        by_fold = [replace(request, in_sweep=True) for request in by_fold]
    launcher = composer.launcher(master) if by_fold[0].in_sweep else None
    return Plan(by_fold, launcher, "hydra/launcher" in map(key_of, overrides))


def _of_suite(
    entries: Sequence[dict[str, Any]], overrides: Sequence[str], plan: Callable[[list[str]], Plan]
) -> Plan:
    """Composing is slow, so data sets that differ only in plain options share that work."""
    given, plans, requests = set(map(key_of, overrides)), dict[str, Plan](), list[Request]()
    if clashing := given & {"dataset", "dataset.path", "dataset.name", "dataset.file"}:
        raise UserError(f"A suite names its own data sets. Leave out {min(clashing)}.")
    for entry in entries:
        options = {k: v for k, v in entry.items() if k != "dataset" and f"dataset.{k}" not in given}
        words = [as_override(key, value) for key, value in options.items()]
        shaping = [w for w in words if w.startswith((*IMPLYING, "dataset.folds="))]
        kind = repr([entry["dataset"], [w if "folds" in w else key_of(w) for w in shaping]])
        if kind not in plans:
            usual = ["figures=false"] * ("figures" not in given)  # the report draws its own
            plans[kind] = plan([f"dataset={entry['dataset']}", *shaping, *overrides, *usual])
        values = {f"dataset.{key}": value for key, value in options.items()}
        values |= {} if "report" in given else {"report": True}
        requests += [each.having(values).with_words(words) for each in plans[kind].requests]
    requests = [
        replace(each, invocation=requests[0].invocation, is_optional=True) for each in requests
    ]
    return replace(next(iter(plans.values())), requests=requests)


def _beside_random_picks(requests: Sequence[Request]) -> list[Request]:
    """Active learning shows nothing without them."""
    active = [each for each in requests if (each.config.get("active") or {}).get("budget")]
    picking = [each for each in active if each.config["active"].get("score") != "random"]
    return [*requests, *(each.overridden("active.score=random") for each in picking)]


def key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def _by_fold(requests: Sequence[Request]) -> list[Request]:
    """A request for each fold. Those of one fold follow one another, and read the data once."""
    rounds: dict[int, list[Request]] = {}
    for request in requests:
        dataset = request.config.get("dataset") or {}
        folds = dataset.get("folds") if dataset.get("fold") is None else None
        if isinstance(folds, int) and 1 < folds <= MOST_FOLDS:  # any other is refused with its job
            for fold in range(folds):
                rounds.setdefault(fold, []).append(request.overridden(f"dataset.fold={fold}"))
        else:
            rounds.setdefault(0, []).append(request)
    return [request for own in rounds.values() for request in own]
