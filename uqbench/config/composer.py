"""From command-line overrides to each job's config.

Hydra's own sweeper composes every job twice, stops at an option that one method lacks, and shows
only the first error. So uqbench expands sweeps itself, with Hydra's parser.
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
from typing import Any

from hydra import version
from hydra.core.override_parser.types import Override, Quote, QuotedString, ValueType
from hydra.core.utils import JobRuntime, setup_globals
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from uqbench.config import CONF
from uqbench.config.hydra_internals import Loader, grid
from uqbench.config.implied import (
    IMPLYING,
    PER_METHOD,
    implied_choices,
    implied_options,
)
from uqbench.config.mistakes import flat_options, no_effect, readable_errors, refused_option
from uqbench.config.stored import literal
from uqbench.core.launcher import SWEEP_DIR, Launcher
from uqbench.system.errors import UserError
from uqbench.system.terminal import warn

_GROUP_OPTION = re.compile(r"(method|score|calibrator|backbone|dataset)\.[^=]+(?==)")
_MODEL_OPTION = re.compile(r"[+~]*(method|score|calibrator|backbone)\.")
_BASE = "method.base="  # names another method's file, which Hydra spells method@method.base=
_MOST_JOBS = 50_000
_MODEL = ("method", "score", "calibrator", "backbone", "trainer")
_CHOICES = ("method=", "score=", "calibrator=", "dataset=", "experiment=")
_NO_PART = ("score=null", "calibrator=null")  # Hydra takes null only in a file
_HYDRA_USED = re.compile(r"hydra[./](launcher|sweeper|mode|searchpath|job\.name)\b")
_SEED = re.compile(r"seed=(0|[1-9]\d*)")


class Composer:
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
        is_built_in = not (config_path or further)  # a user's files may be edited between calls
        self._loader = _built_in() if is_built_in else Loader(Path(config_path or CONF), further)
        self.name = config_name or "config"
        self._composed: dict[tuple[str, ...], DictConfig] = {}
        self._loaded = cache(partial(self._load, mode=RunMode.RUN))  # with Hydra's own part

    def master(self, overrides: Sequence[str]) -> DictConfig:
        """The config that holds Hydra's own settings: the mode, the launcher, a preset's sweep."""
        for override in self._parse(overrides):
            if override.is_hydra_override() and not _HYDRA_USED.match(override.key_or_group):
                raise no_effect(override.input_line, "output_dir says where a run goes")
        return self._load([o for o in overrides if not _GROUP_OPTION.match(o)], RunMode.MULTIRUN)

    @staticmethod
    def is_sweep_preset(master: DictConfig) -> bool:
        return bool(master.hydra.mode == RunMode.MULTIRUN)

    @staticmethod
    def launcher(master: DictConfig, is_named: bool) -> Launcher:
        if not master.hydra.sweeper._target_.endswith(".BasicSweeper"):
            raise UserError("uqbench sweeps over grids only: leave hydra/sweeper at its default.")
        master = copy.deepcopy(master)
        master.hydra.sweep.dir = SWEEP_DIR
        with readable_errors():
            settings: Any = OmegaConf.to_container(master.hydra.launcher, resolve=True)
        return Launcher(settings.pop("_target_").rpartition(".")[2], settings, is_named)

    def single(self, overrides: Sequence[str]) -> dict[str, Any]:
        """One job's resolved config."""
        for override in self._parse(overrides):
            if override.is_sweep_override():
                raise UserError(
                    f"{override.input_line} has several values. Add -m to sweep over them, or "
                    f"quote it as one: \"{override.key_or_group}='...'\"."
                )
        return self._resolved(overrides)

    def require_effect(self, overrides: Sequence[str], used: Sequence[str], reason: str) -> None:
        """For a command that reads only keys that match `used`, and those that they refer to."""

        def is_used(key: str) -> bool:
            return any(fnmatchcase(key, pattern) for pattern in (*used, "hydra.searchpath"))

        options = flat_options(self._compose(overrides))
        values = [value for key, value in options.items() if is_used(key)]
        referred = re.findall(r"\$\{([\w.]+)\}", repr(values))
        for override in self._parse(overrides):
            if not (is_used(override.key_or_group) or override.key_or_group in referred):
                raise no_effect(override.input_line, reason)

    def sweep(self, master: DictConfig, overrides: Sequence[str]) -> list[tuple[list[str], Any]]:
        """Each job's overrides and resolved config. A job drops the options that it lacks."""
        parsed = self._swept(master, overrides)
        with readable_errors():
            _require_few_enough(parsed)
            jobs = grid(parsed)
        kept: dict[tuple[str, ...], None] = {}
        offered: set[str] = set()
        for job in jobs:
            lacking = set()
            if any(map(_GROUP_OPTION.match, job)):
                keys = self._offered_keys(job)
                lacking = {o for o in job if (key := _GROUP_OPTION.match(o)) and key[0] not in keys}
                offered |= keys
            kept[tuple(o for o in job if o not in lacking)] = None
        for override in overrides:
            if (key := _GROUP_OPTION.match(override)) and key[0] not in offered:
                raise refused_option(key[0], offered)
        return [(list(job), self._resolved(job, master)) for job in kept]

    def departures(self, overrides: Sequence[str]) -> int:
        """In how many options of its model a job differs from the defaults on its data."""
        choices = [word for word in overrides if word.startswith((*_CHOICES, *IMPLYING))]
        if not any(word.lstrip("+~").startswith(_MODEL) for word in {*overrides} - {*choices}):
            return 0
        ours, usual = (flat_options(self._compose(words)) for words in (overrides, choices))
        return sum(
            key.startswith(_MODEL) and not isinstance(value, dict) and value != usual.get(key)
            for key, value in ours.items()
        )

    def chooses_by_pattern(self, master: DictConfig, overrides: Sequence[str]) -> bool:
        """Whether a glob names the methods, the scores or the calibrators."""
        last = {o.key_or_group: o.value_type for o in self._swept(master, overrides)}
        return ValueType.GLOB_CHOICE_SWEEP in map(last.get, ("method", "score", "calibrator"))

    def _swept(self, master: DictConfig, overrides: Sequence[str]) -> list[Override]:
        preset = [f"{key}={values}" for key, values in (master.hydra.sweeper.params or {}).items()]
        return [o for o in self._parse([*preset, *overrides]) if not o.is_hydra_override()]

    def _offered_keys(self, overrides: Sequence[str]) -> set[str]:
        choices = [override for override in overrides if not _GROUP_OPTION.match(override)]
        if "base" in self._compose(choices).method:
            choices += [override for override in overrides if override.startswith(_BASE)]
        offered = tuple(f"dataset.{name}=" for name in self._compose(choices).dataset)
        choices += [o for o in overrides if o.startswith(IMPLYING) and o.startswith(offered)]
        return set(flat_options(self._compose(choices)))

    def _resolved(self, overrides: Sequence[str], master: DictConfig | None = None) -> Any:
        config = self._compose(overrides)
        if master is not None:
            OmegaConf.copy_cache(master, config)  # one ${now:...} for the whole sweep
        seeds = [int(seed[1]) for override in overrides if (seed := _SEED.fullmatch(override))]
        if seeds:
            config = copy.deepcopy(config)
            config.seed = seeds[-1]
        with readable_errors():
            return OmegaConf.to_container(config, resolve=True)

    def _compose(self, overrides: Sequence[str]) -> DictConfig:
        """Without the seed, since composing is slow and most jobs differ in nothing else."""
        key = tuple(override for override in overrides if not _SEED.fullmatch(override))
        if key not in self._composed:
            config = self._loaded(tuple(self.spelled_out(key)))
            kept = [str(name) for name in config if name not in ("hydra", PER_METHOD)]
            self._composed[key] = OmegaConf.masked_copy(config, kept)
        return self._composed[key]

    def spelled_out(self, overrides: Sequence[str]) -> list[str]:
        """With what the data set and a preset imply."""
        choices = [o for o in overrides if o.startswith(_BASE) or not _MODEL_OPTION.match(o)]
        with readable_errors():
            implied = list(implied_choices(self._loaded(tuple(choices)), choices))
            replaced = tuple(f"{word.partition('=')[0]}=" for word in implied)
            choices = [word for word in choices if not word.startswith(replaced)]
            options = list(implied_options(self._loaded((*choices, *implied))))
        return [*options, *(word for word in overrides if not word.startswith(replaced)), *implied]

    def _load(self, overrides: Sequence[str], mode: RunMode) -> DictConfig:
        spelled = [f"method@{o}" if o.startswith(_BASE) else o for o in overrides]
        spelled = [f"~{o.partition('=')[0]}" if o in _NO_PART else o for o in spelled]
        with readable_errors(), _hydra_globals():
            try:
                return self._loader.load(self.name, spelled, mode)
            except HydraException as error:
                refused = re.match(r"Could not override '(?:method@)?([^']+)'", str(error))
                if not refused:
                    raise
                rest = [o for o in overrides if not o.startswith(f"{refused[1]}=")]
                if len(rest) == len(overrides):
                    raise
        raise refused_option(refused[1], set(flat_options(self._load(rest, mode))))

    def _parse(self, overrides: Sequence[str]) -> list[Override]:
        with readable_errors():
            return self._loader.parser.parse_overrides(list(overrides))


@cache
def _built_in() -> Loader:
    return Loader(CONF)


def value_of_override(override: str) -> Any:
    with readable_errors():
        return _built_in().parser.parse_overrides([override])[0].value()


def quoted(text: str) -> str:
    """The value of an override that stands for exactly this text."""
    return QuotedString(literal(text), Quote.single).with_quotes()


@contextmanager
def _hydra_globals() -> Iterator[None]:
    """Hydra keeps its version and the job's name per process, where a caller may have its own."""
    if not OmegaConf.has_resolver("now"):
        setup_globals()
    base, runtime = version.getbase(), JobRuntime()
    settings, runtime.conf = runtime.conf, OmegaConf.create({"name": "uqbench"})
    version.setbase("1.3")
    try:
        yield
    finally:
        runtime.conf = settings
        version.VersionBase.instance().version_base = base


def _require_few_enough(overrides: Sequence[Override]) -> None:
    counts = {
        each.get_key_element(): sum(1 for _ in islice(each.sweep_iterator(), _MOST_JOBS + 1))
        for each in overrides
        if each.is_discrete_sweep()
    }
    if math.prod(counts.values()) > _MOST_JOBS:
        raise UserError(
            f"The values of {', '.join(counts)} make more than {_MOST_JOBS:,} jobs, the limit for "
            "one sweep. Give fewer, or split the sweep."
        )


def _warn_of_shadowed_files(config_dir: Path) -> None:
    for file in sorted(config_dir.glob("*/*.yaml")):
        if (CONF / file.relative_to(config_dir)).exists() and not config_dir.samefile(CONF):
            warn(f"{file} is ignored, since a built-in has the same name. Rename it.")
