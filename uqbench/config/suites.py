"""A suite is a YAML file that lists data sets, each with its own options."""

from pathlib import Path

import yaml

from uqbench.config import CONF
from uqbench.config.build import suggestion
from uqbench.config.composer import quoted
from uqbench.core.options import Config
from uqbench.system.errors import UserError, readable

_PATHS = ("path", "test_path")
_PATHS_BY_NAME = ("shifted", "ood", "val_ood")


def read_suite(name: str, config_dir: str | None) -> list[Config]:
    """Return each data set's options, with its kind as `dataset`. Paths start at the file."""
    folders = [Path(folder, "suite") for folder in (config_dir, CONF) if folder]
    named = {file.stem: file for folder in folders[::-1] for file in folder.glob("*.yaml")}
    file = named.get(name, Path(name.strip("'\"")).expanduser())
    if not file.is_file():
        raise UserError(f"suite={name} is no suite and no file. {suggestion(name, named)}")
    with readable(file, "YAML"):
        content = yaml.safe_load(file.read_bytes())
    content = content if isinstance(content, dict) else {"datasets": content}
    listed = content.pop("datasets", None)
    is_list = isinstance(listed, list) and len(listed) > 0
    if not (is_list and all(isinstance(entry, dict) for entry in listed)):
        raise UserError(
            f"{file} needs a list of data sets, with a line such as this for each: "
            "- {path: loans.csv, label: repaid}"
        )
    entries = [{"dataset": "table"} | content | entry for entry in listed]

    def located(path: object) -> str:
        return str(file.parent / Path(str(path)).expanduser())

    for entry in entries:
        for key, value in entry.items():
            if key in _PATHS:
                entry[key] = located(value)
            elif key in _PATHS_BY_NAME and isinstance(value, dict):
                entry[key] = {name: located(path) for name, path in value.items()}
    return entries


def as_override(key: str, value: object) -> str:
    prefix = "++" if isinstance(value, dict) else ""  # Hydra refuses new names without it
    return f"{prefix}dataset.{key}={spelled(value)}"


def spelled(value: object) -> str:
    """Return a value as an override spells it."""
    if isinstance(value, list | tuple):
        return f"[{','.join(map(spelled, value))}]"
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{spelled(item)}" for key, item in value.items()) + "}"
    if isinstance(value, str):
        return value if value.isidentifier() and yaml.safe_load(value) == value else quoted(value)
    return yaml.safe_dump(value).partition("\n")[0]
