"""Composes each job's config from the YAML files and a command's overrides.

Hydra's own sweeper composes every job twice, stops at an option that one method lacks, and shows
only the first error. So uqbench expands sweeps itself, with Hydra's parser.

An override either makes a choice, which picks a file as `method=ddu` does, or sets an option.
"""

import copy
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from fnmatch import fnmatchcase
from functools import cache, partial
from itertools import islice
from pathlib import Path
from typing import Any, cast

from hydra import version
from hydra.core.override_parser.types import Override, Quote, QuotedString, ValueType
from hydra.core.utils import JobRuntime, setup_globals
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from uqbench.config import CONF
from uqbench.config.hydra_internals import Loader, grid
from uqbench.config.implied import IMPLYING, PER_METHOD, implied_choices, implied_options
from uqbench.config.mistakes import flat_options, no_effect, readable_errors, refused_option
from uqbench.config.overrides import key_of
from uqbench.config.stored import literal
from uqbench.core.launcher import SWEEP_DIR, Launcher
from uqbench.core.options import Config
from uqbench.system.errors import UserError
from uqbench.system.terminal import warn

# An option that only some choices of its group have, such as method.k.
_GROUP_OPTION = re.compile(r"(method|score|calibrator|backbone|dataset)\.[^=]+(?==)")
_MODEL_OPTION = re.compile(r"[+~]*(method|score|calibrator|backbone)\.")
_BASE = "method.base="  # names another method's file, which Hydra spells method@method.base=
_METRIC = "metric="  # names any number of files, which Hydra adds one by one
_MOST_JOBS = 50_000
_MODEL_GROUPS = ("method", "score", "calibrator", "backbone", "trainer")
_CHOICES = ("method=", "score=", "calibrator=", "dataset=", "experiment=")
_NO_PART = ("score=null", "calibrator=null")  # Hydra takes null only in a file
_HYDRA_OPTIONS_IN_USE = re.compile(r"hydra[./](launcher|sweeper|mode|searchpath|job\.name)\b")
_SEED = re.compile(r"seed=(0|[1-9]\d*)")


class Composer:
    """Composes configs from the built-in files, or those of `config_path`, and further folders."""

    def __init__(
        self,
        config_dir: str | None = None,
        config_path: str | None = None,
        config_name: str | None = None,
        generated_dir: Path | None = None,
    ) -> None:
        for folder in (config_dir, config_path):
            if folder and not Path(folder).is_dir():
                raise UserError(f"The config folder {folder} does not exist.")
        if config_dir:
            _warn_of_shadowed_files(Path(config_dir))
        further = [Path(folder) for folder in (generated_dir, config_dir) if folder]
        if config_path or further:  # a user's files may be edited between calls
            self._loader = Loader(Path(config_path or CONF), further)
        else:
            self._loader = _built_in_loader()
        self._config_name = config_name or "config"
        self._composed: dict[tuple[str, ...], DictConfig] = {}
        self._load_once = cache(partial(self._load, mode=RunMode.RUN))

    def master(self, overrides: Sequence[str]) -> DictConfig:
        """Compose the config that has Hydra's mode and launcher, and a preset's sweep."""
        for override in self._parse(overrides):
            is_hydras = override.is_hydra_override()
            if is_hydras and not _HYDRA_OPTIONS_IN_USE.match(override.key_or_group):
                raise no_effect(override.input_line, "output_dir says where a run goes")
        return self._load(_without_group_options(overrides), RunMode.MULTIRUN)

    @staticmethod
    def is_sweep_preset(master: DictConfig) -> bool:
        return bool(master.hydra.mode == RunMode.MULTIRUN)

    @staticmethod
    def launcher(master: DictConfig, is_named: bool) -> Launcher:
        if not master.hydra.sweeper._target_.endswith(".BasicSweeper"):
            raise UserError("uqbench sweeps over grids only: leave hydra/sweeper at its default.")
        master = copy.deepcopy(master)
        master.hydra.sweep.dir = SWEEP_DIR
        settings = _resolved(master.hydra.launcher)
        return Launcher(settings.pop("_target_").rpartition(".")[2], settings, is_named)

    def single(self, overrides: Sequence[str]) -> Config:
        """Compose the config of one job."""
        for override in self._parse(overrides):
            if override.is_sweep_override():
                raise UserError(
                    f"{override.input_line} has several values. Add -m to sweep over them, or "
                    f"quote it as one: \"{override.key_or_group}='...'\"."
                )
        return self._job_config(overrides)

    def sweep(self, master: DictConfig, overrides: Sequence[str]) -> list[tuple[list[str], Config]]:
        """Return each job's overrides and config. A job drops the options that its choices lack."""
        parsed = self._with_preset(master, overrides)
        with readable_errors():
            _require_few_enough(parsed)
            jobs = grid(parsed)
        distinct_jobs: dict[tuple[str, ...], None] = {}
        known_to_any: set[str] = set()
        for job in jobs:
            if any(map(_GROUP_OPTION.match, job)):
                known = self._known_options(job)
                known_to_any |= known
                job = [word for word in job if not _sets_unknown_option(word, known)]
            distinct_jobs[tuple(job)] = None
        for override in overrides:
            if _sets_unknown_option(override, known_to_any):
                raise refused_option(key_of(override), known_to_any)
        return [(list(job), self._job_config(job, master)) for job in distinct_jobs]

    def require_effect(self, overrides: Sequence[str], used: Sequence[str], reason: str) -> None:
        """Refuse an override of any option but those that match `used`, or that those quote."""

        def is_used(key: str) -> bool:
            return any(fnmatchcase(key, pattern) for pattern in (*used, "hydra.searchpath"))

        options = flat_options(self._compose(overrides))
        values = [value for key, value in options.items() if is_used(key)]
        interpolated = re.findall(r"\$\{([\w.]+)\}", repr(values))
        for override in self._parse(overrides):
            if not (is_used(override.key_or_group) or override.key_or_group in interpolated):
                raise no_effect(override.input_line, reason)

    def count_changed_options(self, overrides: Sequence[str]) -> int:
        """Count the options of a job's model that differ from the defaults on its data."""
        choices = [word for word in overrides if word.startswith((*_CHOICES, *IMPLYING))]
        others = set(overrides) - set(choices)
        if not any(key_of(word).startswith(_MODEL_GROUPS) for word in others):
            return 0
        options = flat_options(self._compose(overrides))
        defaults = flat_options(self._compose(choices))
        return sum(
            value != defaults.get(key)
            for key, value in options.items()
            if key.startswith(_MODEL_GROUPS) and not isinstance(value, dict)
        )

    def chooses_by_pattern(self, master: DictConfig, overrides: Sequence[str]) -> bool:
        """Tell whether a glob names the methods, the scores or the calibrators."""
        parsed = self._with_preset(master, overrides)
        kinds = {override.key_or_group: override.value_type for override in parsed}
        return ValueType.GLOB_CHOICE_SWEEP in map(kinds.get, ("method", "score", "calibrator"))

    def spelled_out(self, overrides: Sequence[str]) -> list[str]:
        """Return the overrides together with those that the data set and a preset imply."""
        choices = [
            word for word in overrides if word.startswith(_BASE) or not _MODEL_OPTION.match(word)
        ]
        with readable_errors():
            implied = list(implied_choices(self._load_once(tuple(choices)), choices))
            replaced = tuple(f"{key_of(word)}=" for word in implied)
            choices = [word for word in choices if not word.startswith(replaced)]
            options = list(implied_options(self._load_once((*choices, *implied))))
        return [*options, *(word for word in overrides if not word.startswith(replaced)), *implied]

    def _with_preset(self, master: DictConfig, overrides: Sequence[str]) -> list[Override]:
        """Parse a preset's sweep and then the command's overrides, without Hydra's own."""
        preset = [f"{key}={values}" for key, values in (master.hydra.sweeper.params or {}).items()]
        parsed = self._parse([*preset, *overrides])
        return [override for override in parsed if not override.is_hydra_override()]

    def _known_options(self, overrides: Sequence[str]) -> set[str]:
        """Return the dotted names of all options that a job's choices have."""
        choices = _without_group_options(overrides)
        if "base" in self._compose(choices).method:
            choices += [word for word in overrides if word.startswith(_BASE)]
        of_dataset = tuple(f"dataset.{name}=" for name in self._compose(choices).dataset)
        choices += [
            word for word in overrides if word.startswith(IMPLYING) and word.startswith(of_dataset)
        ]
        return set(flat_options(self._compose(choices)))

    def _job_config(self, overrides: Sequence[str], master: DictConfig | None = None) -> Config:
        config = self._compose(overrides)
        if master is not None:
            OmegaConf.copy_cache(master, config)  # one ${now:...} for the whole sweep
        seeds = [int(match[1]) for match in map(_SEED.fullmatch, overrides) if match]
        if seeds:
            config = copy.deepcopy(config)
            config.seed = seeds[-1]
        return _resolved(config)

    def _compose(self, overrides: Sequence[str]) -> DictConfig:
        """Compose all but the seed, since it is slow and most jobs differ in nothing else."""
        key = tuple(override for override in overrides if not _SEED.fullmatch(override))
        if key not in self._composed:
            config = self._load_once(tuple(self.spelled_out(key)))
            kept = [str(name) for name in config if name not in ("hydra", PER_METHOD)]
            self._composed[key] = OmegaConf.masked_copy(config, kept)
        return self._composed[key]

    def _load(self, overrides: Sequence[str], mode: RunMode) -> DictConfig:
        """Have Hydra compose the config, with its own part, and name any option that it lacks."""
        with readable_errors(), _hydra_globals():
            try:
                return self._loader.load(self._config_name, _for_hydra(overrides), mode)
            except HydraException as error:
                refused = re.match(r"Could not override '(?:method@)?([^']+)'", str(error))
                if not refused:
                    raise
                others = [word for word in overrides if not word.startswith(f"{refused[1]}=")]
                if len(others) == len(overrides):
                    raise
        raise refused_option(refused[1], set(flat_options(self._load(others, mode))))

    def _parse(self, overrides: Sequence[str]) -> list[Override]:
        with readable_errors():
            return self._loader.parser.parse_overrides([*map(_as_one_value, overrides)])


def value_of_override(override: str) -> Any:
    """Return the value that Hydra reads in an override."""
    with readable_errors():
        return _built_in_loader().parser.parse_overrides([override])[0].value()


def quoted(text: str) -> str:
    """Return the value for an override that stands for exactly this text."""
    return QuotedString(literal(text), Quote.single).with_quotes()


@cache
def _built_in_loader() -> Loader:
    return Loader(CONF)


def _resolved(config: DictConfig) -> Config:
    with readable_errors():
        return cast(Config, OmegaConf.to_container(config, resolve=True))


def _for_hydra(overrides: Sequence[str]) -> list[str]:
    spelled = []
    for override in overrides:
        if override.startswith(_BASE):
            spelled.append(f"method@{override}")
        elif override in _NO_PART:
            spelled.append(f"~{key_of(override)}")
        elif override.startswith(_METRIC):
            spelled += [f"+metric@metric.{name}={name}" for name in _metric_names(override)]
        else:
            spelled.append(override)
    return spelled


def _as_one_value(override: str) -> str:
    """Write `metric=a,b` as a list, since a run takes all of its metrics and sweeps over none."""
    if override.startswith(_METRIC):
        return f"{_METRIC}[{','.join(_metric_names(override))}]"
    return override


def _metric_names(override: str) -> list[str]:
    names = re.findall(r"[^\[\],\s]+", override.removeprefix(_METRIC))
    return [name for name in dict.fromkeys(names) if name != "null"]


def _without_group_options(overrides: Sequence[str]) -> list[str]:
    return [override for override in overrides if not _GROUP_OPTION.match(override)]


def _sets_unknown_option(override: str, known: set[str]) -> bool:
    return bool(_GROUP_OPTION.match(override)) and key_of(override) not in known


@contextmanager
def _hydra_globals() -> Iterator[None]:
    """Set Hydra's version and job name for the block, and then give a caller its own back."""
    if not OmegaConf.has_resolver("now"):
        setup_globals()
    runtime = JobRuntime()
    callers_version, callers_job = version.getbase(), runtime.conf
    runtime.conf = OmegaConf.create({"name": "uqbench"})
    version.setbase("1.3")
    try:
        yield
    finally:
        runtime.conf = callers_job
        version.VersionBase.instance().version_base = callers_version


def _require_few_enough(overrides: Sequence[Override]) -> None:
    counts = {}
    for override in overrides:
        if override.is_discrete_sweep():  # a range may be too long to count to its end
            values = islice(override.sweep_iterator(), _MOST_JOBS + 1)
            counts[override.get_key_element()] = sum(1 for _ in values)
    if math.prod(counts.values()) > _MOST_JOBS:
        raise UserError(
            f"The values of {', '.join(counts)} make more than {_MOST_JOBS:,} jobs, the limit for "
            "one sweep. Give fewer, or split the sweep."
        )


def _warn_of_shadowed_files(config_dir: Path) -> None:
    for file in sorted(config_dir.glob("*/*.yaml")):
        if (CONF / file.relative_to(config_dir)).exists() and not config_dir.samefile(CONF):
            warn(f"{file} is ignored, since a built-in has the same name. Rename it.")
