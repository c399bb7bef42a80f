"""Daxberger et al. (2021), Laplace Redux: Effortless Bayesian Deep Learning.

Around the trained weights, the posterior is N(theta, (G + lambda I)^-1), with G the generalised
Gauss-Newton matrix. The linearised network turns it into a Gaussian over logits, and a link turns
that into probabilities.

Unlike the authors' library, lambda is tuned by default, the probit link can drop the variance that
all logits share, and normalisation layers always stay fixed.

A lambda that is tuned for the probabilities often outweighs G. The logits' variance is then only
the features' length, so as a score it is taken under the weakest prior. Unfamiliar images and texts
have short features and so a small variance, so for them it is relative to the top logit.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import nll_loss

from uqbench.core.fitting import warn_if_at_edge, warn_of_uncovered_layers
from uqbench.core.method import Blueprint, Context, Method, Normalise, Predictor, Seen
from uqbench.core.network import Network
from uqbench.core.options import Count, Many, Positive
from uqbench.core.prediction import Prediction, SampleScore
from uqbench.core.stage import Batch, Stage
from uqbench.maths.exporting import is_exporting
from uqbench.maths.laplace.last_layer import FactoredHead, FullHead
from uqbench.maths.laplace.logits import LogitGaussian
from uqbench.maths.laplace.network import Layerwise, Selected
from uqbench.maths.laplace.posterior import (
    Posterior,
    covered_layers,
    covered_parameters,
    flat_weights,
)
from uqbench.maths.sampling import in_chunks, new_seed, normal_draws
from uqbench.maths.search import minimise
from uqbench.system.errors import UserError

PRECISIONS = (1e-4, 1e4)
_SAMPLED_PRECISIONS = (1e-2, 1e8)  # the noise of every layer adds up
_MOST_LOST = 0.2  # of the true class's mean probability, by sampling
_LEAST_LEAD = 1e-6
_GRID_POINTS = 41
_FEATURE_ROWS = 4096
_COPIES = 6  # of a matrix, while it is decomposed and saved


@dataclass(frozen=True, kw_only=True)
class Laplace(Method):
    """The plain network, with a Gaussian over its weights that is fitted after training."""

    training_effort = 0.5

    ood_score: Literal[SampleScore, "logit_variance"]
    weights: Literal["last_layer", "all", "subnetwork"]
    structure: Literal["full", "kron", "diag"]
    subnetwork_size: Count
    subnetwork_by: Literal["variance", "magnitude"]
    prior_precision: Positive | Literal["marglik", "val_nll"]
    predictive: Literal["glm", "nn"]
    link: Literal["probit", "mc", "bridge"]
    centred: bool
    samples: Many
    normalise: Normalise = False

    def check(self, blueprint: Blueprint) -> None:
        if self.weights == "subnetwork" and self.structure == "kron":
            raise UserError(
                "A subnetwork has no Kronecker form. Set method.structure=full or diag."
            )
        if self.weights == "all" and not blueprint.has_encoder:
            raise UserError(
                "method.weights=all cannot reach a frozen or empty encoder. Set "
                "method.weights=last_layer, or use a backbone that is trained."
            )
        if self.predictive == "nn" and self.link != "mc":
            raise UserError("method.predictive=nn averages sampled networks. Set method.link=mc.")
        if self.prior_precision == "val_nll":
            blueprint.require_validation("method.prior_precision=val_nll")
        parameters = covered_parameters(self.parts(blueprint.network())[1]).values()
        size = sum(parameter.numel() for parameter in parameters)
        if self.weights == "subnetwork":
            size = min(size, self.subnetwork_size)
        factors = sum(len(p) ** 2 + p[0].numel() ** 2 for p in parameters)
        values = {"full": size**2, "kron": size + factors, "diag": size}[self.structure]
        what = f"A {self.structure} Laplace approximation over {size:,} weights"
        blueprint.require_memory(
            8 * _COPIES * values, what, "Use method.structure=kron or diag, or fewer weights."
        )

    def fit(self, ctx: Context) -> Predictor:
        trained = ctx.train(Stage())
        predictor = self._predictor(ctx.blueprint, trained.network())

        def batches(split: Seen) -> Iterator[Batch]:
            if self.weights != "last_layer":
                return ctx.batches(split)
            return map(Batch, *(part.split(_FEATURE_ROWS) for part in trained.features(split)))

        predictor.fit(batches)
        effect = "Laplace covers nn.Linear and nn.Conv2d layers, so these stay fixed"
        warn_of_uncovered_layers(
            ctx, predictor.model, covered_layers(predictor.model).values(), effect
        )
        precision = predictor.precision.item()
        ctx.note(prior_precision=precision)
        if self.samples_encoder and self.prior_precision != "val_nll":
            _require_sound_samples(predictor, next(iter(batches("train"))))
        if self.prior_precision == "marglik":
            fix = "Set method.prior_precision to val_nll, or to a number."
            warn_if_at_edge(ctx, "prior precision", precision, PRECISIONS, fix)
        return predictor

    def rebuild(self, blueprint: Blueprint) -> Predictor:
        return self._predictor(blueprint, blueprint.network())

    def _predictor(self, blueprint: Blueprint, network: Network) -> "LaplacePredictor":
        settled = replace(self, normalise=blueprint.normalises(self.normalise))
        return LaplacePredictor(settled, network, blueprint.task.n_classes)

    @property
    def samples_encoder(self) -> bool:
        return self.predictive == "nn" and self.weights != "last_layer"

    def parts(self, network: Network) -> tuple[nn.Module, nn.Module]:
        """The fixed part of the network, and the part that the posterior is over."""
        return (
            (network.encoder, network.head)
            if self.weights == "last_layer"
            else (nn.Identity(), network)
        )

    def posterior(self) -> Posterior:
        full, kron = self.structure == "full", self.structure == "kron"
        if self.weights == "last_layer":
            return FullHead() if full else FactoredHead(kron)
        return Selected(full) if full or self.weights == "subnetwork" else Layerwise(kron)


class LaplacePredictor(Predictor):
    def __init__(self, options: Laplace, network: Network, n_classes: int) -> None:
        super().__init__()
        self.options, self._networks = options, [network]  # a list stays out of the state
        self.body, self.model = options.parts(network)
        self.posterior = options.posterior()
        self.precision = nn.Buffer(torch.ones((), dtype=torch.float64))
        self.score_precision = nn.Buffer(self.precision.clone())
        self.draws = nn.Buffer(normal_draws(options.samples, n_classes))
        self.seed = nn.Buffer(new_seed())

    @torch.no_grad()
    def fit(self, batches: Callable[[Seen], Iterable[Batch]]) -> None:
        """`batches` gives inputs of the part that the posterior is over."""
        if isinstance(self.posterior, Selected):
            self.posterior.indices = self._chosen_weights(batches)
        self.posterior.fit(self.model, (inputs for inputs, _ in batches("train")))
        match self.options.prior_precision:
            case "marglik":
                best = minimise(lambda p: -self.posterior.log_evidence(self.model, p), *PRECISIONS)
            case "val_nll":
                best = self._least_nll(batches("val"))
            case fixed:
                best = float(fixed)
        self.precision.fill_(best)
        is_tuned = isinstance(self.options.prior_precision, str)
        self.score_precision.fill_(PRECISIONS[0] if is_tuned else best)

    def networks(self) -> list[Network]:
        return self._networks

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        state.setdefault(f"{prefix}score_precision", state[f"{prefix}precision"])  # an older run
        super()._load_from_state_dict(state, prefix, *rest)

    def forward(self, inputs: Tensor) -> Prediction:
        precision, score_precision = map(_number, (self.precision, self.score_precision))
        inputs = self.body(inputs)
        if self.options.predictive == "nn":
            logits = self._sampled_networks(inputs, precision)
            variance = (logits - logits.mean(2, keepdim=True)).var(0, correction=0).sum(1)
            return self._scored(Prediction.from_samples(logits), logits.mean(0), variance)
        parts = []
        for gaussian in self.posterior.linearise(self.model, inputs):
            weak = gaussian(score_precision)
            variance = weak.centred_variances().sum(1)
            parts.append(self._scored(self._linked(gaussian(precision)), weak.mean, variance))
        return Prediction.concatenate(parts)

    def _scored(self, prediction: Prediction, logits: Tensor, variance: Tensor) -> Prediction:
        if self.options.normalise is True:
            lead = logits.amax(1) - logits.mean(1)
            variance = variance / lead.clamp(min=_LEAST_LEAD).square()
        return prediction.with_scores(logit_variance=variance)

    def _linked(self, gaussian: LogitGaussian) -> Prediction:
        prediction = self._sampled_logits(gaussian)
        if self.options.link != "mc":
            # The link gives the probabilities; their spread still comes from the samples.
            return prediction.with_logits(self._log_probs(gaussian))
        return prediction

    def _log_probs(self, gaussian: LogitGaussian) -> Tensor:
        if self.options.link == "mc":
            return self._sampled_logits(gaussian).log_probs
        return (
            gaussian.bridge()
            if self.options.link == "bridge"
            else gaussian.probit(self.options.centred)
        )

    def _sampled_logits(self, gaussian: LogitGaussian) -> Prediction:
        draws = self.draws.to(gaussian.mean.device)
        return Prediction.from_samples(map(gaussian.sample, in_chunks(draws, gaussian.mean)))

    def _sampled_networks(self, inputs: Tensor, precision: float) -> Tensor:
        """Logits [S, N, C]. Every batch meets the same networks."""
        generator, values = (
            torch.Generator().manual_seed(int(self.seed)),
            self.posterior.eigenvalues,
        )
        parameters, logits = covered_parameters(self.model), []
        for _ in range(self.options.samples):
            draws = torch.randn(len(values), generator=generator).to(values)
            sample = self.posterior.sample_weights(self.model, draws, precision)
            parts = sample.split([parameter.numel() for parameter in parameters.values()])
            weights = {
                name: part.view(p.shape).to(p)
                for (name, p), part in zip(parameters.items(), parts, strict=True)
            }
            logits.append(torch.func.functional_call(self.model, weights, inputs))
        return torch.stack(logits)

    def _chosen_weights(self, batches: Callable[[Seen], Iterable[Batch]]) -> Tensor:
        importance = flat_weights(self.model).abs()
        if self.options.weights == "all":
            return torch.arange(len(importance))
        if self.options.subnetwork_by == "variance":
            diagonal = Layerwise(kron=False)
            diagonal.fit(self.model, (inputs for inputs, _ in batches("train")))
            importance = -diagonal.eigenvalues  # 1 / (G + lambda) has this order for any lambda
        return (
            importance.argsort(descending=True, stable=True)[: self.options.subnetwork_size]
            .sort()
            .values
        )

    def _least_nll(self, batches: Iterable[Batch]) -> float:
        """One pass over the split serves the whole grid."""
        limits = _SAMPLED_PRECISIONS if self.options.samples_encoder else PRECISIONS
        grid, nll = np.geomspace(*limits, _GRID_POINTS), np.zeros(_GRID_POINTS)
        for inputs, labels in batches:
            if self.options.predictive == "nn":
                samples = (self._sampled_networks(inputs, precision) for precision in grid)
                nll += [_nll(Prediction.from_samples(s).log_probs, labels) for s in samples]
                continue
            for gaussian in self.posterior.linearise(self.model, inputs):
                nll += [_nll(self._log_probs(gaussian(precision)), labels) for precision in grid]
                labels = labels[len(gaussian(1).mean) :]
        return float(grid[np.nanargmin(nll)])


@torch.no_grad()
def _require_sound_samples(predictor: LaplacePredictor, batch: Batch) -> None:
    """The evidence is that of the linearised network, which bears far more noise."""
    plain, sampled = (
        log_probs.gather(1, batch.labels.to(log_probs.device)[:, None]).exp().mean().item()
        for log_probs in (
            predictor.model(batch.inputs).log_softmax(1),
            predictor(batch.inputs).log_probs,
        )
    )
    if plain - sampled > _MOST_LOST:
        raise UserError(
            f"method.prior_precision={predictor.options.prior_precision} is too weak for "
            f"method.predictive=nn: the sampled networks give training labels a probability of "
            f"{sampled:.2f}, and the trained one {plain:.2f}. Set method.prior_precision=val_nll."
        )


def _number(precision: Tensor) -> Any:
    return precision if is_exporting() else precision.item()


def _nll(log_probs: Tensor, labels: Tensor) -> float:
    """Summed, against as many of the first labels as there are rows."""
    labels = labels[: len(log_probs)].to(log_probs.device)
    return nll_loss(log_probs, labels, reduction="sum").item()
