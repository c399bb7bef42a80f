"""Charpentier et al. (2022), Natural Posterior Network.

A flow gives the density p(z) of a latent z, and a linear layer the class shares chi. The posterior
is Dir(prior + n chi), with evidence n = budget p(z), so it falls back to the prior far from the
data. Three phases: fit the flow, train everything by the Bayesian loss, fit the flow again.

Unlike the paper, the default starts from the plain network's frozen encoder and its class shares,
normalises z, and fits the flow to z with added noise.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal

import torch
from torch import Tensor, nn

from uqbench.core.data import Task
from uqbench.core.method import Blueprint, Context, Method, Normalise, Predictor
from uqbench.core.network import Network
from uqbench.core.options import Few, NonNegative, Options, Positive, Size
from uqbench.core.prediction import DirichletScore, Prediction
from uqbench.core.predictors import HeadPredictor
from uqbench.core.stage import Batch, Progress, Stage, Trainer
from uqbench.maths.dirichlet import bayesian_loss, evidence
from uqbench.maths.flows import MaskedAutoregressiveFlow, RadialFlows
from uqbench.maths.gaussians import Directions
from uqbench.maths.precision import precise

Budget = Literal["constant", "exp_half", "exp", "normal"]
_LOG_BUDGET_PER_DIMENSION = {
    "constant": 0,
    "exp_half": 0.5,
    "exp": 1,
    "normal": math.log(4 * math.pi) / 2,
}
_MAF_WIDTH = 128
_AUTO_LATENT = 64
# Of the flow's rate: a kept head needs little, and the latent must stay where the flow was fitted.
_CORRECTION_RATE = 0.02


@dataclass(frozen=True, kw_only=True)
class Architecture(Options):
    flow: Literal["maf", "radial"]
    flow_layers: Few
    latent: Size
    batch_norm: bool
    budget: Budget
    prior: Positive
    normalise: bool = False
    keep_head: bool = False

    def head(self, network: Network, task: Task) -> "NatPNHead":
        return NatPNHead(
            network.width, task.n_classes, self, network.head if self.keep_head else None
        )


class NatPNHead(nn.Module):
    def __init__(
        self, width: int, n_classes: int, shape: Architecture, plain: nn.Module | None = None
    ) -> None:
        super().__init__()
        norm = nn.BatchNorm1d(shape.latent) if shape.batch_norm else nn.Identity()
        scale = [Directions()] if shape.normalise else []
        self.project = nn.Sequential(*scale, nn.Linear(width, shape.latent), norm)
        self.classify = nn.Linear(shape.latent, n_classes)
        self.plain = plain
        if plain is not None:  # the latent only corrects its logits, from nothing at first
            for parameter in self.classify.parameters():
                nn.init.zeros_(parameter)
        self.flow = (
            RadialFlows(shape.latent, shape.flow_layers)
            if shape.flow == "radial"
            else MaskedAutoregressiveFlow(shape.latent, shape.flow_layers, _MAF_WIDTH)
        )
        self.prior = shape.prior
        self.log_budget = shape.latent * _LOG_BUDGET_PER_DIMENSION[shape.budget]

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """The concentrations [N, C] and the unclamped log density [N]."""
        logits, amount, log_density = self.update(features)
        return self.prior + amount * logits.softmax(1), log_density

    def update(self, features: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The outputs that update the prior, their evidence [N, 1], and the log density [N]."""
        z = self.project(features)
        log_density, outputs = self.flow(z), self.classify(z)
        outputs = precise(outputs if self.plain is None else outputs + self.plain(features))
        return outputs, evidence(log_density + self.log_budget), log_density[:, 0]

    def loss(
        self, features: Tensor, labels: Tensor, entropy_weight: float
    ) -> tuple[Tensor, Tensor | None]:
        alpha, _ = self(features)
        return bayesian_loss(alpha, labels, entropy_weight), alpha.log()

    def predict(self, features: Tensor) -> Any:
        alpha, log_density = self(features)
        return Prediction.from_dirichlet(alpha, self.prior).with_scores(
            neg_log_density=-log_density
        )


@dataclass(frozen=True, kw_only=True)
class Phase(Stage):
    architecture: Architecture
    freezes_encoder: bool
    length: float  # as a multiple of the trainer's epochs
    lr_factor: float
    max_lr: float | None = None

    def build(self, network: Network, task: Task) -> Network:
        if not isinstance(network.head, NatPNHead):
            network.head = self.architecture.head(network, task)
        return network

    def frozen(self, network: Network) -> Iterable[nn.Module]:
        kept = [] if network.head.plain is None else [network.head.plain]
        return [network.encoder, *kept] if self.freezes_encoder else []

    def schedule(self, trainer: Trainer, task: Task) -> Trainer:
        rate = min(self.lr_factor * trainer.lr, self.max_lr or math.inf)
        return replace(trainer.lasting(self.length, task.n_train), lr=rate)


@dataclass(frozen=True, kw_only=True)
class WarmUp(Phase):
    phase: ClassVar[str] = "warm_up"
    noise: float = 0.0

    def loss(self, network: Network, batch: Batch, progress: Progress) -> tuple[Tensor, None]:
        z = network.head.project(network.encoder(batch.inputs)).detach()
        if network.training and self.noise:
            z = z + self.noise * torch.randn_like(z)
        return -network.head.flow(z).mean(), None


@dataclass(frozen=True, kw_only=True)
class Joint(Phase):
    phase: ClassVar[str] = "joint"
    entropy_weight: float

    def loss(self, network: Network, batch: Batch, progress: Progress) -> tuple[Tensor, Tensor]:
        return network.head.loss(network.encoder(batch.inputs), batch.labels, self.entropy_weight)


@dataclass(frozen=True, kw_only=True)
class FineTune(WarmUp):
    """The Bayesian loss rewards evidence, but does not make p(z) a fitted density. This does."""

    phase: ClassVar[str] = "fine_tune"

    def frozen(self, network: Network) -> Iterable[nn.Module]:
        head = network.head
        return [network.encoder, *(part for part in head.children() if part is not head.flow)]


@dataclass(frozen=True, kw_only=True)
class NatPN(Method):
    """Learns where the training features are dense, and is confident only there."""

    training_effort = 1.5

    _architecture: ClassVar[type[Architecture]] = Architecture

    ood_score: Literal["neg_log_density", DirichletScore]
    encoder: Literal["frozen", "joint"]
    flow: Literal["maf", "radial"]
    flow_layers: Few
    latent: Size | Literal["auto"]
    batch_norm: bool
    budget: Budget
    prior: Positive
    entropy_weight: NonNegative
    warm_up: NonNegative
    joint: Positive
    fine_tune: NonNegative
    lr_factor: Positive
    normalise: Normalise = False
    noise: NonNegative | Literal["auto"] = 0.0
    keep_head: bool = False
    max_lr: Positive | None = None

    def fit(self, ctx: Context) -> Predictor:
        if self.encoder == "joint" and not ctx.blueprint.has_encoder:
            ctx.warn(
                f"The encoder is not trained here, so {self.name} trains only its head and flow. "
                "To train them jointly with an encoder, use a backbone that is trained."
            )
        trained = ctx.train(Stage()) if self.encoder == "frozen" else None
        for phase in self._phases(ctx.blueprint):
            trained = ctx.train(phase, start=trained)
        assert trained is not None
        return HeadPredictor(trained.network())

    def rebuild(self, blueprint: Blueprint) -> Predictor:
        return HeadPredictor(blueprint.network(*self._phases(blueprint)))

    def _phases(self, blueprint: Blueprint) -> list[Phase]:
        normalises = blueprint.normalises(self.normalise)
        # Noise blurs how far out an input lies, which only features of their own length show.
        automatic = (1 if normalises else 0.4) * blueprint.task.n_train**-0.2
        noise = automatic if self.noise == "auto" else self.noise
        keeps_head = self.keep_head and self.encoder == "frozen"
        roomy = _AUTO_LATENT * (1 if blueprint.task.n_classes <= _AUTO_LATENT else 2)
        latent = roomy if self.latent == "auto" else self.latent
        chosen = replace(self, normalise=normalises, keep_head=keeps_head, latent=latent)
        shared: dict[str, Any] = {
            "architecture": chosen.shared_with(self._architecture),
            "freezes_encoder": self.encoder == "frozen",
            "max_lr": self.max_lr,
        }
        flow: dict[str, Any] = {"noise": noise, "lr_factor": self.lr_factor, **shared}
        joint = {"lr_factor": self.lr_factor * (_CORRECTION_RATE if keeps_head else 1), **shared}
        phases = [
            WarmUp(length=self.warm_up, **flow),
            Joint(length=self.joint, entropy_weight=self.entropy_weight, **joint),
            FineTune(length=self.fine_tune, **flow),
        ]
        return [phase for phase in phases if phase.length]
