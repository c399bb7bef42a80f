"""All that a loaded model needs of its run folder, read at once since the folder may move."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import yaml

from uqbench.config.build import build
from uqbench.config.user_code import importing_from
from uqbench.core.roles import Role
from uqbench.engine.devices import exact
from uqbench.engine.saved_model import SavedModel
from uqbench.metrics.outputs import Outputs, outputs_of
from uqbench.metrics.scoring import thresholds
from uqbench.metrics.settings import Declared, MetricSettings
from uqbench.results.folder import RunFolder
from uqbench.results.record import Finished
from uqbench.system.errors import UserError


@dataclass(frozen=True, eq=False)
class OpenedRun:
    model: SavedModel
    record: Finished
    import_dirs: tuple[str, ...]
    profile: dict[str, Any]  # of the training inputs
    held_out: dict[str, Outputs]  # the predictions on val and cal, where the run has them
    label_column: str | None

    @classmethod
    def of(
        cls,
        folder: RunFolder,
        record: Finished,
        model: SavedModel,
        import_dirs: tuple[str, ...],
        overrides: Sequence[str] = (),
    ) -> "OpenedRun":
        def has(name: str) -> bool:
            return name in record.files and folder.is_whole(name, record)

        held_out = {n: folder.predictions(n) for n in ("val", "cal") if has(f"predictions/{n}.npz")}
        profile, dataset = folder.profile() if has("inputs.json") else {}, record.options["dataset"]
        label = dataset.get("target") or dataset.get("label")
        opened = cls(model, record, import_dirs, profile, held_out, label)
        if overrides:
            settings = _overridden(folder.settings(), overrides)
            settings.require_fit(model.task, can_calibrate=True)
            if lacking := {"cal", *["val"] * bool(settings.max_error)} - held_out.keys():
                raise UserError(
                    f"These thresholds need the predictions on {min(lacking)}, which {folder.path} "
                    f"lacks. Copy the whole run, or repeat it with dataset.{min(lacking)} above 0."
                )
            model.thresholds = thresholds(held_out, opened.declared, settings)
        return opened

    @property
    def declared(self) -> Declared:
        return Declared(self.record.ood_score, self.record.score_for_errors)

    @property
    def thresholds(self) -> dict[str, Any]:
        return dict(self.model.thresholds or {})

    @contextmanager
    def running(self) -> Iterator[None]:
        """A user's code may import as it predicts."""
        with importing_from(self.import_dirs), exact(self.model.device):
            yield

    def outputs(
        self, values: np.ndarray, note: Callable[[str], object] = lambda _: None
    ) -> Outputs:
        """From inputs as a split holds them."""
        with self.running():
            arrays = self.model.predict(values, note).arrays()
        unknown = {"labels": np.zeros(len(values), int), "ids": np.arange(len(values))}
        return outputs_of(Role.TEST, {k: v.numpy(force=True) for k, v in arrays.items()} | unknown)


def _overridden(settings: MetricSettings, overrides: Sequence[str]) -> MetricSettings:
    values = asdict(settings)
    for override in overrides:
        key, has_value, text = str(override).partition("=")
        if not (has_value and key.startswith("metrics.")):
            raise UserError(
                f"{override} cannot be set on a stored model. Only its thresholds can, as in "
                "metrics.alpha=0.05."
            )
        try:
            values[key.removeprefix("metrics.")] = yaml.safe_load(text)
        except yaml.YAMLError:
            values[key.removeprefix("metrics.")] = text
    return build(MetricSettings, values, "metrics")
