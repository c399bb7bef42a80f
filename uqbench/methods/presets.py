"""The plain network with one score, under the score's name: `method=knn` and the like."""

from dataclasses import dataclass
from typing import Literal

from uqbench.core.forecast import SpreadScore
from uqbench.core.method import BothTasksMethod
from uqbench.core.prediction import LogitScore
from uqbench.posthoc import fdbd, gen, knn, mahalanobis, react, vim
from uqbench.posthoc.composed import NetworkWithScore


@dataclass(frozen=True, kw_only=True)
class Preset(NetworkWithScore):
    """The plain network, which other methods share through the cache, with one score."""

    training_effort = 0


@dataclass(frozen=True, kw_only=True)
class KNN(BothTasksMethod, Preset, knn.KNN):
    """The plain network, which flags inputs far from their nearest training examples."""

    ood_score: Literal["knn_distance", LogitScore, SpreadScore]


@dataclass(frozen=True, kw_only=True)
class Mahalanobis(BothTasksMethod, Preset, mahalanobis.Mahalanobis):
    """The plain network, which flags inputs whose features lie far from the training ones."""

    ood_score: Literal["mahalanobis", LogitScore, SpreadScore]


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
