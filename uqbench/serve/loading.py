"""Restore a run's fitted model, without its data or the cache, and without trusting it."""

import pickle
from collections.abc import Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

from yaml import YAMLError

from uqbench.config.build import build
from uqbench.config.stored import require_trust
from uqbench.core.method import Method
from uqbench.core.network import Backbone
from uqbench.core.options import Options
from uqbench.core.posthoc import Calibrator, Score
from uqbench.engine.devices import choose_device
from uqbench.engine.saved_model import SavedModel
from uqbench.engine.text_stem import ENCODER_FILE
from uqbench.posthoc.composed import compose
from uqbench.results.folder import RunFolder
from uqbench.results.record import Failed, Finished
from uqbench.serve.fitted_model import FittedModel
from uqbench.serve.opened import SOURCE_FILE, OpenedRun
from uqbench.system.errors import UserError, readable
from uqbench.system.user_code import code_folders, importing_from


@dataclass(frozen=True, kw_only=True)
class _ModelOptions(Options):
    """The part of a config that a saved model is rebuilt from."""

    method: Method
    backbone: Backbone
    score: Score | None = None
    calibrator: Calibrator | None = None


def load(
    run_dir: str | PathLike[str], *overrides: str, device: str = "cpu", trust_code: bool = False
) -> FittedModel:
    """The model that a run fitted. Overrides such as "metrics.alpha=0.05" set its thresholds anew.

    A run of your own method or network names code outside uqbench, which is imported only with
    `trust_code=True`. Raises `UserError` if the run cannot be loaded.
    """
    return FittedModel(open_run(run_dir, overrides, device, trust_code, config_dir=None))


def open_run(
    run_dir: str | PathLike[str],
    overrides: Sequence[str],
    device: str,
    trust_code: bool,
    config_dir: str | Path | None,
) -> OpenedRun:
    folder = RunFolder(Path(run_dir).expanduser())
    import_dirs, record = code_folders(config_dir) if trust_code else (), _record_of_model(folder)
    with importing_from(import_dirs):
        model = restore(folder, *stored_options(folder, trust_code), device)
        source = _source(folder, record, trust_code) if SOURCE_FILE in record.files else None
    return replace(OpenedRun.of(folder, record, model, import_dirs, overrides), source=source)


def _source(folder: RunFolder, record: Finished, trust_code: bool) -> Any:
    require_trust(folder.path, {"_target_": SOURCE_FILE}, trust_code)
    with readable(file := folder.path / SOURCE_FILE, "a pickle that today's libraries open"):
        if not folder.is_whole(SOURCE_FILE, record):
            raise UserError(f"{file} is damaged. Copy the model again.")
        return pickle.loads(file.read_bytes())


def stored_options(folder: RunFolder, trust_code: bool) -> tuple[Method, Backbone]:
    try:
        config = folder.config()
        nodes = {group: config[group] for group in ("method", "backbone")}
        nodes |= {group: config.get(group) for group in ("score", "calibrator")}
        require_trust(folder.path, nodes, trust_code)
    except (OSError, ValueError, YAMLError, KeyError, TypeError, RecursionError) as error:
        raise UserError(
            f"{folder.path / 'config.yaml'} is missing or damaged. Copy the run again, or repeat "
            "it."
        ) from error
    stored = build(_ModelOptions, nodes)
    return compose(stored.method, stored.score, stored.calibrator), stored.backbone


def restore(folder: RunFolder, method: Method, backbone: Backbone, device: str) -> SavedModel:
    chosen = choose_device(device)
    record = folder.finished_record()  # `check_method` saves a model without one
    for name in (folder.model_file.name, ENCODER_FILE):
        if record and name in record.files and not folder.is_whole(name, record):
            raise UserError(f"{folder.path / name} is damaged. Copy the run again, or repeat it.")
    try:
        return SavedModel.load(folder.model_file, method, backbone, chosen)
    except (UserError, MemoryError):
        raise
    except Exception as error:  # torch has many errors for a file that it cannot or will not read
        raise UserError(
            f"{folder.model_file} is damaged, or does not fit config.yaml and today's code "
            f"({type(error).__name__}). Copy the run again, or repeat it."
        ) from error


def _record_of_model(folder: RunFolder) -> Finished:
    if not (folder.path / "run.json").is_file():
        inner = next(iter(sorted(folder.path.glob("**/seed*/run.json"))), None)
        hint = f" Give one run, such as {inner.parent}" if inner else ""
        raise UserError(f"{folder.path} is not a run folder: it has no run.json.{hint}")
    record = folder.record()
    if isinstance(record, Failed):
        raise UserError(f"{folder.path} has no model, since the run failed: {record.error}")
    if not folder.model_file.is_file():
        raise UserError(
            f"{folder.path} has no model.pt. Copy the whole run folder; a run that uqbench score "
            "imported holds predictions only."
        )
    return record
