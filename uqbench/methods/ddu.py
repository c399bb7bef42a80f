"""Mukhoti et al. (2023), Deep Deterministic Uncertainty: A New Simple Baseline.

Train under a spectral bound, then fit one Gaussian per class to the features h. The softmax gives
the probabilities, and -log sum_k pi_k N(h; mu_k, Sigma_k) the epistemic score.

Unlike the authors' code, the density includes the class priors pi_k, and the jitter starts from a
share of the mean variance instead of from zero.
"""

from dataclasses import dataclass
from typing import ClassVar, Literal

from uqbench.core.fitting import warn_of_unbounded_layers
from uqbench.core.method import Blueprint, Context, Predictor
from uqbench.core.options import Positive
from uqbench.core.prediction import LogitScore
from uqbench.core.spectral_stage import SpectralStage
from uqbench.core.stage import Stage
from uqbench.maths.spectral import was_bound_active
from uqbench.posthoc.composed import NetworkWithScore
from uqbench.posthoc.density import Density
from uqbench.posthoc.temperature import fit_network_temperature
from uqbench.system.notice import Notice


@dataclass(frozen=True, kw_only=True)
class DDU(NetworkWithScore, Density):
    """A smoothed network that flags inputs whose features lie far from every class's Gaussian."""

    stage_type: ClassVar[type[SpectralStage]] = SpectralStage

    ood_score: Literal["neg_log_density", LogitScore]
    coefficient: Positive | None  # the bound on each layer's spectral norm
    temperature: bool
    bound_batch_norm: bool = False

    def check(self, blueprint: Blueprint) -> None:
        super().check(blueprint)
        if self.temperature:
            blueprint.require_validation("method.temperature=true")

    def stage(self, blueprint: Blueprint) -> Stage:
        is_encoder_fixed = blueprint.backbone.is_trained or not blueprint.has_encoder
        coefficient = None if is_encoder_fixed else self.coefficient
        if coefficient is None and self.stage_type is SpectralStage:
            return Stage()  # the plain network, which other methods share
        return self.shared_with(self.stage_type, coefficient=coefficient)

    def fit(self, ctx: Context) -> Predictor:
        stage = self.stage(ctx.blueprint)
        trained = ctx.train(stage)
        network = trained.network()
        ctx.note(spectral_bound_active=was_bound_active(network))
        if isinstance(stage, SpectralStage) and stage.coefficient:
            warn_of_unbounded_layers(ctx, network)
        elif self.coefficient:
            template = (
                "The encoder is not trained here, so DDU is its density alone, with no spectral "
                "bound. Set method.coefficient=null to say that you mean this."
            )
            ctx.warn(Notice("encoder_not_trained", template))

        predictor = self.attach_score(ctx, trained, network)
        if self.temperature:
            predictor.temperature.fill_(fit_network_temperature(ctx, trained))
        return predictor
