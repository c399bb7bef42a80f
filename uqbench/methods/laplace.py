"""Daxberger et al. (2021), Laplace Redux: Effortless Bayesian Deep Learning.

Around the trained weights theta, the posterior is N(theta, (G + lambda I)^-1), with G the
generalised Gauss-Newton matrix and lambda the prior precision. The linearised network turns it into
a Gaussian over logits, and a link turns that into probabilities.

Unlike the authors' library, lambda is tuned by default, the probit link can drop the variance that
all logits share, and normalisation layers always stay fixed.

A lambda that is tuned for the probabilities often outweighs G. The logits' variance is then only
the features' length, so as a score it is taken under the weakest prior. Unfamiliar images and texts
have short features and so a small variance, so for them it is relative to the top logit.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import ClassVar, Literal, cast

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
from uqbench.maths.dirichlet import gather_labels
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
from uqbench.maths.sampling import chunk_draws, new_seed, normal_draws
from uqbench.maths.search import minimise
from uqbench.system.errors import UserError

_PRECISION_RANGE = (1e-4, 1e4)
_PRECISION_RANGE_OF_SAMPLED_ENCODER = (1e-2, 1e8)  # the noise of every layer adds up
_GRID_POINTS = 41
_MAX_LOST_PROBABILITY = 0.2  # what sampling may take from the true class's mean probability
_MIN_LEAD = 1e-6  # of the top logit over the mean one
_FEATURE_BATCH_SIZE = 4096
_MATRIX_COPIES = 6  # that exist at once, while a matrix is decomposed and saved

BatchSource = Callable[[Seen], Iterable[Batch]]  # gives a split's batches, as often as asked


@dataclass(frozen=True, kw_only=True)
class Laplace(Method):
    """The plain network, with a Gaussian over its weights that is fitted after training."""

    training_effort = 0.5

    stage_type: ClassVar[type[Stage]] = Stage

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
        self._require_memory(blueprint)

    def _require_memory(self, blueprint: Blueprint) -> None:
        _, model = self.split_network(blueprint.network(self.stage(blueprint)))
        parameters = covered_parameters(model).values()
        n_weights = sum(parameter.numel() for parameter in parameters)
        if self.weights == "subnetwork":
            n_weights = min(n_weights, self.subnetwork_size)
        in_factors = sum(len(matrix) ** 2 + matrix[0].numel() ** 2 for matrix in parameters)
        n_values = {"full": n_weights**2, "kron": n_weights + in_factors, "diag": n_weights}
        blueprint.require_memory(
            8 * _MATRIX_COPIES * n_values[self.structure],
            f"A {self.structure} Laplace approximation over {n_weights:,} weights",
            "Use method.structure=kron or diag, or fewer weights.",
        )

    def stage(self, blueprint: Blueprint) -> Stage:
        """Return how the network is trained, which by default is plainly."""
        return self.shared_with(self.stage_type)

    def fit(self, ctx: Context) -> Predictor:
        trained = ctx.train(self.stage(ctx.blueprint))
        predictor = self._predictor(ctx.blueprint, trained.network())

        def batches(split: Seen) -> Iterator[Batch]:
            if self.weights != "last_layer":
                return ctx.batches(split)
            features, labels = trained.features(split)
            return map(
                Batch, features.split(_FEATURE_BATCH_SIZE), labels.split(_FEATURE_BATCH_SIZE)
            )

        predictor.fit(batches)
        effect = "Laplace covers nn.Linear and nn.Conv2d layers, so these stay fixed"
        covered = covered_layers(predictor.model).values()
        warn_of_uncovered_layers(ctx, predictor.model, covered, effect)
        precision = predictor.precision.item()
        ctx.note(prior_precision=precision)
        if self.samples_encoder and self.prior_precision != "val_nll":
            _require_accurate_samples(predictor, next(batches("train")))
        if self.prior_precision == "marglik":
            fix = "Set method.prior_precision to val_nll, or to a number."
            warn_if_at_edge(ctx, "prior precision", precision, _PRECISION_RANGE, fix)
        return predictor

    def rebuild(self, blueprint: Blueprint) -> Predictor:
        return self._predictor(blueprint, blueprint.network(self.stage(blueprint)))

    def _predictor(self, blueprint: Blueprint, network: Network) -> "LaplacePredictor":
        options = replace(self, normalise=blueprint.normalises(self.normalise))
        return LaplacePredictor(options, network, blueprint.task.n_classes)

    @property
    def samples_encoder(self) -> bool:
        """Whether predictions come from networks whose encoder's weights are sampled too."""
        return self.predictive == "nn" and self.weights != "last_layer"

    def split_network(self, network: Network) -> tuple[nn.Module, nn.Module]:
        """Return the fixed part of the network, and the part that the posterior is over."""
        if self.weights == "last_layer":
            return network.encoder, network.head
        return nn.Identity(), network

    def unfitted_posterior(self) -> Posterior:
        """Return the posterior that serves these `weights` and this `structure`."""
        is_full = self.structure == "full"
        is_kron = self.structure == "kron"
        if self.weights == "last_layer":
            return FullHead() if is_full else FactoredHead(is_kron)
        if is_full or self.weights == "subnetwork":
            return Selected(is_full)
        return Layerwise(is_kron)


class LaplacePredictor(Predictor):
    """A trained network, split into a fixed `body` and a `model` with a posterior over its weights.

    `precision` is the prior precision for the probabilities, and `score_precision` for the score.
    """

    def __init__(self, options: Laplace, network: Network, n_classes: int) -> None:
        super().__init__()
        self.options = options
        self._networks = [network]  # in a list, so that the state dict does not hold it twice
        self.body, self.model = options.split_network(network)
        self.posterior = options.unfitted_posterior()
        self.precision = nn.Buffer(torch.ones((), dtype=torch.float64))
        self.score_precision = nn.Buffer(self.precision.clone())
        self.draws = nn.Buffer(normal_draws(options.samples, n_classes))  # for sampled logits
        self.seed = nn.Buffer(new_seed())  # for sampled networks

    def networks(self) -> list[Network]:
        return self._networks

    @torch.no_grad()
    def fit(self, batches: BatchSource) -> None:
        """Fit the posterior and choose the prior, from batches of the inputs of `model`."""
        if isinstance(self.posterior, Selected):
            self.posterior.indices = self._choose_weights(batches)
        self.posterior.fit(self.model, (batch.inputs for batch in batches("train")))
        if self.options.prior_precision == "marglik":
            self.precision.fill_(self._precision_by_evidence())
            self.score_precision.fill_(min(_PRECISION_RANGE))
        elif self.options.prior_precision == "val_nll":
            self.precision.fill_(self._precision_by_nll(batches("val")))
            self.score_precision.fill_(min(_PRECISION_RANGE))
        else:
            self.precision.fill_(self.options.prior_precision)
            self.score_precision.fill_(self.options.prior_precision)

    def _choose_weights(self, batches: BatchSource) -> Tensor:
        """Return the increasing indices of the weights that the posterior is over."""
        weights = flat_weights(self.model)
        if self.options.weights == "all":
            return torch.arange(len(weights))
        if self.options.subnetwork_by == "variance":
            diagonal = Layerwise(kron=False)
            diagonal.fit(self.model, (batch.inputs for batch in batches("train")))
            importance = -diagonal.eigenvalues  # 1 / (G + lambda) has this order for any lambda
        else:
            importance = weights.abs()
        most_important = importance.argsort(descending=True, stable=True)
        return most_important[: self.options.subnetwork_size].sort().values

    def _precision_by_evidence(self) -> float:
        """Return the prior precision with the largest marginal likelihood."""
        return minimise(
            lambda precision: -self.posterior.log_evidence(self.model, precision), *_PRECISION_RANGE
        )

    def _precision_by_nll(self, batches: Iterable[Batch]) -> float:
        """Return the prior precision with the least NLL, from a grid that shares one pass."""
        limits = _PRECISION_RANGE
        if self.options.samples_encoder:
            limits = _PRECISION_RANGE_OF_SAMPLED_ENCODER
        grid = np.geomspace(*limits, _GRID_POINTS)
        nll = np.zeros(_GRID_POINTS)
        for inputs, labels in batches:
            if self.options.predictive == "nn":
                for index, precision in enumerate(grid):
                    prediction = Prediction.from_samples(self._sample_networks(inputs, precision))
                    nll[index] += _summed_nll(prediction.log_probs, labels)
                continue
            start = 0
            for gaussian_at in self.posterior.linearise(self.model, inputs):  # chunk by chunk
                for index, precision in enumerate(grid):
                    log_probs = self._link(gaussian_at(precision))
                    nll[index] += _summed_nll(log_probs, labels[start : start + len(log_probs)])
                start += len(log_probs)
        return float(grid[np.nanargmin(nll)])

    def forward(self, inputs: Tensor) -> Prediction:
        precision = _as_number(self.precision)
        score_precision = _as_number(self.score_precision)
        inputs = self.body(inputs)
        if self.options.predictive == "nn":
            logits = self._sample_networks(inputs, precision)
            variance = (logits - logits.mean(2, keepdim=True)).var(0, correction=0).sum(1)
            return self._with_score(Prediction.from_samples(logits), logits.mean(0), variance)
        parts = []
        for gaussian_at in self.posterior.linearise(self.model, inputs):
            for_score = gaussian_at(score_precision)
            variance = for_score.centred_variances().sum(1)
            prediction = self._predict(gaussian_at(precision))
            parts.append(self._with_score(prediction, for_score.mean, variance))
        return Prediction.concatenate(parts)

    def _with_score(self, prediction: Prediction, logits: Tensor, variance: Tensor) -> Prediction:
        """Add `logit_variance`, which `normalise` makes relative to the lead of the top logit."""
        if self.options.normalise is True:
            lead = logits.amax(1) - logits.mean(1)
            variance = variance / lead.clamp(min=_MIN_LEAD).square()
        return prediction.with_scores(logit_variance=variance)

    def _predict(self, gaussian: LogitGaussian) -> Prediction:
        """Return the link's probabilities, with a spread that always comes from samples."""
        sampled = self._sample_logits(gaussian)
        if self.options.link == "mc":
            return sampled
        return sampled.with_logits(self._link(gaussian))

    def _link(self, gaussian: LogitGaussian) -> Tensor:
        """Return the log-probabilities [N, C] that the link makes of a Gaussian over logits."""
        if self.options.link == "mc":
            return self._sample_logits(gaussian).log_probs
        if self.options.link == "bridge":
            return gaussian.bridge()
        return gaussian.probit(self.options.centred)

    def _sample_logits(self, gaussian: LogitGaussian) -> Prediction:
        draws = self.draws.to(gaussian.mean.device)
        return Prediction.from_samples(map(gaussian.sample, chunk_draws(draws, gaussian.mean)))

    def _sample_networks(self, inputs: Tensor, precision: float) -> Tensor:
        """Return the logits [S, N, C] of sampled networks, which are the same for every batch."""
        generator = torch.Generator().manual_seed(int(self.seed))
        eigenvalues = self.posterior.eigenvalues
        parameters = covered_parameters(self.model)
        sizes = [parameter.numel() for parameter in parameters.values()]
        logits = []
        for _ in range(self.options.samples):
            draws = torch.randn(len(eigenvalues), generator=generator).to(eigenvalues)
            parts = self.posterior.sample_weights(self.model, draws, precision).split(sizes)
            weights = {
                name: part.view(parameter.shape).to(parameter)
                for (name, parameter), part in zip(parameters.items(), parts, strict=True)
            }
            logits.append(torch.func.functional_call(self.model, weights, inputs))
        return torch.stack(logits)

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *rest: object) -> None:
        # An older run has one precision, for both purposes.
        state.setdefault(f"{prefix}score_precision", state[f"{prefix}precision"])
        super()._load_from_state_dict(state, prefix, *rest)


@torch.no_grad()
def _require_accurate_samples(predictor: LaplacePredictor, batch: Batch) -> None:
    """Refuse a prior under which the sampled networks no longer fit a training batch.

    The evidence is that of the linearised network, which bears far more noise than the real one.
    """
    plain_log_probs = predictor.model(batch.inputs).log_softmax(1)
    plain = gather_labels(plain_log_probs, batch.labels).exp().mean().item()
    sampled = gather_labels(predictor(batch.inputs).log_probs, batch.labels).exp().mean().item()
    if plain - sampled > _MAX_LOST_PROBABILITY:
        raise UserError(
            f"method.prior_precision={predictor.options.prior_precision} is too weak for "
            f"method.predictive=nn: the sampled networks give training labels a probability of "
            f"{sampled:.2f}, and the trained one {plain:.2f}. Set method.prior_precision=val_nll."
        )


def _as_number(precision: Tensor) -> float:
    """Return a scalar's value. An exported graph cannot read it, so there the tensor stands in."""
    return cast(float, precision) if is_exporting() else precision.item()


def _summed_nll(log_probs: Tensor, labels: Tensor) -> float:
    return nll_loss(log_probs, labels.to(log_probs.device), reduction="sum").item()
