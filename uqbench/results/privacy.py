"""What a run may show of its data, judged by its config, so that it holds for stored runs too."""

import re
from collections.abc import Mapping
from typing import Any, Literal

from pydantic import TypeAdapter, ValidationError

from uqbench.system.errors import UserError
from uqbench.system.notice import Notice

Config = Mapping[str, Any]
_CELL_OPTIONS = ("missing", "test_groups")  # their values are cells of the user's table
_CELL_OPTION = re.compile(rf"\b({'|'.join(_CELL_OPTIONS)})=\[.*\]", re.DOTALL)
_WITHHELD = "(withheld)"


def is_built_in(config: Config) -> bool:
    """The readers of a user's data take a path, and a plug-in's data are the user's too."""
    dataset = config.get("dataset", {})
    kind = str(dataset.get("_target_"))
    is_read_by_us = kind.startswith("uqbench.data.") and "path" not in dataset
    return is_read_by_us or kind == "uqbench.data.PublicTable"


def examples_option(config: Config) -> bool | Literal["auto"]:
    """As a job reads it, for which 1 and yes are true."""
    asked = config.get("examples", "auto")
    try:
        return "auto" if asked == "auto" else TypeAdapter(bool).validate_python(asked)
    except ValidationError as error:
        raise UserError(f"examples={asked} is not valid. Write true, false or auto.") from error


def shows_examples(config: Config) -> bool:
    asked = examples_option(config)
    return is_built_in(config) if asked == "auto" else asked


def is_all_public(config: Config) -> bool:
    """A map of built-in data reaches out to the user's OOD inputs."""
    return is_built_in(config) and not any(map(config["dataset"].get, ("ood", "val_ood")))


def config_without_cells(config: Config) -> dict[str, Any]:
    dataset = config.get("dataset", {})
    withheld = {name: _WITHHELD for name in _CELL_OPTIONS if dataset.get(name)}
    return {**config, "dataset": dataset | withheld} if withheld else dict(config)


def label_without_cells(label: str) -> str:
    """A row or a leaderboard is named by the options that set it apart."""
    return _CELL_OPTION.sub(rf"\1={_WITHHELD}", label)


def warning_without_cells(warning: Notice) -> str:
    if warning.quotes_data:
        return f"{warning.finding} … The rest quotes the data, and is in run.json."
    return str(warning)
