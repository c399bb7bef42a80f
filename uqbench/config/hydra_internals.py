"""All that uqbench takes from Hydra's private modules, which is why Hydra's version is pinned."""

from argparse import ArgumentParser
from collections.abc import Sequence
from pathlib import Path

from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra._internal.utils import create_config_search_path, get_args_parser
from hydra.core.config_loader import ConfigLoader
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.override_parser.types import Override


def flag_parser() -> ArgumentParser:
    return get_args_parser()


def config_loader(main_folder: Path, further_folders: Sequence[Path]) -> ConfigLoader:
    """Not registered as the global one, which may belong to a Hydra program that calls us."""
    search_path = create_config_search_path(str(main_folder.resolve()))
    for folder in further_folders:
        location = f"file://{folder.resolve()}"
        search_path.prepend("command-line", location, SearchPathQuery(provider="schema"))
    return ConfigLoaderImpl(search_path)


def grid(overrides: Sequence[Override]) -> list[list[str]]:
    (jobs,) = BasicSweeper.split_arguments(list(overrides), max_batch_size=None)
    return jobs
