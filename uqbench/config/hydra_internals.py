"""All that uqbench takes from Hydra's private modules, which is why Hydra's version is pinned."""

import copy
import pickle
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.config_repository import ConfigRepository
from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra._internal.utils import create_config_search_path, get_args_parser
from hydra.core.config_search_path import ConfigSearchPath, SearchPathQuery
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.plugins.config_source import ConfigResult
from hydra.types import RunMode
from omegaconf import DictConfig

flag_parser = get_args_parser


class _ParsingOnce(ConfigRepository):
    """A repository that parses each YAML file once. Hydra would do so in every composition."""

    def initialize_sources(self, config_search_path: ConfigSearchPath) -> None:
        super().initialize_sources(config_search_path)
        self._pickled: dict[str, bytes] = {}

    def __deepcopy__(self, _: object) -> "_ParsingOnce":
        """Share the parsed files with Hydra's copy, until that gets another search path."""
        return copy.copy(self)

    def load_config(self, config_path: str) -> ConfigResult | None:
        if config_path not in self._pickled:
            self._pickled[config_path] = pickle.dumps(super().load_config(config_path))
        return pickle.loads(self._pickled[config_path])


class Loader:
    """Hydra's config loader, kept apart from the global one of any program that calls us."""

    def __init__(self, main_folder: Path, further_folders: Sequence[Path] = ()) -> None:
        search_path = create_config_search_path(str(main_folder.resolve()))
        for folder in further_folders:
            location = f"file://{folder.resolve()}"
            search_path.prepend("command-line", location, SearchPathQuery(provider="schema"))
        self._hydra = ConfigLoaderImpl(search_path)
        self._hydra.repository = _ParsingOnce(search_path)
        self.parser = OverridesParser.create(self._hydra)
        self._pickled = cache(lambda *key: pickle.dumps(self._compose(*key)))

    def load(self, name: str, overrides: Sequence[str], mode: RunMode) -> DictConfig:
        """Compose the chosen files, which is slow and so done once, and then set the options."""
        parsed = self.parser.parse_overrides(list(overrides))
        if any(override.is_hydra_override() for override in parsed):  # it may add a search path
            return self._compose(name, tuple(overrides), mode)
        choices, options = [], []
        for text, override in zip(overrides, parsed, strict=True):
            if override.is_sweep_override() or self._is_choice(override):
                choices.append(text)
            else:
                options.append(override)
        config = pickle.loads(self._pickled(name, tuple(choices), mode))  # quicker than deepcopy
        ConfigLoaderImpl._apply_overrides_to_config(options, config)
        return config

    def _compose(self, name: str, overrides: tuple[str, ...], mode: RunMode) -> DictConfig:
        return self._hydra.load_configuration(name, list(overrides), mode)

    def _is_choice(self, override: Override) -> bool:
        return self._hydra.repository.group_exists(override.key_or_group)


def grid(overrides: Sequence[Override]) -> list[list[str]]:
    """Return the overrides of each job of a sweep."""
    (jobs,) = BasicSweeper.split_arguments(list(overrides), max_batch_size=None)
    return jobs
