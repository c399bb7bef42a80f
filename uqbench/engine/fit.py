"""Fit a method to data, and predict with it: what a run, a trial, a fold and a test all do."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from uqbench.core.data import Split
from uqbench.core.forecast import Forecast
from uqbench.core.method import Method
from uqbench.core.prediction import Prediction
from uqbench.core.stage import Trainer
from uqbench.engine.context import FitLog, RunContext
from uqbench.engine.devices import clock, random_stream
from uqbench.engine.loop import Epoch
from uqbench.engine.prepared import PreparedData
from uqbench.engine.saved_model import SavedModel
from uqbench.metrics.outputs import Outputs, outputs_of
from uqbench.runtime.rules import UNFAMILIARITY
from uqbench.system.errors import UserError
from uqbench.system.fingerprint import derive_seed


class InapplicableError(UserError):
    """The method itself says that it cannot work on this data or backbone."""


def check(method: Method, data: PreparedData, trainer: Trainer) -> None:
    """Refuse all that can be refused before training."""
    blueprint = data.blueprint(trainer)
    with random_stream(0, data.device):
        blueprint.require_network()
        if trainer.patience:
            blueprint.require_validation("trainer.patience")
        try:
            blueprint.require_task_of(method)
            method.check(blueprint)
        except UserError as error:
            raise InapplicableError(str(error)) from error


def fit(
    method: Method,
    data: PreparedData,
    trainer: Trainer,
    seed: int,
    on_epoch: Callable[[Epoch], None] = lambda _: None,
) -> "Fitted":
    """Nothing is written but the cache. A skewed target is learned on each of its scales."""
    fitted, split = _fit(method, data, trainer, seed, on_epoch), data.data.to_choose_by
    for scale in data.data.scales[1:] if split else ():
        rival = _fit(
            method, data.with_data(replace(data.data, scales=(scale,))), trainer, seed, on_epoch
        )
        gains = fitted.crps_on(split) - rival.crps_on(split)
        stages, seconds = (
            fitted.log.stages + rival.log.stages,
            fitted.seconds["fit"] + rival.seconds["fit"],
        )
        fitted = rival if gains.mean() > gains.std() / np.sqrt(len(gains)) else fitted
        fitted.log.stages, fitted.seconds["fit"] = stages, seconds
        fitted.log.fitted["scale"] = fitted.data.data.scales[0]
    return fitted


def _fit(
    method: Method,
    data: PreparedData,
    trainer: Trainer,
    seed: int,
    on_epoch: Callable[[Epoch], None],
) -> "Fitted":
    log, device = FitLog(on_epoch), data.device
    with log.in_engine(device):
        started, _ = clock(device), data.seen
    with random_stream(derive_seed("fit", seed), device):
        predictor = method.fit(RunContext(data, trainer, seed, log))
    seconds = clock(device) - started - log.engine_seconds + log.feature_seconds
    model = SavedModel(data.stem, predictor, data.data.task, data.data.preprocessing, device)
    if UNFAMILIARITY in (method.ood_score, method.error_score):
        model.unfamiliarity = data.unfamiliarity()
    return Fitted(model, data, log, {"fit": seconds})


@dataclass(frozen=True)
class Fitted:
    model: SavedModel
    data: PreparedData
    log: FitLog
    seconds: dict[str, float]  # of `fit` beyond training, and of predicting each split

    def predict(self, splits: Iterable[tuple[str, Split]]) -> dict[str, Outputs]:
        return {name: self._outputs(name, split) for name, split in splits if len(split)}

    def crps_on(self, name: str) -> np.ndarray:
        found: Any = self._outputs(name, self.data.data.splits[name])
        return found.distribution.crps(found.labels)

    def _outputs(self, name: str, split: Split) -> Outputs:
        if name in self.data.data.out_of_fold:
            arrays, self.seconds[name] = self._out_of_fold().arrays(), 0
        else:
            batches, started = self.data.batches(name, split), clock(self.data.device)
            arrays = self.model.predict_batches(batches).arrays()
            self.seconds[name] = clock(self.data.device) - started
        stored = {key: own.cpu().numpy() for key, own in arrays.items() if key != "probs_std"}
        outputs = outputs_of(split.role, stored | split.known(self.model.task))
        are_finite = {score: np.isfinite(values) for score, values in outputs.scores.items()}
        for output, is_finite in {"predictions": outputs.is_finite, **are_finite}.items():
            if not is_finite.all():
                raise UserError(
                    f"The {output} on {name} are not all finite. Check the scale of these inputs, "
                    "and try a lower trainer.lr."
                )
        return outputs

    def _out_of_fold(self) -> Prediction | Forecast:
        prediction = self.model.predictor.out_of_fold
        assert prediction is not None
        if isinstance(prediction, Prediction):
            prediction = prediction.with_entropy_divided()
        if self.model.unfamiliarity is not None:
            prediction = prediction.with_scores(
                **{UNFAMILIARITY: self.data.unfamiliarity_out_of_fold}
            )
        return prediction.in_units_of(self.model.task)
