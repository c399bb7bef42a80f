"""Caruana et al. (2004), Ensemble Selection from Libraries of Models, over bags of methods.

Each greedy step adds the member, perhaps again, that most lowers the NLL of the mixture on the rows
out of fold, or for a number its CRPS. A temperature follows. Members without weight are dropped.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, get_args

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import nll_loss

from uqbench.core.forecast import Forecast, SplitScore
from uqbench.core.method import Blueprint, Context, Method, Predictor
from uqbench.core.options import Count, Few
from uqbench.core.prediction import Prediction, SampleScore
from uqbench.maths.precision import fitted_buffer, place
from uqbench.methods.bag import (
    Bag,
    Folds,
    Hedging,
    cross_fitted,
    fold_count,
    scored_labels,
    thinned,
)
from uqbench.metrics.distributions import distribution_of, mean_distance, mutual_distances
from uqbench.runtime.rules import UNFAMILIARITY
from uqbench.system.errors import UserError

Loss = Callable[[np.ndarray], np.ndarray]  # from trial weights [T, M] to their losses [T]
_ROWS_FOR_A_PICK = 1500
_GOOD = 2  # times the best member's loss
_OF_THE_MIXTURE = (*get_args(SampleScore), *get_args(SplitScore), UNFAMILIARITY)


def nll_of(votes: Sequence[Prediction], labels: Tensor) -> Loss:
    chances = torch.cat([vote.log_probs.gather(1, labels[:, None]) for vote in votes], 1).exp()
    return lambda weights: -np.log(weights @ chances.numpy().T + 0.01 / len(labels)).mean(axis=1)


def crps_of(votes: Sequence[Forecast], targets: Tensor) -> Loss:
    """E|X - y| - E|X - X'| / 2, which is quadratic in the weights."""
    means = np.column_stack([vote.parameters["mean"] for vote in votes])
    scales = np.column_stack([vote.scores["spread"] for vote in votes])
    to_target = mean_distance(targets.numpy()[:, None] - means, scales).mean(axis=0)
    between = mutual_distances(means, scales).mean(axis=0)
    return lambda weights: weights @ to_target - np.vecdot(weights @ between, weights) / 2


def _mean_loss(mixed: Prediction | Forecast, labels: Tensor) -> float:
    if isinstance(mixed, Prediction):
        return nll_loss(mixed.log_probs, labels).item()
    arrays = {name: values.numpy() for name, values in mixed.parameters.items()}
    return float(distribution_of(arrays).crps(labels.numpy()).mean())


def greedy_weights(loss: Loss, members: int, steps: int, rows: int) -> np.ndarray:
    """Few rows cannot rank the members well, so there all good ones start with some picks.

    A member that trails by the cost of one sure error is good, however small the best loss is.
    """
    alone = loss(np.eye(members))
    start = min(_ROWS_FOR_A_PICK // rows, steps // 10)
    counts = start * (alone <= _GOOD * alone.min() + np.log(rows) / rows).astype(float)
    for _ in range(steps):
        counts[loss((counts + np.eye(members)) / (counts.sum() + 1)).argmin()] += 1
    return counts / counts.sum()


class Mixer(nn.Module):
    """From the members' predictions to the blend's."""

    def __init__(self) -> None:
        super().__init__()
        self.weights, self.scaling = fitted_buffer(), Hedging()

    def fit(self, votes: Sequence[Any], labels: Tensor, steps: int) -> "Mixer":
        loss_of: Any = crps_of if isinstance(votes[0], Forecast) else nll_of
        weights = greedy_weights(loss_of(votes, labels), len(votes), steps, len(labels))
        self.weights = torch.from_numpy(weights)
        self.scaling.fit(type(votes[0]).mixed(votes, self.weights), labels)
        return self

    def forward(self, votes: Sequence[Any]) -> Any:
        return self.scaling(type(votes[0]).mixed(votes, self.weights))


class Members(nn.ModuleDict):
    def __init__(self, member_of: Callable[[str], Predictor]) -> None:
        super().__init__()
        self.member_of = member_of

    def keep_parts(self, names: Sequence[str]) -> None:
        """In this order, which is that of the weights."""
        self.clear()
        self.update({name: self.member_of(name).train(self.training) for name in names})


class Blended(Predictor):
    def __init__(self, member_of: Callable[[str], Predictor], lent: dict[str, str]) -> None:
        """`lent` has, for a score that the mixture lacks, the member that gives it."""
        super().__init__()
        self.members, self.mixer, self.lent = Members(member_of), Mixer(), lent

    def forward(self, inputs: Tensor) -> Any:
        votes = {name: member(inputs) for name, member in self.members.items()}
        return self.with_lent(self.mixer(list(votes.values())), votes)

    def with_lent(self, mixed: Any, votes: dict[str, Any]) -> Any:
        return mixed.with_scores(**{s: votes[name].scores[s] for s, name in self.lent.items()})

    def networks(self) -> list[Any]:
        return []


@dataclass(frozen=True, kw_only=True)
class Blend(Method):
    """A weighted mixture of several methods, each fitted on several folds."""

    supported_tasks = ("classification", "regression")
    training_effort = 20
    predicts_out_of_fold = True

    members: dict[str, Method]
    refit: tuple[str, ...]
    widest: dict[str, Count]
    folds: Folds
    steps: Few

    @property
    def trains_network(self) -> bool:
        return any(member.trains_network for member in self.members.values())

    @property
    def bags(self) -> dict[str, Bag]:
        return {
            name: Bag(
                name=name,
                ood_score=base.ood_score,
                base=base,
                folds=self.folds,
                refit=name in self.refit,
                widest=self.widest.get(name),
            )
            for name, base in self.members.items()
        }

    def _usable(self, blueprint: Blueprint) -> dict[str, Bag]:
        """The members that can work on these data."""
        usable, reasons = {}, []
        for name, bag in self.bags.items():
            try:
                bag.check(blueprint)
                usable[name] = bag
            except UserError as error:
                reasons.append(str(error))
        if not usable:
            raise UserError(" ".join([f"No member of {self.name} can work here.", *reasons[:1]]))
        return usable

    def check(self, blueprint: Blueprint) -> None:
        scores = [*get_args(SplitScore if blueprint.task.target else SampleScore), UNFAMILIARITY]
        scores += [bag.ood_score for bag in self._usable(blueprint).values()]
        if self.ood_score not in scores:
            raise UserError(
                f"method.ood_score should be one of: {', '.join(dict.fromkeys(scores))}."
            )

    def fit(self, ctx: Context) -> Predictor:
        bags = self._usable(ctx.blueprint)
        members = {name: bag.fit(ctx.noting_as(name)) for name, bag in bags.items()}
        ctx.note(left_out=[name for name in self.members if name not in bags])
        votes: dict[str, Any] = {name: member.out_of_fold for name, member in members.items()}
        folds = ctx.folds(fold_count(self.folds, ctx.task.n_train))
        labels, blended = scored_labels(ctx, folds), Blended(members.__getitem__, self._lent)

        def of(rows: Tensor) -> list[Any]:
            return [vote.take(rows) for vote in votes.values()]

        def mixed(steps: int, fitting: Tensor) -> Callable[[Tensor], Any]:
            mixer = Mixer().fit(of(fitting), labels[fitting], steps)
            return lambda rows: mixer(of(rows))

        # A single greedy step picks the best member.
        whole, single = (cross_fitted(folds, partial(mixed, steps)) for steps in (self.steps, 1))
        blended.out_of_fold = blended.with_lent(whole, votes)
        ctx.note(gain=_mean_loss(single, labels) - _mean_loss(whole, labels))
        every = thinned(torch.arange(len(labels)))
        mixer = blended.mixer.fit(of(every), labels[every], self.steps)
        weights = dict(zip(members, mixer.weights.tolist(), strict=True))
        weights = {name: w for name, w in weights.items() if w or name in self._lent.values()}
        blended.members.keep_parts(list(weights))
        mixer.weights = mixer.weights.new_tensor(list(weights.values()))
        ctx.note(weights=weights, temperature=mixer.scaling.temperature.item())
        return place(blended, ctx.device).eval()

    def independent_fits(self) -> list[Callable[[Context], object]]:
        longest_first = sorted(self.bags.values(), key=lambda bag: -bag.base.training_effort)
        return [
            partial(_if_usable, bag, fit)
            for bag in longest_first
            for fit in bag.independent_fits() or [bag.fit]
        ]

    def rebuild(self, blueprint: Blueprint) -> Predictor:
        return Blended(partial(self._rebuilt_member, blueprint), self._lent)

    def _rebuilt_member(self, blueprint: Blueprint, name: str) -> Predictor:
        return self.bags[name].rebuild(blueprint)

    def score_names(self) -> tuple[str, ...]:
        return ()  # they follow from the task, so `check` has them

    @property
    def _lent(self) -> dict[str, str]:
        declared = {self.ood_score, self.error_score} - {*_OF_THE_MIXTURE}
        members = reversed(self.members.items())
        return {base.ood_score: name for name, base in members if base.ood_score in declared}


def _if_usable(bag: Bag, fit: Callable[[Context], object], ctx: Context) -> object:
    bag.check(ctx.blueprint)
    return fit(ctx)
