"""The predictors that most methods share."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from uqbench.core.method import MOST_SCORED, Predictor
from uqbench.core.network import Network
from uqbench.core.prediction import Prediction


class HeadPredictor(Predictor):
    """For a network whose head has its own `predict(features)`."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, inputs: Tensor) -> Any:
        return self.with_features(inputs)[0]

    def with_features(self, inputs: Tensor) -> tuple[Any, list[Tensor]]:
        features = self.network.encoder(inputs)
        return self.predict(features), [features]

    def predict(self, features: Tensor) -> Any:
        return self.network.head.predict(features)


class ScoredNetwork(HeadPredictor):
    """A network's own prediction, with further scores that modules compute from its features."""

    def __init__(self, network: Network, temperature: float = 1.0, **scores: nn.Module) -> None:
        super().__init__(network)
        self.temperature = nn.Buffer(torch.tensor(temperature))
        self.scores = nn.ModuleDict(scores)

    def predict(self, features: Tensor) -> Any:
        prediction = self.network.likelihood.predict(self.network.head(features) / self.temperature)
        return prediction.with_scores(
            **{name: score(features) for name, score in self.scores.items()}
        )


class Average(Predictor):
    """Averages its members' predictions, and those of their scores that it does not derive."""

    members: Any

    def __init__(self, members: Iterable[Predictor]) -> None:
        super().__init__()
        self.members = nn.ModuleList(members)

    def forward(self, inputs: Tensor) -> Any:
        return self.combined([member(inputs) for member in self.members])

    def combined(self, votes: list[Any]) -> Any:
        prediction = type(votes[0]).averaged(votes)
        inherited = [name for name in votes[0].scores if name not in prediction.scores]
        return prediction.with_scores(
            **{name: torch.stack([v.scores[name] for v in votes]).mean(0) for name in inherited}
        )

    def networks(self) -> list[Network]:
        return [network for member in self._scored() for network in member.networks()]

    def features_of(self, inputs: Tensor) -> list[Tensor]:
        return [features for member in self._scored() for features in member.features_of(inputs)]

    def with_features(self, inputs: Tensor) -> tuple[Any, list[Tensor]]:
        votes, features = zip(*(own.with_features(inputs) for own in self._scored()), strict=True)
        others = [member(inputs) for member in list(self.members)[len(votes) :]]
        return self.combined([*votes, *others]), [each for own in features for each in own]

    def _scored(self) -> list[Predictor]:
        return list(self.members)[: MOST_SCORED if self.members[0].networks() else 1]


def with_top_class_variance(prediction: Prediction) -> Prediction:
    """How much the samples disagree on the likeliest class (Charpentier et al., 2020)."""
    assert prediction.probs_std is not None
    top = prediction.probs_std.gather(1, prediction.log_probs.argmax(1, keepdim=True))
    return prediction.with_scores(top_class_variance=top[:, 0].square())
