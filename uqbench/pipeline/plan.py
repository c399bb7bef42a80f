"""From overrides to the requests for each job. Nothing here imports torch."""

import secrets
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import Any

from uqbench.config.composer import Composer, Launcher
from uqbench.config.user_code import code_folders

_PLACEMENT = ("output_dir=", "force=", "wandb.", "hydra.", "hydra/", "+hydra.")


@dataclass(frozen=True)
class Objects:
    """What a Python caller hands over in place of files."""

    data: Any = None  # a DataFrame, or arrays by name
    classes: Mapping[str, type] = field(default_factory=dict)  # by `_target_`
    config_dir: Path | None = None  # holds a YAML file for each class


@dataclass(frozen=True)
class Request:
    """A job as it was asked for. It can travel to another process."""

    config: dict[str, Any]
    overrides: list[str]
    command: str  # reproduces this job alone
    invocation: str  # the same for all jobs of a sweep
    import_dirs: tuple[str, ...] = ()  # where the user's own code lives
    objects: Objects = field(default_factory=Objects)
    in_sweep: bool = False
    is_optional: bool = False  # a pattern chose its method, so it is left out if it does not apply
    number: int = 0  # among jobs that run in parallel
    threads: int | None = None  # this job's share of the cores


@dataclass(frozen=True)
class Plan:
    requests: list[Request]
    launcher: Launcher | None  # None for a single run


def make_plan(
    overrides: Sequence[str],
    *,
    sweeps: bool | None,
    config_dir: str | None = None,
    config_path: str | None = None,
    config_name: str | None = None,
    objects: Objects | None = None,
) -> Plan:
    """With `sweeps=None`, it is a sweep only if a preset says so."""
    objects = objects or Objects()
    composer = Composer(config_dir, config_path, config_name, objects.config_dir)
    master = composer.master(overrides)
    is_preset = composer.is_sweep_preset(master)
    is_sweep = is_preset if sweeps is None else sweeps
    if is_sweep:
        jobs = composer.sweep(master, overrides)
    else:
        jobs = [(list(overrides), composer.single(overrides))]

    words = ["uqbench", "--run"] if is_preset else ["uqbench"]
    for flag, value in {"dir": config_dir, "path": config_path, "name": config_name}.items():
        words += [f"--config-{flag}", value] if value else []
    invocation = f"{datetime.now():%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"
    by_pattern = is_sweep and composer.chooses_method_by_pattern(master, overrides)
    folders, requests = code_folders(config_dir), []
    for own, config in jobs:
        shaping = [override for override in own if not override.startswith(_PLACEMENT)]
        command = shlex.join(words + shaping)
        request = Request(config, shaping, command, invocation, folders, objects, is_sweep)
        requests.append(replace(request, is_optional=by_pattern))
    return Plan(requests, composer.launcher(master) if is_sweep else None)
