"""All that a loaded model needs of its run folder, read at once since the folder may move."""

import copy
import math
import pickle
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from uqbench.config.build import build
from uqbench.core.histograms import Histogram
from uqbench.core.levels import LEVELS
from uqbench.core.rejection import OnRejection
from uqbench.core.seen import SEEN_FILE, SeenRows
from uqbench.data.readers.inputs import FileReader
from uqbench.data.readers.variables import usual_of
from uqbench.engine.devices import exact
from uqbench.engine.saved_model import SavedModel
from uqbench.metrics.outputs import Outputs, stored_arrays
from uqbench.metrics.scoring import thresholds
from uqbench.metrics.settings import Declared, MetricSettings
from uqbench.metrics.warnings import why_all_are_deferred
from uqbench.posthoc.unfamiliarity import Bounds
from uqbench.results.folder import RunFolder
from uqbench.results.notices import stored_notices
from uqbench.results.record import Finished
from uqbench.results.result import Result
from uqbench.runtime.answering import Answerer
from uqbench.runtime.given import Inputs
from uqbench.runtime.raw import RawColumns
from uqbench.runtime.rules import UNFAMILIARITY, Answers, Rules
from uqbench.runtime.sheet import Sheet
from uqbench.serve.format_1 import add_bounds
from uqbench.serve.overrides import needs_cal, overridden
from uqbench.system.errors import UserError
from uqbench.system.user_code import importing_from

if TYPE_CHECKING:
    from uqbench.serve.source import Source

SOURCE_FILE = "wrapped.pkl"
_HELD_OUT = ("val", "cal", "test")


@dataclass(frozen=True, eq=False)
class OpenedRun:
    model: SavedModel
    result: Result  # of its run, with the overrides that it was opened with in the config
    profile: dict[str, Any]  # of the training inputs
    seen: SeenRows | None = None
    import_dirs: tuple[str, ...] = ()
    source: "Source | None" = None  # the object of a wrapped model
    damaged: tuple[Path, ...] = ()  # the files on its data that it has to go without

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

        splits = [name for name in _HELD_OUT if has(f"predictions/{name}.npz")]
        held_out = {name: folder.predictions(name) for name in splits}
        profile = folder.profile() if has("inputs.json") else {}
        seen = None
        if has(SEEN_FILE):
            seen = SeenRows.from_bytes((folder.path / SEEN_FILE).read_bytes())
        config = overridden(folder.config(), overrides, model.task)
        needed = ["inputs.json", SEEN_FILE, *(f"predictions/{name}.npz" for name in _HELD_OUT)]
        damaged = tuple(
            folder.path / name for name in needed if name in record.files and not has(name)
        )
        if record.format > 1 and "inputs.json" not in record.files:  # a copy of a damaged run
            damaged += (folder.path / "inputs.json",)
        result = Result(
            record=record,
            config=config,
            predictions=held_out,
            metric_rows=folder.metrics() if has("metrics.csv") else (),
            warnings=stored_notices(record),
            groups=folder.groups() if has("groups.json") else {},
            history=folder.history() if has("history.csv") else (),
        )
        opened = cls(model, result, profile, seen, import_dirs, damaged=damaged)
        is_dated, settings = model.unfamiliarity is None, opened.settings
        if needs_cal(overrides) or (is_dated and {"val", "cal"} <= held_out.keys()):
            if lacking := {"cal", *["val"] * bool(settings.max_error)} - held_out.keys():
                raise UserError(
                    f"These thresholds need the predictions on {min(lacking)}, which {folder.path} "
                    f"lacks. Copy the whole run, repeat it with dataset.{min(lacking)} above 0, or "
                    "give uqbench calibrate some labelled rows."
                )
            model.thresholds = opened.thresholds_from(held_out)
        elif overrides:
            rest = {key: value for key, value in opened.rules.thresholds.items() if key != "costs"}
            model.thresholds = rest | ({"costs": settings.prices} if settings.prices else {})
        if is_dated:
            add_bounds(model, record, opened.histograms)
        return opened

    def write_files(self, folder: RunFolder) -> None:
        """Write the model's own part of a run folder."""
        model = copy.copy(self.model)
        model._modules = dict(model._modules)
        if isinstance(model.unfamiliarity, Bounds):  # of format 1, which gains them as it is opened
            model.unfamiliarity = None
        model.save(folder.model_file)
        if not any(file.name == "inputs.json" for file in self.damaged):
            folder.write_profile(self.profile)
        if self.seen:
            (folder.path / SEEN_FILE).write_bytes(self.seen.as_bytes())
        if self.source:
            import cloudpickle

            try:
                (folder.path / SOURCE_FILE).write_bytes(cloudpickle.dumps(self.source))
            except (TypeError, AttributeError, pickle.PicklingError) as error:
                raise UserError(f"The wrapped model cannot be pickled: {error}.") from error

    @property
    def record(self) -> Finished:
        return self.result.record

    @property
    def config(self) -> dict[str, Any]:
        return self.result.config

    @property
    def held_out(self) -> dict[str, Outputs]:
        """The predictions on val, cal and test, where the run has them."""
        return {name: split for name, split in self.result.predictions.items() if name in _HELD_OUT}

    def thresholds_from(self, held_out: dict[str, Outputs]) -> dict[str, Any]:
        return thresholds(held_out, self.declared, self.settings, self.rules.thresholds.get("by"))

    @cached_property
    def settings(self) -> MetricSettings:
        return build(MetricSettings, self.config["metrics"], "metrics").settled(self.model.task)

    @property
    def label_column(self) -> str | None:
        dataset = self.record.options["dataset"]
        return dataset.get("target") or dataset.get("label")

    @cached_property
    def reader(self) -> FileReader:
        task, reading = self.model.task, self.model.preprocessing.reading
        if self.source is None:
            return FileReader(task.modality, task.input_shape, reading)
        from uqbench.serve.source import SourceReader  # pandas is slow to import

        return SourceReader(task.modality, task.input_shape, reading, source=self.source)

    @cached_property
    def histograms(self) -> list[Histogram]:
        """Of the training inputs."""
        return [Histogram(**stored) for stored in self.profile.get("tallies", ())]

    def are_training_rows(self, read: Inputs) -> np.ndarray:
        """Mark the inputs that the model was fitted to. Formats 1 and 2 cannot tell."""
        if self.seen is None:
            return np.zeros(len(read.values), bool)
        return self.seen.among(read.values)

    @property
    def declared(self) -> Declared:
        return Declared(self.record.ood_score, self.record.score_for_errors)

    @property
    def rules(self) -> Rules:
        return Rules(dict(self.model.thresholds or {}), *self.declared)

    @cached_property
    def answerer(self) -> Answerer:
        layout = self.reader.layout
        usual = (
            usual_of(layout, self.histograms, self.profile) if layout and self.histograms else None
        )
        return Answerer(self.rules, self.model.task.class_names, layout, usual)

    @contextmanager
    def running(self) -> Iterator[None]:
        """A user's code may import as it predicts."""
        with importing_from(self.import_dirs), exact(self.model.device):
            yield

    def outputs(
        self,
        values: np.ndarray,
        note: Callable[[str], object] = lambda _: None,
        raw: RawColumns | None = None,
        on_rejection: OnRejection | None = None,
    ) -> dict[str, np.ndarray]:
        """Return the model's outputs for inputs and raw columns, as a split holds them."""
        with self.running():
            arrays = self.model.predict(values, note, raw, on_rejection).arrays()
        levels = {"levels": np.array(LEVELS)} if "quantiles" in arrays else {}
        return {name: array.numpy(force=True) for name, array in arrays.items()} | levels

    def answers(self, read: Inputs, marks: bool = False) -> Answers:
        faults = dict(read.faults)

        def reject(place: int, problem: str) -> None:
            if not marks:
                raise UserError(f"Input {read.names[place]}: {problem}")
            faults.setdefault(place, problem)

        outputs = self.outputs(read.values, read.notes.append, read.raw, reject)
        read = replace(read, faults=faults)
        return self._with_interval(self.answerer(read, outputs, marks, self._outputs_of_sheet))

    def _outputs_of_sheet(self, sheet: Sheet) -> dict[str, np.ndarray]:
        read = replace(self.reader, marks=True).of_sheet(sheet)
        return self.outputs(read.values, raw=read.raw, on_rejection=lambda *_: None)

    def stored_answers(self, split: Outputs) -> Answers:
        outputs = {name: array for name, array in stored_arrays(split).items() if array.ndim}
        outputs.setdefault(f"score_{UNFAMILIARITY}", np.zeros(len(split)))
        no_errors = np.full(len(split), "", object)
        return self._with_interval(self.rules.answers(outputs, no_errors, None, split.by))

    def _with_interval(self, answers: Answers) -> Answers:
        limits = self.rules.thresholds
        if self.model.task.target and answers.interval is None:  # the method's own, without cal
            from uqbench.metrics.distributions import distribution_of  # SciPy is slow to import

            levels = limits["alpha"] / 2, 1 - limits["alpha"] / 2
            ends = map(distribution_of(answers.outputs).quantile, levels)
            low, high = (end.clip(*answers.bounds) for end in ends)
            return answers._replace(interval=(low, high))
        return answers

    def threshold_warnings(self) -> Iterator[str]:
        limits = self.rules.thresholds
        for file in self.damaged:
            if file.name == "inputs.json" and file.exists():
                yield f"{file} is damaged, so reasons name no value. Copy the run again."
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
