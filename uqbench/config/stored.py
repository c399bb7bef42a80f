"""Treats a run's stored config as data from anywhere: text stays text, and code needs trust."""

import re
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

import yaml

from uqbench.results.folder import as_yaml
from uqbench.system.errors import UserError

_OWN_CLASS = re.compile(r"uqbench\.(methods|posthoc|backbones|data)(\.[A-Za-z]\w*)+")
_OF_A_RUN = ("run.json", "model.pt", "metrics.csv", "predictions")
_FOR_HYDRA = ("defaults", "hydra")  # they would load further files and packages


def require_trust(
    folder: Path, config: object, trust_code: bool, trusted: Collection[str] = ()
) -> None:
    """Refuse a config that names code outside uqbench and the `trusted` modules."""
    names = list(dict.fromkeys(_outside_code(config)))
    names = [name for name in names if name.split(".")[0] not in trusted]
    if names and not trust_code:
        raise UserError(
            f"{folder} needs code from outside uqbench: {', '.join(map(repr, names))}. If you "
            "trust it, add --trust-code (in Python, trust_code=True)."
        )


@contextmanager
def as_config_path(
    path: str | None, name: str | None, trust_code: bool, config_dir: str | None
) -> Iterator[str | None]:
    """Give Hydra `path` itself, or for a run a folder with an inert copy of its config.

    Hydra would also take the run's subfolders for config groups.
    """
    if not path or not any(Path(path, file).exists() for file in _OF_A_RUN):
        yield path
        return
    file = Path(path, f"{(name or 'config').removesuffix('.yaml')}.yaml")
    try:
        stored = yaml.safe_load(file.read_text(encoding="utf-8"))
        config = {key: value for key, value in stored.items() if key not in _FOR_HYDRA}
        require_trust(Path(path), config, trust_code, _modules_in(config_dir, Path(path)))
        text = as_yaml({key: _inert(value) for key, value in config.items()})
    except (OSError, ValueError, AttributeError, RecursionError, yaml.YAMLError) as error:
        raise UserError(f"{file} is missing or damaged. Copy the run again.") from error
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, file.name).write_text(text, encoding="utf-8")
        yield scratch


def literal(text: str) -> str:
    """Escape a text, so that OmegaConf reads no interpolation in it."""
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", text)


def _modules_in(config_dir: str | None, run: Path) -> set[str]:
    """Return the modules in --config-dir, which the user trusts unless they are the run's own."""
    if not config_dir:
        return set()
    folder = Path(config_dir).resolve()
    if folder.is_relative_to(run.resolve()):
        return set()
    packages = {file.parent.name for file in folder.glob("*/__init__.py")}
    modules = packages | {file.stem for file in folder.glob("*.py")}
    return modules - {file.stem for file in run.iterdir()}


def _inert(node: object) -> object:
    if isinstance(node, dict):
        return {key: _inert(value) for key, value in node.items()}
    if isinstance(node, list):
        return list(map(_inert, node))
    return literal(node) if isinstance(node, str) else node


def _outside_code(node: object) -> Iterator[str]:
    """Yield the name of each class or file that building this config would run."""
    if isinstance(node, dict) and "_target_" in node:
        target = str(node["_target_"])
        if not _OWN_CLASS.fullmatch(target):
            yield target
        elif "network" in node:  # backbone=custom imports it
            yield str(node["network"])
        elif "estimator" in node:  # method=sklearn, whose model is a pickle
            yield from (str(node["estimator"]), "its pickle")
    if isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            yield from _outside_code(child)
