"""Load a run's model from its folder, without its data or the cache, and without trusting it."""

import pickle
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from yaml import YAMLError

from uqbench.config.build import build
from uqbench.config.stored import require_trust
from uqbench.config.threshold_overrides import override_settings
from uqbench.core.labelled import LABELLED_FILE, LabelledRows
from uqbench.core.method import Method
from uqbench.core.network import Backbone
from uqbench.core.options import Options
from uqbench.core.posthoc import Calibrator, Score
from uqbench.core.profile import Profile
from uqbench.core.seen import SEEN_FILE, SeenRows
from uqbench.engine.devices import choose_device
from uqbench.engine.encoder_file import EncoderFile
from uqbench.engine.inference import InferenceModule, read_checkpoint
from uqbench.maths.precision import to_device
from uqbench.metrics.subgroups import GroupReport
from uqbench.posthoc.composed import compose
from uqbench.results.folder import RunFolder
from uqbench.results.notices import stored_notices
from uqbench.results.record import ENCODER_FILE, Failed, Finished
from uqbench.results.result import Result
from uqbench.runtime.thresholds import Thresholds
from uqbench.serve.model import HELD_OUT_SPLITS, PROFILE_FILE, WRAPPED_FILE, Model
from uqbench.serve.upgrade import StoredModel, upgrade, upgrade_config
from uqbench.system.errors import UserError, readable
from uqbench.system.user_code import code_folders, importing_from

if TYPE_CHECKING:
    from uqbench.serve.source import Source


@dataclass(frozen=True, kw_only=True)
class _ModelOptions(Options):
    """The part of a config that a saved model is rebuilt from."""

    method: Method
    backbone: Backbone
    score: Score | None = None
    calibrator: Calibrator | None = None


def load(
    run_dir: str | PathLike[str], *overrides: str, device: str = "cpu", trust_code: bool = False
) -> Model:
    """Return the model that a run fitted, or raise `UserError` if it cannot be loaded.

    Args:
        run_dir: The run's folder, which holds run.json and model.pt.
        overrides: Settings such as "metrics.alpha=0.05", for which the thresholds are fitted anew.
        device: "cpu", "auto", "cuda" or "mps".
        trust_code: Whether to import the code outside uqbench that the run names. A run of your
            own method, network or estimator needs this, and so does a wrapped object.

    Example:
        model = uqbench.load("outputs/chosen", "metrics.max_error=0.02")
        model.predict("new.csv").to_frame()
    """
    return open_run(run_dir, overrides, device, trust_code, config_dir=None)


def open_run(
    run_dir: str | PathLike[str],
    overrides: Sequence[str],
    device: str,
    trust_code: bool,
    config_dir: str | Path | None,
) -> Model:
    """Load a model as `load` does, and also look for the user's own code in `config_dir`."""
    folder = RunFolder(Path(run_dir).expanduser())
    import_dirs = code_folders(config_dir) if trust_code else ()
    record = _read_record(folder)
    with importing_from(import_dirs):
        method, backbone = _read_options(folder, trust_code)
        if WRAPPED_FILE in record.files:  # a pickle can run any code, as an outside class can
            require_trust(folder.path, {"_target_": WRAPPED_FILE}, trust_code)
        model = _rebuild(folder, record, method, backbone, device, import_dirs)
    return _apply_overrides(model, overrides, folder)


def load_own_run(
    folder: RunFolder,
    method: Method,
    backbone: Backbone,
    overrides: Sequence[str] = (),
    device: str = "cpu",
    import_dirs: tuple[str, ...] = (),
) -> Model:
    """Load a run whose method and backbone the caller holds, and which it therefore trusts."""
    with importing_from(import_dirs):
        model = _rebuild(folder, _read_record(folder), method, backbone, device, import_dirs)
    return _apply_overrides(model, overrides, folder)


def _read_record(folder: RunFolder) -> Finished:
    """Return the record of a run that has a model, or else say why it has none."""
    if not (folder.path / "run.json").is_file():
        patterns = ("chosen/run.json", "runs/**/seed*/run.json", "**/seed*/run.json")
        inside = next((file for glob in patterns for file in sorted(folder.path.glob(glob))), None)
        hint = f" Give one run, such as {inside.parent}" if inside else ""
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


def _read_options(folder: RunFolder, trust_code: bool) -> tuple[Method, Backbone]:
    """Build the run's method, with its score and its calibrator, and its backbone."""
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
    options = build(_ModelOptions, upgrade_config(nodes))
    return compose(options.method, options.score, options.calibrator), options.backbone


def _rebuild(
    folder: RunFolder,
    record: Finished,
    method: Method,
    backbone: Backbone,
    device_name: str,
    import_dirs: tuple[str, ...],
) -> Model:
    """Read the folder, bring it to today's format, and make the model of it."""
    device = choose_device(device_name)
    stored = _read_files(folder, record)
    with _checkpoint_errors_as_user_errors(folder):
        stored = upgrade(stored)
        checkpoint = stored.checkpoint
        encoder = stored.encoder
        if backbone.has_stem and encoder is None:
            file = folder.path / ENCODER_FILE
            encoder = EncoderFile(file.read_bytes(), origin=file)
        module = InferenceModule.restore(checkpoint, method, backbone, device, encoder)
        if stored.unfamiliarity is not None:
            module.unfamiliarity = to_device(stored.unfamiliarity, device)
        thresholds = Thresholds.from_dict(checkpoint["thresholds"])
    return Model(
        module=module,
        thresholds=thresholds,
        profile=stored.profile,
        result=stored.result,
        seen=stored.seen,
        labelled=stored.labelled,
        wrapped=stored.wrapped,
        import_dirs=import_dirs,
        damaged_files=tuple(folder.path / name for name in stored.damaged_files),
        has_rounded_profile=stored.has_rounded_profile,
    )


def _read_files(folder: RunFolder, record: Finished) -> StoredModel:
    """Read all that a model needs of its folder. It can do without the files about its data."""
    for name in (folder.model_file.name, ENCODER_FILE):
        if name in record.files and not folder.is_whole(name, record):
            raise UserError(f"{folder.path / name} is damaged. Copy the run again, or repeat it.")
    with _checkpoint_errors_as_user_errors(folder):
        checkpoint = read_checkpoint(folder.model_file)

    def is_whole(name: str) -> bool:
        return name in record.files and folder.is_whole(name, record)

    damaged_files = []
    profile = Profile()
    if is_whole(PROFILE_FILE):
        profile = Profile.restore(folder.profile())
    else:
        damaged_files.append(PROFILE_FILE)
    seen = None
    if is_whole(SEEN_FILE):
        seen = SeenRows.from_bytes((folder.path / SEEN_FILE).read_bytes())
    elif SEEN_FILE in record.files:
        damaged_files.append(SEEN_FILE)
    labelled = None
    if is_whole(LABELLED_FILE):
        labelled = LabelledRows.from_bytes((folder.path / LABELLED_FILE).read_bytes())
    elif LABELLED_FILE in record.files:
        damaged_files.append(LABELLED_FILE)
    held_out = {}
    for split in HELD_OUT_SPLITS:
        name = f"predictions/{split}.npz"
        if is_whole(name):
            held_out[split] = folder.predictions(split)
        elif name in record.files:
            damaged_files.append(name)

    result = Result(
        record=record,
        config=folder.config(),
        predictions=held_out,
        metric_rows=folder.metrics() if is_whole("metrics.csv") else (),
        warnings=stored_notices(record),
        groups=folder.groups() if is_whole("groups.json") else GroupReport(),
        history=folder.history() if is_whole("history.csv") else (),
    )
    wrapped = _read_wrapped(folder, record) if WRAPPED_FILE in record.files else None
    return StoredModel(result, checkpoint, profile, seen, labelled, wrapped, tuple(damaged_files))


def _read_wrapped(folder: RunFolder, record: Finished) -> "Source":
    """Unpickle a wrapped object. That runs code, so the caller must trust the folder."""
    file = folder.path / WRAPPED_FILE
    with readable(file, "a pickle that today's libraries open"):
        if not folder.is_whole(WRAPPED_FILE, record):
            raise UserError(f"{file} is damaged. Copy the model again.")
        return pickle.loads(file.read_bytes())


@contextmanager
def _checkpoint_errors_as_user_errors(folder: RunFolder) -> Iterator[None]:
    """Turn torch's many errors for a file that it cannot or will not load into one `UserError`."""
    try:
        yield
    except (UserError, MemoryError):
        raise
    except Exception as error:
        raise UserError(
            f"{folder.model_file} is damaged, or does not fit config.yaml and today's code "
            f"({type(error).__name__}). Copy the run again, or repeat it."
        ) from error


def _apply_overrides(model: Model, overrides: Sequence[str], folder: RunFolder) -> Model:
    """Return the model with the thresholds that its held-out predictions give for the overrides."""
    stored_settings = model.result.config["metrics"]
    settings, needs_held_out = override_settings(stored_settings, overrides, model.task)
    if not overrides:
        return model
    model = model.with_settings(settings)
    if not needs_held_out:
        return model
    needed_splits = ["cal", "val"] if settings.max_error else ["cal"]
    for split in needed_splits:
        if split not in model.held_out:
            raise UserError(
                f"These thresholds need the predictions on {split}, which {folder.path} lacks. "
                f"Copy the whole run, repeat it with dataset.{split} above 0, or give uqbench "
                "calibrate some labelled rows."
            )
    return model.with_thresholds_from(model.held_out)
