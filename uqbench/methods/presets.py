"""The plain network with one score, under the score's name: `method=knn` and the like."""

from dataclasses import dataclass
from typing import Literal

from uqbench.core.fitting import fit_score
from uqbench.core.method import Blueprint, Context, Method, Predictor
from uqbench.core.network import Network
from uqbench.core.posthoc import Score
from uqbench.core.prediction import LogitScore
from uqbench.core.predictors import ScoredNetwork
from uqbench.core.stage import Stage
from uqbench.posthoc import fdbd, gen, knn, mahalanobis, react, vim


@dataclass(frozen=True, kw_only=True)
class Preset(Method, Score):
    """A subclass also derives from a score, whose options it takes as its own."""

    training_effort = 0

    def check(self, blueprint: Blueprint) -> None:
        super(Method, self).check(blueprint)

    def fit(self, ctx: Context) -> Predictor:
        trained = ctx.train(Stage())
        predictor = self._scored(ctx.blueprint, trained.network())
        (score,) = predictor.scores.values()
        fit_score(ctx, score, *trained.features("train"))
        return predictor

    def rebuild(self, blueprint: Blueprint) -> Predictor:
        return self._scored(blueprint, blueprint.network())

    def _scored(self, blueprint: Blueprint, network: Network) -> ScoredNetwork:
        name = self.score_names()[0]
        return ScoredNetwork(network, 1.0, **{name: self.build(blueprint, network)})


@dataclass(frozen=True, kw_only=True)
class KNN(Preset, knn.KNN):
    """The plain network, which flags inputs far from their nearest training examples."""

    ood_score: Literal["knn_distance", LogitScore]


@dataclass(frozen=True, kw_only=True)
class Mahalanobis(Preset, mahalanobis.Mahalanobis):
    """The plain network, which flags inputs whose features lie far from every class's mean."""

    ood_score: Literal["mahalanobis", LogitScore]


@dataclass(frozen=True, kw_only=True)
class ViM(Preset, vim.ViM):
    """The plain network, which flags features that leave the directions seen in training."""

    ood_score: Literal["vim", LogitScore]


@dataclass(frozen=True, kw_only=True)
class GEN(Preset, gen.GEN):
    """The plain network, with an entropy that gives small probabilities more weight."""

    ood_score: Literal["generalised_entropy", LogitScore]


@dataclass(frozen=True, kw_only=True)
class FDBD(Preset, fdbd.FDBD):
    """The plain network, which flags inputs that lie near its decision boundaries."""

    ood_score: Literal["neg_boundary_distance", LogitScore]


@dataclass(frozen=True, kw_only=True)
class ReAct(Preset, react.ReAct):
    """The plain network, which scores inputs with its largest activations capped."""

    ood_score: Literal["clipped_energy", LogitScore]
