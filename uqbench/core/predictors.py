"""The predictors that most methods share."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from uqbench.core.method import Predictor
from uqbench.core.network import Network
from uqbench.core.prediction import Prediction


class ScoredNetwork(Predictor):
    """A network's own prediction, with further scores that modules compute from its features."""

    def __init__(self, network: Network, temperature: float = 1.0, **scores: nn.Module) -> None:
        super().__init__()
        self.network = network
        self.temperature = nn.Buffer(torch.tensor(temperature))
        self.scores = nn.ModuleDict(scores)

    def forward(self, inputs: Tensor) -> Any:
        features = self.network.encoder(inputs)
        prediction = self.network.likelihood.predict(self.network.head(features) / self.temperature)
        return prediction.with_scores(
            **{name: score(features) for name, score in self.scores.items()}
        )


class HeadPredictor(Predictor):
    """For a network whose head has its own `predict(features)`."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, inputs: Tensor) -> Any:
        return self.network.head.predict(self.network.encoder(inputs))


class Committee(Predictor):
    """Averages its members' predictions, and those of their scores that it does not derive."""

    def __init__(self, members: Iterable[Predictor]) -> None:
        super().__init__()
        self.members = nn.ModuleList(members)

    def forward(self, inputs: Tensor) -> Any:
        votes = [member(inputs) for member in self.members]
        prediction = type(votes[0]).averaged(votes)
        inherited = [name for name in votes[0].scores if name not in prediction.scores]
        return prediction.with_scores(
            **{name: torch.stack([v.scores[name] for v in votes]).mean(0) for name in inherited}
        )


def with_top_class_variance(prediction: Prediction) -> Prediction:
    """How much the samples disagree on the likeliest class (Charpentier et al., 2020)."""
    assert prediction.probs_std is not None
    top = prediction.probs_std.gather(1, prediction.log_probs.argmax(1, keepdim=True))
    return prediction.with_scores(top_class_variance=top[:, 0].square())
