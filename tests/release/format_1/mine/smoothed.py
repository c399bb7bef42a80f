from dataclasses import dataclass

import torch

from uqbench import Method, Prediction, Predictor, Stage


@dataclass(frozen=True, kw_only=True)
class SmoothedStage(Stage):
    smoothing: float  # a stage's fields are its cache key

    def loss(self, network, batch, progress):
        logits = network(batch.inputs)
        loss = torch.nn.functional.cross_entropy(
            logits, batch.labels, label_smoothing=self.smoothing
        )
        return loss, logits


class NearestMean(Predictor):
    def __init__(self, network, means):
        super().__init__()
        self.network = network
        self.means = torch.nn.Buffer(means)

    def forward(self, inputs):
        features = self.network.encoder(inputs)
        distance = torch.cdist(features, self.means).amin(1)
        return Prediction.from_logits(self.network.head(features)).with_scores(distance=distance)


@dataclass(frozen=True, kw_only=True)
class Smoothed(Method):
    smoothing: float

    def fit(self, ctx):
        trained = ctx.train(SmoothedStage(smoothing=self.smoothing))
        features, labels = trained.features("train")
        means = [features[labels == k].mean(0) for k in range(ctx.task.n_classes)]
        return NearestMean(trained.network(), torch.stack(means))

    def rebuild(self, blueprint):
        return NearestMean(blueprint.network(), torch.empty(0))
