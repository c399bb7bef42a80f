"""Class probabilities with named scores. Larger scores always mean more uncertain."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import torch
from torch import Tensor

from uqbench.core.data import Task
from uqbench.maths.dirichlet import dirichlet_entropy
from uqbench.maths.precision import precise

ProbabilityScore = Literal["entropy", "one_minus_max_prob"]
LogitScore = Literal[ProbabilityScore, "neg_max_logit", "energy"]
SampleScore = Literal[ProbabilityScore, "expected_entropy", "mutual_information"]
DirichletScore = Literal[SampleScore, "vacuity", "dirichlet_entropy"]
_LEAST_LOG = -1e300  # in place of -inf, so that 0 log 0 = 0
_ROUNDING = 1e-6  # of a variance or an entropy, under which their ratios would be noise


@dataclass(frozen=True)
class Prediction:
    log_probs: Tensor  # [N, C]
    scores: dict[str, Tensor]  # each [N]
    probs_std: Tensor | None = None  # [N, C], where the method has a distribution over them

    @classmethod
    def from_log_probs(cls, log_probs: Tensor) -> "Prediction":
        """Takes log-probabilities up to a constant per row."""
        log_probs = precise(log_probs).log_softmax(-1)
        probs = log_probs.exp()
        # Summing the other classes keeps confident rows apart where 1 - max would round to 0.
        others = probs.scatter(-1, probs.argmax(-1, keepdim=True), 0).sum(-1)
        return cls(log_probs, {"entropy": _entropy(probs, log_probs), "one_minus_max_prob": others})

    @classmethod
    def from_logits(cls, logits: Tensor) -> "Prediction":
        logits = precise(logits)
        return cls.from_log_probs(logits).with_scores(
            neg_max_logit=-logits.amax(-1), energy=-logits.logsumexp(-1)
        )

    @classmethod
    def from_samples(cls, logits: Tensor | Iterable[Tensor]) -> "Prediction":
        """Averages the softmax of sampled logits [S, N, C], given whole or in chunks along S."""
        count, sums = 0, list[Tensor]()
        for chunk in [logits] if isinstance(logits, Tensor) else logits:
            # As [S, C, N], a softmax over few classes still runs along long rows.
            log_probs = precise(chunk.mT).contiguous().log_softmax(1).clamp(min=_LEAST_LOG)
            # Relative to the likeliest sample, one exponential serves all sums and none underflows.
            log_top = log_probs.amax(0)
            shares, top = (log_probs - log_top).exp(), log_top.exp()
            terms = [
                (log_top + shares.sum(0).log()).T,
                (top * top * (shares * shares).sum(0)).T,
                -(top * (shares * log_probs).sum(0)).sum(0),
            ]
            if count:
                terms = [sums[0].logaddexp(terms[0]), sums[1] + terms[1], sums[2] + terms[2]]
            count, sums = count + len(chunk), terms
        log_sum, square_sum, entropy_sum = sums
        return cls.from_moments(log_sum - math.log(count), square_sum / count, entropy_sum / count)

    @classmethod
    def from_dirichlet(cls, alpha: Tensor, prior: float = 1.0) -> "Prediction":
        """Takes concentrations [N, C], of which `prior` per class is not evidence."""
        alpha = precise(alpha)
        total = alpha.sum(-1, keepdim=True)
        probs = alpha / total
        expected_entropy = (probs * ((total + 1).digamma() - (alpha + 1).digamma())).sum(-1)
        mean_square = probs * (alpha + 1) / (total + 1)
        return cls.from_moments(probs.log(), mean_square, expected_entropy).with_scores(
            vacuity=prior * alpha.shape[-1] / total[:, 0],
            dirichlet_entropy=dirichlet_entropy(alpha),
        )

    @classmethod
    def from_moments(
        cls, log_mean: Tensor, mean_square: Tensor, expected_entropy: Tensor
    ) -> "Prediction":
        """From log E[p], E[p^2] and E[H(p)] of a distribution over probability vectors p."""
        mean = cls.from_log_probs(log_mean)
        variance = (mean_square - (2 * mean.log_probs).exp()).clamp(min=0)
        return replace(mean, probs_std=variance.sqrt()).with_scores(
            expected_entropy=expected_entropy,
            mutual_information=(mean.scores["entropy"] - expected_entropy).clamp(min=0),
        )

    @classmethod
    def averaged(cls, votes: Sequence["Prediction"]) -> "Prediction":
        return cls.from_samples(torch.stack([vote.log_probs for vote in votes]))

    @classmethod
    def typical(cls, votes: Sequence["Prediction"]) -> "Prediction":
        """The mean of their probabilities and scores, to which their disagreement adds nothing."""
        scores = {name: torch.stack([v.scores[name] for v in votes]) for name in votes[0].scores}
        spreads = [vote.probs_std for vote in votes if vote.probs_std is not None]
        spread = torch.stack(spreads).mean(0) if spreads else None
        logits = torch.stack([vote.log_probs for vote in votes]).logsumexp(0)
        return cls(logits, {n: each.mean(0) for n, each in scores.items()}, spread).with_logits(
            logits
        )

    @classmethod
    def mixed(cls, votes: Sequence["Prediction"], weights: Tensor) -> "Prediction":
        """With weights [M] that sum to 1."""
        log_probs = torch.stack([vote.log_probs for vote in votes], -1)  # [N, C, M]
        entropies = torch.stack([vote.scores["entropy"] for vote in votes], -1)
        log_mean = (log_probs + weights.log()).logsumexp(-1)
        return cls.from_moments(log_mean, (2 * log_probs).exp() @ weights, entropies @ weights)

    @classmethod
    def concatenate(cls, parts: Sequence["Prediction"]) -> "Prediction":
        spreads = [part.probs_std for part in parts if part.probs_std is not None]
        return cls(
            torch.cat([part.log_probs for part in parts]),
            {name: torch.cat([part.scores[name] for part in parts]) for name in parts[0].scores},
            torch.cat(spreads) if spreads else None,
        )

    def take(self, rows: Tensor | slice) -> "Prediction":
        """On the CPU."""
        scores = {name: values.cpu()[rows] for name, values in self.scores.items()}
        spread = None if self.probs_std is None else self.probs_std.cpu()[rows]
        return Prediction(self.log_probs.cpu()[rows], scores, spread)

    def in_units_of(self, task: Task) -> "Prediction":
        return self

    def arrays(self) -> dict[str, Tensor]:
        """By the names that a run stores them under."""
        spread = {} if self.probs_std is None else {"probs_std": self.probs_std}
        scores = {f"score_{name}": values for name, values in self.scores.items()}
        return {"log_probs": self.log_probs, **spread, **scores}

    def with_logits(self, logits: Tensor) -> "Prediction":
        """Return other probabilities, with their entropy and confidence. Other scores stay.

        The variance of a probability with the mean p is at most p(1 - p). Each keeps its share of
        that bound, as it does when a Dirichlet is moved and its concentration is left alone.
        """
        new = Prediction.from_log_probs(logits)
        spread = self.probs_std
        if spread is not None:
            before, after = _largest_variance(self.log_probs), _largest_variance(new.log_probs)
            spread = spread * ((after + _ROUNDING) / (before + _ROUNDING)).sqrt()
            spread = spread.minimum(after.sqrt())
        return Prediction(new.log_probs, self.scores | new.scores, spread)

    def with_entropy_divided(self) -> "Prediction":
        """Make the expected entropy and the mutual information add up to the entropy again.

        Calibration changes the entropy, and not these two parts of it. They keep their shares.
        """
        if not {"expected_entropy", "mutual_information"} <= self.scores.keys():
            return self
        entropy, information = self.scores["entropy"], self.scores["mutual_information"]
        before = self.scores["expected_entropy"] + information
        information = (information * (entropy + _ROUNDING) / (before + _ROUNDING)).minimum(entropy)
        return self.with_scores(
            expected_entropy=entropy - information, mutual_information=information
        )

    def with_scores(self, **scores: Tensor) -> "Prediction":
        added = {name: precise(score) for name, score in scores.items()}
        return replace(self, scores=self.scores | added)


def _largest_variance(log_probs: Tensor) -> Tensor:
    probs = log_probs.exp()
    return probs * (1 - probs).clamp(min=0)


def _entropy(probs: Tensor, log_probs: Tensor) -> Tensor:
    return -(probs * log_probs.clamp(min=_LEAST_LOG)).sum(-1)
