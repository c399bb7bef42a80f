"""Bring a model that an earlier release stored into today's form, as it is loaded.

Nothing else in the package asks which format a model has. The folder itself is left as it is, and
a model that is saved again keeps its format's number, so every step here can be repeated.
"""

import re
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import nn

from uqbench.core.data import Preprocessing
from uqbench.core.histograms import Histogram
from uqbench.core.labelled import LabelledRows
from uqbench.core.profile import Profile
from uqbench.core.seen import SeenRows
from uqbench.engine.batches import Scaling
from uqbench.engine.cache import entry_bytes
from uqbench.engine.encoder_file import EncoderFile
from uqbench.engine.inference import Checkpoint, restore_task
from uqbench.metrics.ood_flag import AMBIGUITY_SCORES
from uqbench.metrics.scoring import fit_thresholds
from uqbench.metrics.settings import DeclaredScores
from uqbench.posthoc.unfamiliarity import SCORE_PER_RANGE, Bounds
from uqbench.results.result import Result
from uqbench.runtime.columns import Categories
from uqbench.runtime.spelling import tidy
from uqbench.runtime.thresholds import Thresholds
from uqbench.serve.model import PROFILE_FILE

if TYPE_CHECKING:
    from uqbench.serve.source import Source

_FAR_DEVIATIONS = 10  # at most 1% of any column lies beyond, by Chebyshev's inequality
# Up to format 2, a method that was given as an instance was stored by the path of its module.
_FORMER_MODULES = re.compile(
    r"^(uqbench\.methods\.regression\.)(?:forest|gp|table_network|variants)\."
)


@dataclass(frozen=True)
class StoredModel:
    """What a run folder holds of its model, once read and before any module is rebuilt."""

    result: Result  # with the predictions on the held-out splits
    checkpoint: Checkpoint
    profile: Profile
    seen: SeenRows | None
    labelled: LabelledRows | None
    wrapped: "Source | None"
    damaged_files: tuple[str, ...]  # by name, with any that is missing
    # Only an upgrade sets these.
    encoder: EncoderFile | None = None  # for a folder without its file
    unfamiliarity: nn.Module | None = None  # for a checkpoint that has none
    has_rounded_profile: bool = False


def upgrade(stored: StoredModel) -> StoredModel:
    """Return the stored model in today's form, one format after the other."""
    stored_format = stored.result.record.format
    if stored_format <= 1:
        stored = _from_format_1(stored)
    if stored_format <= 2:
        stored = _from_format_2(stored)
    return _with_encoder_apart(stored)


def upgrade_config(node: object) -> object:
    """Return a stored config, or a part of one, with today's path for each class that has moved."""
    if not isinstance(node, dict):
        return node
    upgraded = {name: upgrade_config(value) for name, value in node.items()}
    if "_target_" in node:
        upgraded["_target_"] = _FORMER_MODULES.sub(r"\1", str(node["_target_"]))
    return upgraded


def _with_encoder_apart(stored: StoredModel) -> StoredModel:
    """Take a frozen image encoder out of the checkpoint, where each run once had a copy."""
    weights, state = {}, {}
    for key, tensor in stored.checkpoint["state"].items():
        if key.startswith("stem."):
            weights[key.removeprefix("stem.")] = tensor
        else:
            state[key] = tensor
    if not weights:
        return stored
    checkpoint = stored.checkpoint.copy()
    checkpoint["state"] = state
    encoder = EncoderFile(entry_bytes({"weights": weights}))
    return replace(stored, checkpoint=checkpoint, encoder=encoder)


def _from_format_1(stored: StoredModel) -> StoredModel:
    """Add the modality, today's thresholds, and a flag for inputs outside the training range."""
    checkpoint = stored.checkpoint.copy()
    # Release 951dc97 stored no modality and no profile, and knew only images and vectors.
    if "modality" not in checkpoint["task"]:
        task = checkpoint["task"].copy()
        task["modality"] = "image" if len(task["input_shape"]) == 3 else "vector"
        checkpoint["task"] = task
    record = stored.result.record
    damaged_files = stored.damaged_files
    if PROFILE_FILE not in record.files:
        damaged_files = tuple(name for name in damaged_files if name != PROFILE_FILE)
    # If it was saved again since, it holds the bounds of an earlier upgrade.
    checkpoint["state"] = {
        key: tensor
        for key, tensor in checkpoint["state"].items()
        if not key.startswith("unfamiliarity.")
    }

    thresholds = Thresholds.from_dict(checkpoint["thresholds"])
    held_out = stored.result.predictions
    if "val" in held_out and "cal" in held_out:
        declared = DeclaredScores(record.ood_score, record.score_for_errors)
        settings = stored.result.settings.with_cost_matrix(restore_task(checkpoint))
        thresholds = fit_thresholds(held_out, declared, settings, thresholds.grouping)

    is_standardised = bool(record.options["dataset"].get("standardise"))
    bounds = _training_bounds(checkpoint, stored.profile.histograms, is_standardised)
    if bounds is not None:
        # This flags a value that lies further outside the training range than that is wide.
        threshold = max(thresholds.ood.unfamiliarity_threshold or 0, SCORE_PER_RANGE)
        flag = replace(thresholds.ood, unfamiliarity_threshold=threshold)
        if record.ood_score in AMBIGUITY_SCORES:
            flag = replace(flag, score_threshold=None)
        thresholds = replace(thresholds, ood=flag)
    checkpoint["thresholds"] = thresholds.to_dict()
    return replace(stored, checkpoint=checkpoint, damaged_files=damaged_files, unfamiliarity=bounds)


def _training_bounds(
    checkpoint: Checkpoint, histograms: tuple[Histogram, ...], is_standardised: bool
) -> Bounds | None:
    """Return the range of each training input, or None if the folder does not tell it."""
    task = restore_task(checkpoint)
    if task.modality != "vector":
        return None
    (width,) = task.input_shape
    if not histograms:
        if not is_standardised:
            return None
        # The flag starts one width, 2 * high, beyond the range, and so at 3 * high.
        high = torch.full((width,), _FAR_DEVIATIONS / 3)
        return Bounds().set(-high, high, {})

    category_counts = {}
    if layout := task.layout:
        ranges = np.tile([[0.0], [1.0]], width)  # [2, width]; this suits one-hot inputs
        for column, span, histogram in zip(layout.columns, layout.spans, histograms, strict=True):
            if not isinstance(column, Categories):
                ranges[:, span[0]] = (_range(histogram) - column.mean) / column.deviation
            elif not column.pools_rare:
                category_counts[span] = torch.tensor(histogram.counts)
    elif len(histograms) == width:
        ranges = np.column_stack([_range(histogram) for histogram in histograms])
    else:
        return None
    scaling = Scaling(Preprocessing(**checkpoint["preprocessing"]), torch.device("cpu"))
    low, high = scaling(torch.tensor(ranges, dtype=torch.float32))
    return Bounds().set(low, high, category_counts)


def _range(histogram: Histogram) -> np.ndarray:
    """Return the least and the greatest value, or zeros for a column that had only gaps."""
    return np.take(histogram.edges or [0], [0, -1])


def _from_format_2(stored: StoredModel) -> StoredModel:
    """Keep the scores and the profile as they were computed, and give a wrapped object a schema."""
    checkpoint = stored.checkpoint.copy()
    checkpoint["divides_entropy"] = False
    wrapped = stored.wrapped
    if wrapped is not None and "schema" not in vars(wrapped):
        wrapped = _with_schema(wrapped)
    return replace(stored, checkpoint=checkpoint, wrapped=wrapped, has_rounded_profile=True)


def _with_schema(source: "Source") -> "Source":
    """Rebuild a source that was pickled with its columns' dtypes and categories."""
    import pandas as pd  # slow to import

    from uqbench.core.frames import ColumnType, Schema

    fields = dict(vars(source))
    dtypes, categories = fields.pop("dtypes"), fields.pop("categories")
    columns = {}
    for label, dtype in dtypes.items():
        levels = categories.get(label, [])
        column = ColumnType.of_series(label, pd.Series(levels, dtype=dtype))
        spellings = tuple(level for level in levels if isinstance(level, str))
        columns[tidy(str(label))] = replace(column, spellings=spellings)
    schema = Schema(columns, always_respells=True)
    takes_texts = source.shape == () and "text" in columns and columns["text"].kind == "text"
    if takes_texts:
        schema = schema.with_text("text")
    return type(source)(schema=schema, **fields)
