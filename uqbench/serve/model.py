"""A fitted model in use: what `uqbench.load`, `uqbench.wrap` and an evaluation return."""

import math
import shutil
import tempfile
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Self, get_args

import numpy as np

from uqbench.config.threshold_overrides import override_settings
from uqbench.core.data import Task
from uqbench.core.labelled import LABELLED_FILE, LabelledRows
from uqbench.core.labels import class_labels
from uqbench.core.levels import LEVELS
from uqbench.core.profile import Profile
from uqbench.core.rejection import OnRejection
from uqbench.core.seen import SEEN_FILE, SeenRows
from uqbench.data.readers.inputs import FileReader
from uqbench.data.readers.variables import variables
from uqbench.engine.devices import full_precision
from uqbench.engine.inference import InferenceModule
from uqbench.engine.points import recording_points
from uqbench.metrics.outputs import Outputs, stored_arrays
from uqbench.metrics.sanity_checks import all_deferred
from uqbench.metrics.scoring import fit_thresholds
from uqbench.metrics.settings import DeclaredScores, MetricSettings
from uqbench.results.folder import RunFolder
from uqbench.results.record import Finished
from uqbench.results.result import Result
from uqbench.runtime.answering import Answerer
from uqbench.runtime.model_inputs import Inputs
from uqbench.runtime.rules import Answers, Rules, likeliest
from uqbench.runtime.sheet import Sheet
from uqbench.runtime.table import Table
from uqbench.runtime.thresholds import UNFAMILIARITY, Thresholds
from uqbench.serve.predictions import ClassPredictions, TargetPredictions
from uqbench.system.errors import UserError
from uqbench.system.notice import Notice
from uqbench.system.user_code import importing_from

if TYPE_CHECKING:
    import pandas as pd

    from uqbench.serve.drift import Drift
    from uqbench.serve.source import Source

PROFILE_FILE = "inputs.json"
WRAPPED_FILE = "wrapped.pkl"
HELD_OUT_SPLITS = ("val", "cal", "test")

BadRows = Literal["refuse", "mark"]


class InputWarning(UserWarning):
    """Something about the inputs or the thresholds that the predictions do not show."""

    @property
    def notice(self) -> Notice:
        return Notice.of(self.args[0])


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Model:
    """A fitted model that takes raw inputs, and gives predictions with sets or intervals and flags.

    It holds all that it needs, so it can be pickled or copied, and outlives its run's folder. Its
    public members are those of docs/api.md, from `class_names` to `ship`.

    Example:
        model = uqbench.load("outputs/chosen")
        model.predict(new_rows).to_frame()
    """

    module: InferenceModule  # from encoded inputs to probabilities or forecasts, and scores
    thresholds: Thresholds  # from those to sets or intervals, flags and decisions
    profile: Profile  # of the training inputs
    result: Result  # of the run that fitted it, with the settings of `thresholds` in its config
    seen: SeenRows | None = None  # recognises the training rows
    labelled: LabelledRows | None = None  # the run's examples, as points
    wrapped: "Source | None" = None  # the user's own object, if this model wraps one
    import_dirs: tuple[str, ...] = ()  # where the user's own code is
    damaged_files: tuple[Path, ...] = ()  # of its folder; it predicts without them
    # If the profile counted a table's numbers after encoding and decoding them, then drift must
    # round new numbers alike, or equal values would fall into different bins.
    has_rounded_profile: bool = False

    @property
    def class_names(self) -> tuple[str, ...]:
        """The classes, in the order of the columns of `probs`. A numeric target has none."""
        return self.task.class_names

    def predict(
        self, inputs: object, *, keep: str | Sequence[str] = (), bad_rows: BadRows = "refuse"
    ) -> ClassPredictions | TargetPredictions:
        """Predict some inputs, and warn of anything about them that the numbers do not show.

        Args:
            inputs: A path, an array, a tensor, a DataFrame, a dict or a list of dicts, as raw as
                the training data were. A model of images also takes a folder, a file's bytes, an
                open file or a PIL image, and a list of those.
            keep: The columns of a table to copy into `to_frame()`.
            bad_rows: With "refuse", a row that cannot be read raises `UserError`. With "mark", it
                gets its reason in `errors`, and the other rows are still predicted.

        Example:
            predictions = model.predict("new.csv", keep="id")
            predictions.probs, predictions.conformal_sets, predictions.is_ood
        """
        return self._predict_and_warn(self.reader_for(bad_rows).read_all(inputs), keep, bad_rows)

    def predict_in_parts(
        self, inputs: object, *, keep: str | Sequence[str] = (), bad_rows: BadRows = "refuse"
    ) -> Iterator[ClassPredictions | TargetPredictions]:
        """Yield the predictions for each part of a file in turn, so that it need not fit in memory.

        Args:
            inputs: A file or a folder. Whatever else `predict` takes is a single part.
            keep: The columns of a table to copy into `to_frame()`.
            bad_rows: "refuse" or "mark", as for `predict`.

        Example:
            n_flagged = sum(part.is_ood.sum() for part in model.predict_in_parts("huge.csv"))
        """
        for part in self.reader_for(bad_rows).parts(inputs):
            yield self._predict_and_warn(part, keep, bad_rows)

    def drift(self, inputs: object) -> "Drift":
        """Test whether new inputs differ from the training data.

        Args:
            inputs: Anything that `predict` takes. If they have labels, those are tested too.

        Example:
            drift = model.drift("this_week.csv")
            if drift.moved:
                print(drift.to_frame())
        """
        from uqbench.serve.drift import detect_drift

        return detect_drift(self, inputs)

    def review(self, *, all_rows: bool = False) -> "pd.DataFrame":
        """List the run's labels that are likely to be wrong, its near-copies and its outliers.

        The columns are those of `uqbench review`, and the most suspicious label comes first. The
        frame's `attrs["estimated_wrong"]` is the estimated number of wrong labels.

        Args:
            all_rows: Whether to list the examples without a problem too.

        Example:
            suspects = model.review()
            suspects.head(suspects.attrs["estimated_wrong"])
        """
        import pandas as pd

        from uqbench.serve.review import review_labels

        review = review_labels(self)
        for notice in review.warnings:
            warnings.warn(InputWarning(notice), stacklevel=2)
        frame = pd.DataFrame(review.listed(all_rows))
        frame.attrs["estimated_wrong"] = review.estimated_wrong.likeliest
        return frame

    def pick(
        self, pool: object, count: int = 20, *, keep: str | Sequence[str] = ()
    ) -> "pd.DataFrame":
        """Pick the inputs to label next: uncertain ones, spread over the whole pool.

        None is an example that the run has a label for, or a copy of another. The columns are
        `input`, in the order of picking, and the model's `suggested` label.

        Args:
            pool: Unlabelled inputs, in any form that `predict` takes.
            count: How many to pick.
            keep: The columns of a table to copy into the result.

        Example:
            unlabelled.loc[model.pick(unlabelled, count=20).input]
        """
        from uqbench.serve.picking import pick_next

        return pick_next(self, pool, count, [keep] if isinstance(keep, str) else keep).to_frame()

    def calibrate(self, labelled: object, *overrides: str) -> "Model":
        """Return a new model whose sets or intervals and flags are fitted to fresh labelled inputs.

        Args:
            labelled: Inputs that the model was not fitted to, with their labels: a table with the
                label's column, an .npz file with `y`, or a folder with a subfolder for each class.
            overrides: Settings of the new thresholds, such as "metrics.alpha=0.05".

        Example:
            model.calibrate("last_month.csv", "metrics.alpha=0.05").save("recalibrated")
        """
        from uqbench.serve.calibration import calibrate

        settings, _ = override_settings(self.result.config["metrics"], overrides, self.task)
        return calibrate(self, labelled, settings).model

    def save(self, folder: str | PathLike[str]) -> Path:
        """Write the model as a run folder that `uqbench.load` and the commands open, and return it.

        The folder's metrics are those of the run, under the thresholds that the model had then.

        Args:
            folder: A folder that does not exist yet, or an empty one.

        Example:
            uqbench.load(model.save("my_model"))
        """
        path = Path(folder).expanduser()
        require_empty_folder(path)
        path.parent.mkdir(parents=True, exist_ok=True)
        run = replace(self.result, predictions=self.held_out, examples=None, model=self)
        # It is written aside first, so that a failure leaves no half of a model.
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".") as scratch:
            staged = RunFolder(Path(scratch, "run"))
            staged.path.mkdir()
            staged.write(run)
            if path.exists():
                path.rmdir()
            shutil.move(staged.path, path)
        return path

    def ship(self, folder: str | PathLike[str], *, with_rows: bool = False) -> Path:
        """Write a folder that predicts with NumPy and onnxruntime alone, and return it.

        The shipped model is first checked against this one.

        Args:
            folder: Where model.onnx and predict.py go.
            with_rows: Whether to ship a model that holds training rows, such as `knn`. Whoever
                has the folder can read those rows.

        Example:
            model.ship("shipped")  # then: python shipped/predict.py new.csv --out answers.csv
        """
        from uqbench.serve.shipping.shipment import ship

        return ship(self, Path(folder).expanduser(), with_rows).folder

    def __repr__(self) -> str:
        return f"<Model: {self.record.description}>"

    # The rest is for uqbench itself. `reader` encodes raw inputs, `outputs` runs the module on
    # them, `answers` applies the thresholds, and `predict_inputs` presents those to the user.

    @property
    def task(self) -> Task:
        return self.module.task

    @property
    def record(self) -> Finished:
        return self.result.record

    @property
    def declared(self) -> DeclaredScores:
        return DeclaredScores(self.record.ood_score, self.record.score_for_errors)

    @property
    def held_out(self) -> dict[str, Outputs]:
        """The run's predictions on those of val, cal and test that it has."""
        predictions = self.result.predictions
        return {name: predictions[name] for name in HELD_OUT_SPLITS if name in predictions}

    @property
    def label_column(self) -> str | None:
        """The name of the training table's column of classes or targets."""
        dataset = self.record.options["dataset"]
        return dataset.get("target") or dataset.get("label")

    @cached_property
    def reader(self) -> FileReader:
        """The reader that encodes new inputs as the training data were encoded."""
        if self.wrapped is None:
            return FileReader.for_task(self.task, self.module.preprocessing)
        return self.wrapped.reader(self.task, self.module.preprocessing)

    @cached_property
    def answerer(self) -> Answerer:
        """The step from outputs to answers, which a shipped model shares."""
        layout = self.reader.layout
        rules = Rules(self.thresholds, *self.declared)
        return Answerer(rules, self.class_names, layout, self.profile.for_reasons(layout))

    def with_settings(self, settings: MetricSettings) -> Self:
        """Return a copy that has these settings in its config, and their costs."""
        config = self.result.config | {"metrics": settings.as_config()}
        thresholds = replace(
            self.thresholds, costs=settings.with_cost_matrix(self.task).cost_matrix
        )
        return replace(self, result=replace(self.result, config=config), thresholds=thresholds)

    def with_thresholds_from(self, held_out: Mapping[str, Outputs]) -> Self:
        """Return a copy whose thresholds are fitted to these predictions on cal, and any val."""
        settings = self.result.settings.with_cost_matrix(self.task)
        thresholds = fit_thresholds(held_out, self.declared, settings, self.thresholds.grouping)
        flag = self.thresholds.ood
        if flag.unfamiliarity_threshold is not None and UNFAMILIARITY not in held_out["cal"].scores:
            # That threshold cannot be fitted without its score, so it stays. A threshold on the
            # method's own score is renewed, but none is added.
            flag = replace(flag, false_alarm_rate=settings.false_alarm_rate)
            if flag.score_threshold is not None:
                flag = replace(flag, score_threshold=thresholds.ood.score_threshold)
            thresholds = replace(thresholds, ood=flag)
        return replace(self, thresholds=thresholds)

    def write_files(self, folder: RunFolder) -> None:
        """Write the model's own part of a run folder. `RunFolder.write` calls this."""
        self.module.save(folder.model_file, self.thresholds)
        if all(file.name != PROFILE_FILE for file in self.damaged_files):
            folder.write_profile(self.profile.as_plain_data())
        if self.seen:
            (folder.path / SEEN_FILE).write_bytes(self.seen.as_bytes())
        if self.labelled:
            (folder.path / LABELLED_FILE).write_bytes(self.labelled.as_bytes())
        if self.wrapped:
            (folder.path / WRAPPED_FILE).write_bytes(self.wrapped.as_bytes())

    @contextmanager
    def running(self) -> Iterator[None]:
        """Compute in full precision within the block, and let the user's own code import."""
        with ExitStack() as stack:
            if self.import_dirs:
                stack.enter_context(importing_from(self.import_dirs))
            stack.enter_context(full_precision(self.module.device))
            yield

    def outputs(
        self,
        values: np.ndarray,
        raw: Table | None = None,
        note: Callable[[Notice], object] = lambda _: None,
        on_rejection: OnRejection | None = None,
    ) -> dict[str, np.ndarray]:
        """Return the module's outputs for encoded inputs, by their stored names."""
        with self.running():
            tensors = self.module.predict(values, note, raw, on_rejection).arrays()
        outputs = {name: tensor.numpy(force=True) for name, tensor in tensors.items()}
        if "quantiles" in outputs:
            outputs["levels"] = np.array(LEVELS)
        return outputs

    def answers(self, inputs: Inputs, marks_bad_rows: bool = False) -> Answers:
        """Return the outputs, sets or intervals, and flags for inputs that `reader` has read."""
        faults = dict(inputs.faults)

        def reject(row: int, problem: str) -> None:
            if not marks_bad_rows:
                raise UserError(f"Input {inputs.names[row]}: {problem}")
            faults.setdefault(row, problem)

        def predict_sheet(sheet: Sheet) -> dict[str, np.ndarray]:
            rows = self.reader_for("mark").read_sheet(sheet)
            return self.outputs(rows.values, rows.raw, on_rejection=lambda *_: None)

        outputs = self.outputs(inputs.values, inputs.raw, inputs.notes.append, reject)
        inputs = replace(inputs, faults=faults)
        return self._with_interval(self.answerer(inputs, outputs, marks_bad_rows, predict_sheet))

    def answers_for_split(self, split: Outputs) -> Answers:
        """Return what the thresholds make of stored predictions."""
        outputs = {name: array for name, array in stored_arrays(split).items() if array.ndim}
        # The run may have stored no unfamiliarity. Its own rows then count as familiar.
        outputs.setdefault(f"score_{UNFAMILIARITY}", np.zeros(len(split)))
        no_errors = np.full(len(split), "", object)
        return self._with_interval(self.answerer.rules.answers(outputs, no_errors, None, split.by))

    def predict_inputs(
        self, inputs: Inputs, keep: Sequence[str] = (), marks_bad_rows: bool = False
    ) -> ClassPredictions | TargetPredictions:
        """Predict inputs that `reader` has read, and give no warnings."""
        kept_columns = {name: inputs.column(name) for name in keep}
        answers = self._answers_with_nearest_images(inputs, marks_bad_rows)
        kind = TargetPredictions if self.task.target else ClassPredictions
        return kind(
            inputs=np.asarray(inputs.names),
            errors=answers.errors if marks_bad_rows else None,
            _answers=answers,
            _kept_columns=kept_columns,
            _index=inputs.index,
            _class_names=self.class_names,
            _class_labels=self._class_labels,
        )

    def suggestions(self, outputs: Mapping[str, np.ndarray]) -> np.ndarray:
        """Return the likeliest class of each input, or the mean of its forecast."""
        if self.task.target:
            return outputs["mean"]
        return likeliest(outputs["log_probs"], self._class_labels)

    def as_labels(self, labels: np.ndarray) -> np.ndarray:
        """Return class indices as the user's labels, and targets as they are."""
        return labels if self.task.target else self._class_labels[labels]

    def are_training_rows(self, inputs: Inputs) -> np.ndarray:
        """Return which inputs the model was fitted to, as far as it can tell."""
        if self.seen is None:
            return np.zeros(len(inputs.values), bool)
        return self.seen.contains(inputs.values)

    @cached_property
    def notices(self) -> list[Notice]:
        """The warnings that hold for all inputs, about damaged files and useless thresholds."""
        notices = []
        for file in self.damaged_files:
            if file.name == PROFILE_FILE and file.exists():
                text = "{file} is damaged, so reasons name no value. Copy the run again."
                notices.append(Notice("damaged_profile", text, file=file))

        thresholds = self.thresholds
        effects = []
        if thresholds.sets and thresholds.sets.threshold == math.inf:
            effects.append("every conformal set holds all classes")
        if thresholds.intervals and thresholds.intervals.half_width == math.inf:
            effects.append("every interval is endless")
        flag = thresholds.ood
        if flag.unfamiliarity_threshold is None and flag.score_threshold == math.inf:
            effects.append("no input is flagged OOD")
        for effect in effects:
            text = "The run's cal split was so small that {effect}. Raise dataset.cal."
            notices.append(Notice("useless_threshold", text, effect=effect))

        deferral, held_out = thresholds.deferral, self.held_out
        if deferral and deferral.threshold == -math.inf and {"val", "cal"} <= held_out.keys():
            notices.append(all_deferred(held_out, self.declared.error_score, deferral.max_error))
        return notices

    @cached_property
    def _class_labels(self) -> np.ndarray:
        return class_labels(self.class_names, self.profile.label_is_text)

    def reader_for(self, bad_rows: BadRows) -> FileReader:
        if bad_rows not in get_args(BadRows):
            raise UserError(f"bad_rows={bad_rows!r} is not valid. It should be 'refuse' or 'mark'.")
        return self._marking_reader if bad_rows == "mark" else self.reader

    @cached_property
    def _marking_reader(self) -> FileReader:
        return replace(self.reader, marks_bad_rows=True)

    def _predict_and_warn(
        self, inputs: Inputs, keep: str | Sequence[str], bad_rows: BadRows
    ) -> ClassPredictions | TargetPredictions:
        columns = [keep] if isinstance(keep, str) else keep
        predictions = self.predict_inputs(inputs, columns, bad_rows == "mark")
        notices: list[Notice | str] = list(inputs.notes)
        if self.task.modality != "image":  # the reader has checked the range of pixels
            values = variables(inputs.values, inputs.raw, self.reader)
            notices += self.profile.warn_of_far_values(values, inputs.names)
        for notice in (*notices, *self.notices):
            warnings.warn(InputWarning(notice), stacklevel=3)
        return predictions

    def _answers_with_nearest_images(self, inputs: Inputs, marks_bad_rows: bool) -> Answers:
        """Return the answers, in which a flagged image's reason names the nearest training one."""
        if self.labelled is None or self.task.modality != "image":
            return self.answers(inputs, marks_bad_rows)
        with recording_points(self.module) as point_parts:
            answers = self.answers(inputs, marks_bad_rows)
        if answers.is_ood is None or answers.reasons is None:
            return answers
        rows = np.flatnonzero(answers.is_ood & (answers.errors == ""))
        if len(rows):
            names = self.labelled.nearest_training(np.concatenate(point_parts)[rows])
            noun = "" if names.dtype.kind == "U" else "at index "
            for row, name in zip(rows, names.tolist(), strict=True):
                answers.reasons[row] += f" The nearest is {noun}{name}."
        return answers

    def _with_interval(self, answers: Answers) -> Answers:
        """Give a forecast without a conformal interval the central interval of its distribution."""
        if self.task.target is None or answers.interval is not None:
            return answers
        from uqbench.metrics.distributions import distribution_from_arrays  # slow to import

        alpha = self.thresholds.alpha
        assert alpha is not None
        distribution = distribution_from_arrays(answers.outputs)
        low = distribution.quantile(alpha / 2).clip(*answers.bounds)
        high = distribution.quantile(1 - alpha / 2).clip(*answers.bounds)
        return answers._replace(interval=(low, high))


def require_empty_folder(path: Path) -> None:
    """Refuse a path for a new model unless nothing is there, or an empty folder."""
    is_empty_folder = path.is_dir() and not any(path.iterdir())
    if path.exists() and not is_empty_folder:
        raise UserError(f"{path} exists, and is kept as it is. Name a new folder.")
