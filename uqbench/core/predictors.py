"""The predictors that most methods share."""

from collections.abc import Iterable, Sequence
from typing import cast

import torch
from torch import Tensor, nn

from uqbench.core.forecast import Forecast
from uqbench.core.method import MAX_SCORED_NETWORKS, Predictor
from uqbench.core.network import Network
from uqbench.core.prediction import Prediction
from uqbench.core.predictive import PredictiveT


class HeadPredictor(Predictor):
    """A network whose head turns features into a prediction, by its own `predict(features)`."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, inputs: Tensor) -> Prediction | Forecast:
        return self.predict(self.network.encoder(inputs))

    def with_features(self, inputs: Tensor) -> tuple[Prediction | Forecast, list[Tensor]]:
        features = self.network.encoder(inputs)
        return self.predict(features), [features]

    def predict(self, features: Tensor) -> Prediction | Forecast:
        return self.network.head.predict(features)


class ScoredNetwork(HeadPredictor):
    """A network with a plain head, whose outputs are divided by a fixed temperature.

    Each module in `scores` maps the features to a further score of that name.
    """

    def __init__(self, network: Network, temperature: float = 1.0, **scores: nn.Module) -> None:
        super().__init__(network)
        self.temperature = nn.Buffer(torch.tensor(temperature))
        self.scores = nn.ModuleDict(scores)

    def predict(self, features: Tensor) -> Prediction | Forecast:
        prediction = self.network.likelihood.predict(self.network.head(features) / self.temperature)
        scores = {name: score(features) for name, score in self.scores.items()}
        return prediction.with_scores(**scores)


class Average(Predictor):
    """The equal mixture of several predictors.

    A score of theirs that the mixture does not derive itself is averaged.
    """

    def __init__(self, members: Iterable[Predictor]) -> None:
        super().__init__()
        self.members = nn.ModuleList(members)

    def forward(self, inputs: Tensor) -> Prediction | Forecast:
        return self.combine([member(inputs) for member in self.members])

    def combine(self, predictions: Sequence[PredictiveT]) -> PredictiveT:
        """Return the mixture of the members' predictions."""
        mixture = type(predictions[0]).equal_mixture(predictions)
        averaged = {
            name: torch.stack([prediction.scores[name] for prediction in predictions]).mean(0)
            for name in predictions[0].scores
            if name not in mixture.scores
        }
        return mixture.with_scores(**averaged)

    def networks(self) -> list[Network]:
        return [network for member in self._scored_members() for network in member.networks()]

    def features_of(self, inputs: Tensor) -> list[Tensor]:
        members = self._scored_members()
        return [features for member in members for features in member.features_of(inputs)]

    def with_features(self, inputs: Tensor) -> tuple[Prediction | Forecast, list[Tensor]]:
        predictions, features = [], []
        for member in self._scored_members():
            prediction, member_features = member.with_features(inputs)
            predictions.append(prediction)
            features.extend(member_features)
        unscored = list(self.members)[len(predictions) :]
        predictions.extend(member(inputs) for member in unscored)
        return self.combine(predictions), features

    def _scored_members(self) -> list[Predictor]:
        """Return the members whose features a score reads."""
        members = cast(list[Predictor], list(self.members))
        if not members[0].networks():  # all would give the same features, which are the inputs
            return members[:1]
        return members[:MAX_SCORED_NETWORKS]


def with_top_class_variance(prediction: Prediction) -> Prediction:
    """Add the variance of the likeliest class's probability (Charpentier et al., 2020)."""
    assert prediction.probs_std is not None
    top_std = prediction.probs_std.gather(1, prediction.log_probs.argmax(1, keepdim=True))
    return prediction.with_scores(top_class_variance=top_std[:, 0].square())
