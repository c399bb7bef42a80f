"""What a run may show of its data. That is judged by its config, so it holds for stored runs."""

from typing import Literal

from pydantic import TypeAdapter, ValidationError

from uqbench.core.options import Config
from uqbench.system.errors import UserError
from uqbench.system.notice import Notice

# The options of a data set whose values are cells of the user's table.
_CELL_OPTION_NAMES = ("missing", "test_groups")
CELL_OPTIONS = tuple(f"dataset.{name}" for name in _CELL_OPTION_NAMES)
WITHHELD = "(withheld)"


def is_built_in(config: Config) -> bool:
    """Tell whether a run's data set is one of ours, and so public.

    Our readers of a user's data take a path, and a plug-in's data are the user's too.
    """
    dataset = config.get("dataset", {})
    target = str(dataset.get("_target_"))
    if target == "uqbench.data.PublicTable":
        return True
    return target.startswith("uqbench.data.") and "path" not in dataset


def is_all_public(config: Config) -> bool:
    """Tell whether a run has built-in data and no OOD set of the user's, which its maps show."""
    if not is_built_in(config):
        return False
    return not config["dataset"].get("ood") and not config["dataset"].get("val_ood")


def examples_option(config: Config) -> bool | Literal["auto"]:
    """Read the option `examples` as a run does, for which 1 and yes are true."""
    value = config.get("examples", "auto")
    if value == "auto":
        return "auto"
    try:
        return TypeAdapter(bool).validate_python(value)
    except ValidationError as error:
        raise UserError(f"examples={value} is not valid. Write true, false or auto.") from error


def shows_examples(config: Config) -> bool:
    """Tell whether figures and reports may show a run's examples and quote its cells."""
    value = examples_option(config)
    return is_built_in(config) if value == "auto" else value


def config_without_cells(config: Config) -> Config:
    """Return a config without the values that are cells of the user's table."""
    dataset = config.get("dataset", {})
    withheld = {name: WITHHELD for name in _CELL_OPTION_NAMES if dataset.get(name)}
    return {**config, "dataset": dataset | withheld} if withheld else config


def warning_without_cells(warning: Notice) -> str:
    """Return a warning's message, cut off where it starts to quote the data."""
    if warning.quotes_data:
        return f"{warning.finding} … The rest quotes the data, and is in run.json."
    return str(warning)
