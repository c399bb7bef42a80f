"""Fit a method to prepared data, and predict splits with it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np

from uqbench.core.data import Split
from uqbench.core.forecast import Forecast
from uqbench.core.history import Epoch
from uqbench.core.method import Method
from uqbench.core.one_standard_error import beats_by_one_standard_error
from uqbench.core.prediction import Prediction
from uqbench.core.stage import Trainer
from uqbench.engine.context import FitLog, RunContext
from uqbench.engine.devices import clock, random_stream
from uqbench.engine.inference import InferenceModule
from uqbench.engine.prepared import PreparedData
from uqbench.metrics.outputs import Outputs, RegressionOutputs, outputs_from_arrays
from uqbench.runtime.thresholds import UNFAMILIARITY
from uqbench.system.errors import UserError
from uqbench.system.fingerprint import derive_seed


class InapplicableError(UserError):
    """The method itself says that it cannot work on these data or with this backbone."""


@dataclass(frozen=True)
class Fitted:
    """A fitted method, with the data that it was fitted to and what that cost."""

    model: InferenceModule
    data: PreparedData
    log: FitLog
    seconds: dict[str, float]  # of `fit` beyond training, and of predicting each split

    def predict(self, splits: Iterable[tuple[str, Split]]) -> dict[str, Outputs]:
        """Predict each named split that has examples. Training rows are predicted out of fold."""
        return {name: self._predict_split(name, split) for name, split in splits if len(split)}

    def crps_on(self, name: str) -> np.ndarray:
        """Return the CRPS of each example of a split."""
        forecasts = self._predict_split(name, self.data.data.splits[name])
        assert isinstance(forecasts, RegressionOutputs)
        return forecasts.distribution.crps(forecasts.labels)

    def _predict_split(self, name: str, split: Split) -> Outputs:
        if name in self.data.data.out_of_fold:
            tensors = self._out_of_fold().arrays()
            self.seconds[name] = 0
        else:
            batches = self.data.batches(name, split)
            started = clock(self.data.device)
            tensors = self.model.predict_batches(batches).arrays()
            self.seconds[name] = clock(self.data.device) - started
        arrays = {key: tensor.cpu().numpy() for key, tensor in tensors.items()}
        arrays.pop("probs_std", None)  # no metric reads it
        outputs = outputs_from_arrays(split.role, arrays | split.ground_truth(self.model.task))
        _require_finite(outputs, name)
        return outputs

    def _out_of_fold(self) -> Prediction | Forecast:
        prediction = self.model.predictor.out_of_fold
        assert prediction is not None
        if isinstance(prediction, Prediction):
            prediction = prediction.with_entropy_decomposed()
        if self.model.unfamiliarity is not None:
            unfamiliarity = self.data.unfamiliarity_out_of_fold
            prediction = prediction.with_scores(**{UNFAMILIARITY: unfamiliarity})
        return prediction.in_units_of(self.model.task)


def check(method: Method, data: PreparedData, trainer: Trainer) -> None:
    """Refuse all that can be refused before training."""
    blueprint = data.blueprint(trainer)
    with random_stream(0, data.device):
        blueprint.require_network()
        if trainer.patience:
            blueprint.require_validation("trainer.patience")
        try:
            blueprint.require_supported_task(method)
            method.check(blueprint)
        except UserError as error:
            raise InapplicableError(str(error)) from error


def fit(
    method: Method,
    data: PreparedData,
    trainer: Trainer,
    seed: int,
    on_epoch: Callable[[Epoch], None] = lambda _: None,
) -> Fitted:
    """Fit the method, and write nothing but the cache.

    A skewed target is learned on each of its scales. A later scale is kept only if its validation
    CRPS is lower by one standard error, and the cost is that of all the fits.
    """
    best = _fit_on_one_scale(method, data, trainer, seed, on_epoch)
    validation = data.data.selection_split
    if not validation:
        return best
    for scale in data.data.scales[1:]:
        rescaled = data.with_data(replace(data.data, scales=(scale,)))
        rival = _fit_on_one_scale(method, rescaled, trainer, seed, on_epoch)
        stages = best.log.stages + rival.log.stages
        seconds = best.seconds["fit"] + rival.seconds["fit"]
        if beats_by_one_standard_error(rival.crps_on(validation), best.crps_on(validation)):
            best = rival
        best.log.stages = stages
        best.seconds["fit"] = seconds
        best.log.fitted["scale"] = best.data.data.scales[0]
    return best


def _fit_on_one_scale(
    method: Method,
    data: PreparedData,
    trainer: Trainer,
    seed: int,
    on_epoch: Callable[[Epoch], None],
) -> Fitted:
    log, device = FitLog(on_epoch), data.device
    _ = data.seen  # encodes the inputs now, since that is not the method's own time
    started = clock(device)
    with random_stream(derive_seed("fit", seed), device):
        predictor = method.fit(RunContext(data, trainer, seed, log))
    seconds = clock(device) - started - log.engine_seconds + log.feature_seconds
    model = InferenceModule(data.stem, predictor, data.data.task, data.data.preprocessing, device)
    if UNFAMILIARITY in (method.ood_score, method.error_score):
        model.unfamiliarity = data.unfamiliarity()
    return Fitted(model, data, log, {"fit": seconds})


def _require_finite(outputs: Outputs, split: str) -> None:
    are_finite = {"predictions": outputs.is_finite}
    are_finite |= {score: np.isfinite(values) for score, values in outputs.scores.items()}
    for name, is_finite in are_finite.items():
        if not is_finite.all():
            raise UserError(
                f"The {name} on {split} are not all finite. Check the scale of these inputs, "
                "and try a lower trainer.lr."
            )
