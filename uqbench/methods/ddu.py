"""Mukhoti et al. (2023), Deep Deterministic Uncertainty: A New Simple Baseline.

Train under a spectral bound, then fit one Gaussian per class to the features h. The softmax gives
the probabilities, and -log sum_k pi_k N(h; mu_k, Sigma_k) the epistemic score.

Unlike the authors' code, the density includes the class priors pi_k, and the jitter starts from a
share of the mean variance instead of from zero.
"""

from dataclasses import dataclass
from typing import Literal

from uqbench.core.fitting import fit_score, warn_of_unbounded
from uqbench.core.method import Blueprint, Context, Method, Predictor
from uqbench.core.options import Positive
from uqbench.core.prediction import LogitScore
from uqbench.core.predictors import ScoredNetwork
from uqbench.core.spectral_stage import SpectralStage
from uqbench.core.stage import Stage
from uqbench.maths.spectral import was_bound_active
from uqbench.methods.temperature import fit_temperature
from uqbench.posthoc.density import Density


@dataclass(frozen=True, kw_only=True)
class DDU(Method, Density):
    """A smoothed network that flags inputs whose features lie far from every class's Gaussian."""

    ood_score: Literal["neg_log_density", LogitScore]
    coefficient: Positive | None
    temperature: bool

    def check(self, blueprint: Blueprint) -> None:
        Density.check(self, blueprint)
        if self.temperature:
            blueprint.require_validation("method.temperature=true")

    def fit(self, ctx: Context) -> Predictor:
        stage = self._stage(ctx.blueprint)
        trained = ctx.train(stage)
        network = trained.network()
        ctx.note(spectral_bound_active=was_bound_active(network))
        if isinstance(stage, SpectralStage):
            warn_of_unbounded(ctx, network)
        elif self.coefficient:
            ctx.warn(
                "The encoder is not trained here, so DDU is its density alone, with no spectral "
                "bound. Set method.coefficient=null to say that you mean this."
            )

        density = self.build(ctx.blueprint, network)
        fit_score(ctx, density, *trained.features("train"))
        temperature = fit_temperature(ctx, trained) if self.temperature else 1.0
        return ScoredNetwork(network, temperature, neg_log_density=density)

    def rebuild(self, blueprint: Blueprint) -> Predictor:
        network = blueprint.network(self._stage(blueprint))
        return ScoredNetwork(network, neg_log_density=self.build(blueprint, network))

    def _stage(self, blueprint: Blueprint) -> Stage:
        is_fixed = blueprint.backbone.is_trained or not blueprint.has_encoder
        if is_fixed or self.coefficient is None:
            return Stage()
        return SpectralStage(coefficient=self.coefficient)
