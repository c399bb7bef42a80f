"""Sensoy et al. (2018), Evidential Deep Learning to Quantify Classification Uncertainty.

The outputs are evidence for Dir(1 + evidence). The loss is an expected error under that Dirichlet,
plus a growing KL term that removes evidence for the wrong classes.

Unlike the paper, the default evidence is not ReLU, whose units can die.
"""

from dataclasses import dataclass
from typing import Literal

from torch import Tensor
from torch.nn.functional import softplus

from uqbench.core.method import Predictor
from uqbench.core.network import Network
from uqbench.core.options import Count, NonNegative
from uqbench.core.prediction import DirichletScore, Prediction
from uqbench.core.stage import Batch, Progress, Stage
from uqbench.maths import dirichlet
from uqbench.maths.precision import as_float64
from uqbench.methods.single_stage import SingleStage

Evidence = Literal["softplus", "relu", "exp"]
Error = Literal["squared", "expected_nll", "nll"]


def concentrations(logits: Tensor, evidence: Evidence) -> Tensor:
    """Return the Dirichlet's alpha = 1 + evidence [N, C], by the named activation."""
    logits = as_float64(logits)
    if evidence == "exp":
        return 1 + dirichlet.evidence(logits)
    if evidence == "softplus":
        return 1 + softplus(logits)
    return 1 + logits.relu()


@dataclass(frozen=True, kw_only=True)
class EvidentialStage(Stage):
    """Training by an error under the Dirichlet, plus the annealed KL term."""

    evidence: Evidence
    error: Error
    kl_weight: float
    annealing_epochs: int

    def loss(self, network: Network, batch: Batch, progress: Progress) -> tuple[Tensor, Tensor]:
        alpha = concentrations(network(batch.inputs), self.evidence)
        labels = batch.labels.to(alpha.device)
        if self.error == "squared":
            error = dirichlet.expected_squared_error(alpha, labels)
        elif self.error == "expected_nll":
            error = dirichlet.expected_nll(alpha, labels)
        else:
            error = alpha.sum(1).log() - dirichlet.gather_labels(alpha, labels).log()
        misleading = alpha.scatter(1, labels[:, None], 1)  # without the true class's evidence
        weight = self.kl_weight * min(1, progress.epoch / self.annealing_epochs)
        return (error + weight * dirichlet.kl_from_uniform(misleading)).mean(), alpha.log()


class EvidentialPredictor(Predictor):
    """The Dirichlet that a network's outputs give as evidence."""

    def __init__(self, network: Network, evidence: Evidence) -> None:
        super().__init__()
        self.network = network
        self.evidence = evidence

    def forward(self, inputs: Tensor) -> Prediction:
        return Prediction.from_dirichlet(concentrations(self.network(inputs), self.evidence))


@dataclass(frozen=True, kw_only=True)
class EDL(SingleStage):
    """A network that predicts how much evidence it has for each class."""

    stage_type = EvidentialStage

    ood_score: DirichletScore
    evidence: Evidence
    error: Error
    kl_weight: NonNegative
    annealing_epochs: Count

    def predictor(self, network: Network) -> Predictor:
        return EvidentialPredictor(network, self.evidence)
