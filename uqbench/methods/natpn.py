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
from typing import ClassVar, Literal

import torch
from torch import Tensor, nn

from uqbench.core.data import Task
from uqbench.core.forecast import Forecast
from uqbench.core.method import Blueprint, Context, Method, Normalise, Predictor
from uqbench.core.network import Network
from uqbench.core.options import Few, NonNegative, Options, Positive, Size
from uqbench.core.prediction import DirichletScore, Prediction
from uqbench.core.predictors import HeadPredictor
from uqbench.core.stage import Batch, Progress, Stage, Trainer
from uqbench.maths.dirichlet import bayesian_loss, evidence
from uqbench.maths.flows import MaskedAutoregressiveFlow, RadialFlows
from uqbench.maths.gaussians import UnitLength
from uqbench.maths.precision import as_float64
from uqbench.system.notice import Notice

Budget = Literal["constant", "exp_half", "exp", "normal"]
_LOG_BUDGET_PER_DIMENSION = {
    "constant": 0,
    "exp_half": 0.5,
    "exp": 1,
    "normal": math.log(4 * math.pi) / 2,
}
_MAF_WIDTH = 128
_AUTO_LATENT = 64  # doubled where there are more classes than this
# With a kept head, the joint phase has this share of the flow's learning rate. Such a head needs
# little correction, and the latent must stay where the flow was fitted.
_KEPT_HEAD_LR_FACTOR = 0.02
# Under `noise=auto`, the noise on z is a bandwidth of this factor times n^(-1/5). It blurs how far
# out an input lies, which unnormalised features show, so those get less of it.
_NOISE_FACTOR_NORMALISED = 1
_NOISE_FACTOR_UNNORMALISED = 0.4


@dataclass(frozen=True, kw_only=True)
class Architecture(Options):
    """The options that shape a `NatPNHead`, with no `auto` left among them."""

    flow: Literal["maf", "radial"]
    flow_layers: Few
    latent: Size
    batch_norm: bool
    budget: Budget
    prior: Positive
    normalise: bool = False
    keep_head: bool = False

    def head(self, network: Network, task: Task) -> "NatPNHead":
        """Return a new head for the network, which keeps its present one if `keep_head` is set."""
        plain = network.head if self.keep_head else None
        return NatPNHead(network.width, task.n_classes, self, plain)


class NatPNHead(nn.Module):
    """A projection to the latent z, the flow p(z), and a linear layer for the class shares chi.

    `plain` is a trained head to keep. The linear layer then only corrects its outputs.
    """

    def __init__(
        self, width: int, n_outputs: int, options: Architecture, plain: nn.Module | None = None
    ) -> None:
        super().__init__()
        self.project = nn.Sequential()
        if options.normalise:
            self.project.append(UnitLength())
        self.project.append(nn.Linear(width, options.latent))
        self.project.append(nn.BatchNorm1d(options.latent) if options.batch_norm else nn.Identity())
        self.classify = nn.Linear(options.latent, n_outputs)
        self.plain = plain
        if plain is not None:  # the correction starts from nothing
            for parameter in self.classify.parameters():
                nn.init.zeros_(parameter)
        self.flow: nn.Module
        if options.flow == "radial":
            self.flow = RadialFlows(options.latent, options.flow_layers)
        else:
            self.flow = MaskedAutoregressiveFlow(options.latent, options.flow_layers, _MAF_WIDTH)
        self.prior = options.prior
        self.log_budget = options.latent * _LOG_BUDGET_PER_DIMENSION[options.budget]

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Return the concentrations prior + n chi [N, C], and the unclamped log p(z) [N]."""
        logits, n, log_density = self.outputs_and_evidence(features)
        return self.prior + n * logits.softmax(1), log_density

    def outputs_and_evidence(self, features: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the outputs [N, O] that update the prior, their evidence [N, 1], and log p(z)."""
        z = self.project(features)
        log_density = self.flow(z)
        outputs = self.classify(z)
        if self.plain is not None:
            outputs = outputs + self.plain(features)
        return as_float64(outputs), evidence(log_density + self.log_budget), log_density[:, 0]

    def loss(
        self, features: Tensor, labels: Tensor, entropy_weight: float
    ) -> tuple[Tensor, Tensor | None]:
        """Return the Bayesian loss, and the logits of the posterior's mean."""
        alpha, _ = self(features)
        return bayesian_loss(alpha, labels, entropy_weight), alpha.log()

    def predict(self, features: Tensor) -> Prediction | Forecast:
        alpha, log_density = self(features)
        prediction = Prediction.from_dirichlet(alpha, self.prior)
        return prediction.with_scores(neg_log_density=-log_density)


@dataclass(frozen=True, kw_only=True)
class Phase(Stage):
    """One of the three phases. The first of them to run gives the network its `NatPNHead`."""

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
        if not self.freezes_encoder:
            return []
        if network.head.plain is None:
            return [network.encoder]
        return [network.encoder, network.head.plain]

    def schedule(self, trainer: Trainer, task: Task) -> Trainer:
        rate = min(self.lr_factor * trainer.lr, self.max_lr or math.inf)
        return replace(trainer.with_epochs_scaled(self.length, task.n_train), lr=rate)


@dataclass(frozen=True, kw_only=True)
class WarmUp(Phase):
    """Training of the flow alone, by the likelihood of the latents."""

    phase: ClassVar[str] = "warm_up"
    noise: float = 0.0  # the standard deviation of what is added to z

    def loss(self, network: Network, batch: Batch, progress: Progress) -> tuple[Tensor, None]:
        z = network.head.project(network.encoder(batch.inputs)).detach()
        if network.training and self.noise:
            z = z + self.noise * torch.randn_like(z)
        return -network.head.flow(z).mean(), None


@dataclass(frozen=True, kw_only=True)
class Joint(Phase):
    """Training of all that is not frozen, by the Bayesian loss."""

    phase: ClassVar[str] = "joint"
    entropy_weight: float

    def loss(self, network: Network, batch: Batch, progress: Progress) -> tuple[Tensor, Tensor]:
        return network.head.loss(network.encoder(batch.inputs), batch.labels, self.entropy_weight)


@dataclass(frozen=True, kw_only=True)
class FineTune(WarmUp):
    """A second fit of the flow, as the Bayesian loss rewards evidence and not a true density."""

    phase: ClassVar[str] = "fine_tune"

    def frozen(self, network: Network) -> Iterable[nn.Module]:
        head = network.head
        return [network.encoder, *(part for part in head.children() if part is not head.flow)]


@dataclass(frozen=True, kw_only=True)
class NatPN(Method):
    """A network that learns where the training features are dense, and is confident only there."""

    training_effort = 1.5

    architecture_type: ClassVar[type[Architecture]] = Architecture
    stage_type: ClassVar[type[Joint]] = Joint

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
            template = (
                "The encoder is not trained here, so {method} trains only its head and flow. "
                "To train them jointly with an encoder, use a backbone that is trained."
            )
            ctx.warn(Notice("encoder_not_trained", template, method=self.name))
        trained = ctx.train(Stage()) if self.encoder == "frozen" else None
        for phase in self._phases(ctx.blueprint):
            trained = ctx.train(phase, start=trained)
        assert trained is not None
        return HeadPredictor(trained.network())

    def rebuild(self, blueprint: Blueprint) -> Predictor:
        return HeadPredictor(blueprint.network(*self._phases(blueprint)))

    def _phases(self, blueprint: Blueprint) -> list[Phase]:
        """Return the phases in order, without any whose length is 0."""
        architecture = self._architecture(blueprint)
        freezes_encoder = self.encoder == "frozen"
        noise = self._noise(architecture, blueprint.task)

        def flow_phase(phase_type: type[WarmUp], length: float) -> Phase:
            return phase_type(
                architecture=architecture,
                freezes_encoder=freezes_encoder,
                length=length,
                lr_factor=self.lr_factor,
                max_lr=self.max_lr,
                noise=noise,
            )

        joint = self.shared_with(
            self.stage_type,
            architecture=architecture,
            freezes_encoder=freezes_encoder,
            length=self.joint,
            lr_factor=self.lr_factor * (_KEPT_HEAD_LR_FACTOR if architecture.keep_head else 1),
        )
        phases = [flow_phase(WarmUp, self.warm_up), joint, flow_phase(FineTune, self.fine_tune)]
        return [phase for phase in phases if phase.length]

    def _architecture(self, blueprint: Blueprint) -> Architecture:
        """Return the head's options, with each `auto` decided for this task and backbone."""
        latent = self.latent
        if latent == "auto":
            latent = 2 * _AUTO_LATENT if blueprint.task.n_classes > _AUTO_LATENT else _AUTO_LATENT
        decided = replace(
            self,
            latent=latent,
            normalise=blueprint.normalises(self.normalise),
            keep_head=self.keep_head and self.encoder == "frozen",
        )
        return decided.shared_with(self.architecture_type)

    def _noise(self, architecture: Architecture, task: Task) -> float:
        if self.noise != "auto":
            return self.noise
        factor = _NOISE_FACTOR_NORMALISED if architecture.normalise else _NOISE_FACTOR_UNNORMALISED
        return factor * task.n_train**-0.2
