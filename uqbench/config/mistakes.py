"""Says what is wrong with an override, and which option it may have meant."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import cast

from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from uqbench.config import CONF
from uqbench.config.build import suggestion, unknown_option
from uqbench.core.options import Config
from uqbench.system.errors import UserError


def flat_options(config: Config | DictConfig, prefix: str = "") -> dict[str, object]:
    """Return each option and each group of options, by its dotted name."""
    if isinstance(config, DictConfig):
        config = cast(Config, OmegaConf.to_container(config))
    options: dict[str, object] = {}
    for key, value in config.items():
        if not str(key).startswith("_") and key != "hydra":
            options[f"{prefix}{key}"] = value
            if isinstance(value, dict):
                options |= flat_options(value, f"{prefix}{key}.")
    return options


def refused_option(key: str, known: set[str]) -> UserError:
    """Return the error for an unknown option, which names the choices that do have it."""
    group, _, name = key.partition(".")
    files = sorted((CONF / group).glob("*.yaml")) if name else []
    if owners := [f"{group}={file.stem}" for file in files if name in _options_in(file)]:
        return UserError(f"There is no option {key} here. It belongs to {', '.join(owners)}.")
    return unknown_option(key, _siblings(key, known))


def no_effect(option: object, reason: str) -> UserError:
    return UserError(f"{option} has no effect, since {reason}. Leave it out.")


def _options_in(file: Path) -> set[str]:
    content = cast(DictConfig, OmegaConf.load(file))
    return set(flat_options(content.get(file.parent.name, content)))


def _siblings(key: str, known: set[str]) -> set[str]:
    """Return the options that `key` may have meant: its name in a group, or its own group's."""
    parent = key.rpartition(".")[0]
    elsewhere = {other for other in known if other.endswith(f".{key}")}
    beside = {other for other in known if other.rpartition(".")[0] == parent}
    return elsewhere or beside or {other for other in known if "." not in other}


@contextmanager
def readable_errors() -> Iterator[None]:
    """Turn the errors of Hydra, OmegaConf and YAML into short messages."""
    try:
        yield
    except OverrideParseException as error:
        key = error.override.partition("=")[0]
        raise UserError(
            f"Cannot read the override {error.override}. Write key=value, and give a value with "
            f"special characters two layers of quotes: \"{key}='...'\"."
        ) from error
    except MissingConfigException as error:
        group, _, name = (error.missing_cfg_file or "").rpartition("/")
        if not error.options:
            raise UserError(str(error).splitlines()[0]) from error
        raise UserError(f"There is no {group}={name}. {suggestion(name, error.options)}") from error
    except (HydraException, OmegaConfBaseException, YAMLError, ValueError) as error:
        raise UserError(" ".join(str(error).splitlines()[:2])) from error
