"""All that a loaded model needs of its run folder, read at once since the folder may move."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np
import yaml

from uqbench.config.build import build
from uqbench.config.user_code import importing_from
from uqbench.core.data import Task
from uqbench.core.histograms import Histogram
from uqbench.core.levels import LEVELS
from uqbench.data.readers.inputs import FileReader
from uqbench.engine.devices import exact
from uqbench.engine.saved_model import SavedModel
from uqbench.metrics.outputs import Outputs
from uqbench.metrics.scoring import thresholds
from uqbench.metrics.settings import Declared, MetricSettings
from uqbench.metrics.warnings import why_all_are_deferred
from uqbench.results.folder import RunFolder
from uqbench.results.record import Finished
from uqbench.runtime.rules import Answers, Arrays, Rules
from uqbench.serve.format_1 import add_bounds
from uqbench.system.errors import UserError
from uqbench.system.wording import in_words

_THRESHOLDS = ("metrics.alpha", "metrics.false_alarm_rate")
_OF_CLASSES = ("metrics.conformal", "metrics.empty_sets", "metrics.max_error")


@dataclass(frozen=True, eq=False)
class OpenedRun:
    model: SavedModel
    record: Finished
    import_dirs: tuple[str, ...]
    profile: dict[str, Any]  # of the training inputs
    held_out: dict[str, Outputs]  # the predictions on val, cal and test, where the run has them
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

        splits = [name for name in ("val", "cal", "test") if has(f"predictions/{name}.npz")]
        held_out = {name: folder.predictions(name) for name in splits}
        profile, dataset = folder.profile() if has("inputs.json") else {}, record.options["dataset"]
        label = dataset.get("target") or dataset.get("label")
        opened = cls(model, record, import_dirs, profile, held_out, label)
        is_dated = model.unfamiliarity is None
        if overrides or (is_dated and {"val", "cal"} <= held_out.keys()):
            settings = _overridden(folder.settings(), overrides, model.task)
            if lacking := {"cal", *["val"] * bool(settings.max_error)} - held_out.keys():
                raise UserError(
                    f"These thresholds need the predictions on {min(lacking)}, which {folder.path} "
                    f"lacks. Copy the whole run, or repeat it with dataset.{min(lacking)} above 0."
                )
            model.thresholds = thresholds(held_out, opened.declared, settings)
        if is_dated:
            add_bounds(model, record, opened.histograms)
        return opened

    @cached_property
    def reader(self) -> FileReader:
        return FileReader.of(self.model.task, self.model.preprocessing)

    @cached_property
    def histograms(self) -> list[Histogram]:
        """Of the training inputs."""
        return [Histogram(**stored) for stored in self.profile.get("tallies", ())]

    @property
    def declared(self) -> Declared:
        return Declared(self.record.ood_score, self.record.score_for_errors)

    @property
    def rules(self) -> Rules:
        return Rules(dict(self.model.thresholds or {}), *self.declared)

    @contextmanager
    def running(self) -> Iterator[None]:
        """A user's code may import as it predicts."""
        with importing_from(self.import_dirs), exact(self.model.device):
            yield

    def outputs(
        self, values: np.ndarray, note: Callable[[str], object] = lambda _: None
    ) -> dict[str, np.ndarray]:
        """From inputs as a split holds them."""
        with self.running():
            arrays = self.model.predict(values, note).arrays()
        levels = {"levels": np.array(LEVELS)} if "quantiles" in arrays else {}
        return {name: array.numpy(force=True) for name, array in arrays.items()} | levels

    def answers(self, outputs: Arrays, is_bad: np.ndarray, is_stray: np.ndarray | None) -> Answers:
        answers, limits = self.rules.answers(outputs, is_bad, is_stray), self.rules.thresholds
        if self.model.task.target and answers.interval is None:  # the method's own, without cal
            from uqbench.metrics.distributions import distribution_of  # SciPy is slow to import

            levels = limits["alpha"] / 2, 1 - limits["alpha"] / 2
            ends = map(distribution_of(answers.outputs).quantile, levels)
            low, high = (end.clip(min=limits.get("floor", -np.inf)) for end in ends)
            return answers._replace(interval=(low, high))
        return answers

    def threshold_warnings(self) -> Iterator[str]:
        limits = self.rules.thresholds
        effects = {
            "lac": "every conformal set holds all classes",
            "reach": "every interval is endless",
        }
        effects |= {} if "unfamiliar" in limits else {"ood": "no input is flagged OOD"}
        for name, effect in effects.items():
            if limits.get(name) == math.inf:
                yield f"The run's cal split was so small that {effect}. Raise dataset.cal."
        if limits.get("defer") == -math.inf and {"val", "cal"} <= self.held_out.keys():
            why = why_all_are_deferred(self.held_out, self.rules.error_score, limits["max_error"])
            yield f"Every case is deferred. {why}"


def _overridden(settings: MetricSettings, overrides: Sequence[str], task: Task) -> MetricSettings:
    values, usable = asdict(settings), _THRESHOLDS + _OF_CLASSES * (task.target is None)
    for override in overrides:
        key, has_value, text = str(override).partition("=")
        if not (has_value and key in usable):
            raise UserError(
                f"{override} cannot be set on a stored model. Only its thresholds can: "
                f"{in_words(usable)}."
            )
        try:
            values[key.removeprefix("metrics.")] = yaml.safe_load(text)
        except yaml.YAMLError:
            values[key.removeprefix("metrics.")] = text
    return build(MetricSettings, values, "metrics")
