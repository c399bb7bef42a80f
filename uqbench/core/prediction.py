"""Class probabilities with named scores. Larger scores always mean more uncertain."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, Self

import torch
from torch import Tensor

from uqbench.core.data import Task
from uqbench.core.predictive import Predictive, concatenate_by_name, mean_by_name, take_by_name
from uqbench.maths.dirichlet import dirichlet_entropy
from uqbench.maths.precision import as_float64

# The scores that `from_log_probs`, `from_logits`, `from_samples` and `from_dirichlet` give.
ProbabilityScore = Literal["entropy", "one_minus_max_prob"]
LogitScore = Literal[ProbabilityScore, "neg_max_logit", "energy"]
SampleScore = Literal[ProbabilityScore, "expected_entropy", "mutual_information"]
DirichletScore = Literal[SampleScore, "vacuity", "dirichlet_entropy"]

_MIN_LOG_PROB = -1e300  # in place of -inf, so that 0 log 0 = 0
_EPSILON = 1e-6  # below this, a ratio of two variances or entropies is rounding noise


@dataclass(frozen=True)
class Prediction(Predictive):
    """Class probabilities for N inputs, with named uncertainty scores.

    A classifier's `Predictor` returns one. Build it with a `from_...` constructor, which also
    derives the standard scores, and add scores of your own with `with_scores`.

    Args:
        log_probs: The normalised log-probabilities [N, C].
        scores: A tensor [N] for each score's name. Larger means more uncertain.
        probs_std: The standard deviation of each probability [N, C], if the method has a
            distribution over probabilities.

    Example:
        >>> prediction = Prediction.from_logits(torch.zeros(1, 2))
        >>> prediction.log_probs.exp().tolist()
        [[0.5, 0.5]]
        >>> sorted(prediction.with_scores(distance=torch.ones(1)).scores)
        ['distance', 'energy', 'entropy', 'neg_max_logit', 'one_minus_max_prob']
    """

    log_probs: Tensor
    scores: dict[str, Tensor]
    probs_std: Tensor | None = None

    @classmethod
    def from_log_probs(cls, log_probs: Tensor) -> Self:
        """Build a prediction with the scores `entropy` and `one_minus_max_prob`.

        Args:
            log_probs: Log-probabilities [N, C], up to a constant for each row.

        Example:
            >>> prediction = Prediction.from_log_probs(torch.tensor([[3.0, 1.0]]).log())
            >>> round(prediction.scores["one_minus_max_prob"].item(), 2)
            0.25
        """
        log_probs = as_float64(log_probs).log_softmax(-1)
        probs = log_probs.exp()
        entropy = -(probs * log_probs.clamp(min=_MIN_LOG_PROB)).sum(-1)
        # Summing the other classes keeps confident rows apart where 1 - max would round to 0.
        other_classes = probs.scatter(-1, probs.argmax(-1, keepdim=True), 0).sum(-1)
        return cls(log_probs, {"entropy": entropy, "one_minus_max_prob": other_classes})

    @classmethod
    def from_logits(cls, logits: Tensor) -> Self:
        """Build a prediction that also has the scores `neg_max_logit` and `energy`.

        Args:
            logits: A network's outputs [N, C].

        Example:
            >>> Prediction.from_logits(torch.tensor([[2.0, 0.0]])).scores["neg_max_logit"].item()
            -2.0
        """
        logits = as_float64(logits)
        return cls.from_log_probs(logits).with_scores(
            neg_max_logit=-logits.amax(-1), energy=-logits.logsumexp(-1)
        )

    @classmethod
    def from_samples(cls, logits: Tensor | Iterable[Tensor]) -> Self:
        """Average the softmax of sampled logits.

        The result also has `probs_std`, and the scores `expected_entropy` and `mutual_information`.

        Args:
            logits: S samples of the logits [S, N, C], whole or in chunks along S.

        Example:
            >>> disagreeing = torch.tensor([[[50.0, 0.0]], [[0.0, 50.0]]])
            >>> round(Prediction.from_samples(disagreeing).scores["mutual_information"].item(), 3)
            0.693
        """
        chunks = iter([logits] if isinstance(logits, Tensor) else logits)
        sums = _SampleSums.from_logits(next(chunks))
        for chunk in chunks:
            sums = sums.merged(_SampleSums.from_logits(chunk))
        return cls.from_moments(
            log_mean=sums.log_prob_sum - math.log(sums.n_samples),
            mean_square=sums.square_sum / sums.n_samples,
            expected_entropy=sums.entropy_sum / sums.n_samples,
        )

    @classmethod
    def from_dirichlet(cls, alpha: Tensor, prior: float = 1.0) -> Self:
        """Build the mean of a Dirichlet distribution over the probabilities.

        The result has all that `from_samples` gives, in closed form, and the scores `vacuity` (the
        prior's share of the total concentration) and `dirichlet_entropy`.

        Args:
            alpha: The concentrations [N, C].
            prior: How much of each class's concentration is the prior's, and not evidence.

        Example:
            >>> Prediction.from_dirichlet(torch.tensor([[7.0, 1.0]])).scores["vacuity"].item()
            0.25
        """
        alpha = as_float64(alpha)
        total = alpha.sum(-1, keepdim=True)
        probs = alpha / total
        expected_entropy = (probs * ((total + 1).digamma() - (alpha + 1).digamma())).sum(-1)
        mean_square = probs * (alpha + 1) / (total + 1)
        return cls.from_moments(probs.log(), mean_square, expected_entropy).with_scores(
            vacuity=prior * alpha.shape[-1] / total[:, 0],
            dirichlet_entropy=dirichlet_entropy(alpha),
        )

    @classmethod
    def from_moments(cls, log_mean: Tensor, mean_square: Tensor, expected_entropy: Tensor) -> Self:
        """Build a prediction from log E[p], E[p^2] and E[H(p)] of random probabilities p."""
        mean = cls.from_log_probs(log_mean)
        variance = (mean_square - (2 * mean.log_probs).exp()).clamp(min=0)
        return replace(mean, probs_std=variance.sqrt()).with_scores(
            expected_entropy=expected_entropy,
            mutual_information=(mean.scores["entropy"] - expected_entropy).clamp(min=0),
        )

    @classmethod
    def equal_mixture(cls, members: Sequence[Self]) -> Self:
        return cls.from_samples(torch.stack([member.log_probs for member in members]))

    @classmethod
    def weighted_mixture(cls, members: Sequence[Self], weights: Tensor) -> Self:
        log_probs = torch.stack([member.log_probs for member in members], -1)  # [N, C, M]
        entropies = torch.stack([member.scores["entropy"] for member in members], -1)
        return cls.from_moments(
            log_mean=(log_probs + weights.log()).logsumexp(-1),
            mean_square=(2 * log_probs).exp() @ weights,
            expected_entropy=entropies @ weights,
        )

    @classmethod
    def elementwise_mean(cls, members: Sequence[Self]) -> Self:
        stds = [member.probs_std for member in members if member.probs_std is not None]
        probs_std = torch.stack(stds).mean(0) if stds else None
        scores = mean_by_name([member.scores for member in members])
        log_sum = torch.stack([member.log_probs for member in members]).logsumexp(0)
        return cls(log_sum, scores, probs_std).with_logits(log_sum)

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        stds = [part.probs_std for part in parts if part.probs_std is not None]
        return cls(
            torch.cat([part.log_probs for part in parts]),
            concatenate_by_name([part.scores for part in parts]),
            torch.cat(stds) if stds else None,
        )

    def take(self, rows: Tensor | slice) -> Self:
        probs_std = None if self.probs_std is None else self.probs_std.cpu()[rows]
        return type(self)(self.log_probs.cpu()[rows], take_by_name(self.scores, rows), probs_std)

    def in_units_of(self, task: Task) -> Self:
        return self

    def arrays(self) -> dict[str, Tensor]:
        arrays = {"log_probs": self.log_probs}
        if self.probs_std is not None:
            arrays["probs_std"] = self.probs_std
        return arrays | self._score_arrays()

    def with_logits(self, logits: Tensor) -> Self:
        """Return a copy with other probabilities, and their entropy and confidence.

        All other scores stay. The variance of a probability with the mean p is at most p(1 - p).
        Each keeps its share of that bound, as it does when a Dirichlet's mean is moved and its
        concentration is left alone.

        Args:
            logits: The new log-probabilities [N, C], up to a constant for each row.

        Example:
            >>> prediction = Prediction.from_logits(torch.tensor([[4.0, 0.0]]))
            >>> softened = prediction.with_logits(prediction.log_probs / 2)
            >>> bool(softened.scores["entropy"] > prediction.scores["entropy"])
            True
        """
        new = Prediction.from_log_probs(logits)
        probs_std = self.probs_std
        if probs_std is not None:
            old_bound = _variance_bound(self.log_probs)
            new_bound = _variance_bound(new.log_probs)
            probs_std = probs_std * ((new_bound + _EPSILON) / (old_bound + _EPSILON)).sqrt()
            probs_std = probs_std.minimum(new_bound.sqrt())
        return type(self)(new.log_probs, self.scores | new.scores, probs_std)

    def with_entropy_decomposed(self) -> Self:
        """Make the expected entropy and the mutual information add up to the entropy again.

        Calibration changes the entropy, and not these two parts of it. They keep their shares.
        """
        if not {"expected_entropy", "mutual_information"} <= self.scores.keys():
            return self
        entropy = self.scores["entropy"]
        information = self.scores["mutual_information"]
        old_entropy = self.scores["expected_entropy"] + information
        information = information * (entropy + _EPSILON) / (old_entropy + _EPSILON)
        information = information.minimum(entropy)
        return self.with_scores(
            expected_entropy=entropy - information, mutual_information=information
        )

    def with_scores(self, **scores: Tensor) -> Self:
        """Return a copy with further scores. One of the same name is replaced.

        Args:
            **scores: A tensor [N] for each name. Larger must mean more uncertain.

        Example:
            >>> prediction = Prediction.from_logits(torch.zeros(1, 2))
            >>> prediction.with_scores(distance=torch.ones(1)).scores["distance"].item()
            1.0
        """
        added = {name: as_float64(score) for name, score in scores.items()}
        return replace(self, scores=self.scores | added)


class _SampleSums(NamedTuple):
    """Sums over sampled probability vectors p, so that the samples can come in chunks."""

    n_samples: int
    log_prob_sum: Tensor  # log sum p [N, C]
    square_sum: Tensor  # sum p^2 [N, C]
    entropy_sum: Tensor  # sum H(p) [N]

    @classmethod
    def from_logits(cls, logits: Tensor) -> "_SampleSums":
        # As [S, C, N], a softmax over few classes still runs along long rows.
        log_probs = as_float64(logits.mT).contiguous().log_softmax(1).clamp(min=_MIN_LOG_PROB)
        # Relative to the likeliest sample, one exponential serves all sums and none underflows.
        log_largest = log_probs.amax(0)
        ratios = (log_probs - log_largest).exp()
        largest = log_largest.exp()
        return cls(
            len(logits),
            (log_largest + ratios.sum(0).log()).T,
            (largest * largest * (ratios * ratios).sum(0)).T,
            -(largest * (ratios * log_probs).sum(0)).sum(0),
        )

    def merged(self, other: "_SampleSums") -> "_SampleSums":
        return _SampleSums(
            self.n_samples + other.n_samples,
            self.log_prob_sum.logaddexp(other.log_prob_sum),
            self.square_sum + other.square_sum,
            self.entropy_sum + other.entropy_sum,
        )


def _variance_bound(log_probs: Tensor) -> Tensor:
    """Return p(1 - p), the largest variance that a probability with the mean p can have."""
    probs = log_probs.exp()
    return probs * (1 - probs).clamp(min=0)
