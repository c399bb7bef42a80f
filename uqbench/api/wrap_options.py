"""The overrides that `wrap` takes. Nothing is trained, so most of a run's would do nothing."""

from collections.abc import Sequence

from uqbench.config.overrides import key_of
from uqbench.system.errors import UserError

# Each stands for the keys below it, too.
_OF_ANY = (
    "metrics", "seed", "output_dir", "data_dir", "device", "threads", "force", "figures",
    "figure_grid", "examples", "wandb", "method.name", "method.ood_score", "method.error_score",
    "dataset.name", "dataset.label", "dataset.target", "dataset.drop", "dataset.categorical",
    "dataset.numeric", "dataset.text", "dataset.max_categories", "dataset.standardise",
    "dataset.missing", "dataset.keep_case", "dataset.decimal", "dataset.group", "dataset.time",
    "dataset.time_as_input", "dataset.test", "dataset.val", "dataset.cal", "dataset.split_seed",
    "dataset.test_groups", "dataset.holdout_column",
)  # fmt: skip
_OF_A_FILE = ("dataset.header", "dataset.encoding", "dataset.sheet")
_OF_PREDICTIONS = ("dataset.ood", "dataset.val_ood")  # such files need the predictions too
_OF_TEXTS = ("backbone",)  # it encodes them for the OOD flag


def require_effect(
    overrides: Sequence[str], *, is_file: bool, is_text: bool, has_object: bool
) -> None:
    """Refuse an override that `wrap` would ignore, or could not honour."""
    keys = list(map(key_of, overrides))
    taken: list[str] = list(_OF_ANY)
    if is_file:
        taken += _OF_A_FILE
    if not has_object:
        taken += _OF_PREDICTIONS
    if is_text or "dataset.text" in keys:
        taken += _OF_TEXTS
    for key in keys:
        if not any(key == name or key.startswith(f"{name}.") for name in taken):
            raise UserError(
                f"wrap does not take {key}, since it trains nothing and measures one model on one "
                "table. Leave it out. It takes metrics.*, output_dir, and the dataset.* options "
                "that read or split the table."
            )
