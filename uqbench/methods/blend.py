"""Caruana et al. (2004), Ensemble Selection from Libraries of Models, over bags of methods.

Each greedy step adds the member, perhaps again, that most lowers the NLL of the mixture on the rows
out of fold, or for a number its CRPS. A temperature follows. Members without weight are dropped.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import cast, get_args

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import nll_loss

from uqbench.core.data import TaskKind
from uqbench.core.forecast import DecomposedScore, Forecast
from uqbench.core.method import BOTH_TASKS, Blueprint, Context, Method, Predictor
from uqbench.core.network import Network
from uqbench.core.options import Count, Few
from uqbench.core.prediction import Prediction, SampleScore
from uqbench.core.predictive import Predictive, PredictiveT
from uqbench.maths.precision import fitted_buffer, to_device
from uqbench.methods.bag import (
    Bag,
    Folds,
    cross_fit_predict,
    fold_count,
    out_of_fold_scaling,
    scored_labels,
)
from uqbench.methods.probe_novelty import WithNovelty, check_novelty, with_novelty
from uqbench.metrics.distributions import distribution_from_arrays, mean_distance, mutual_distances
from uqbench.posthoc.temperature import calibration_subset
from uqbench.runtime.thresholds import NOVELTY, UNFAMILIARITY
from uqbench.system.errors import UserError

MixtureLoss = Callable[[np.ndarray], np.ndarray]  # from T trial weights [T, M] to their losses [T]

# With this many rows, each good member starts with one pick. With half as many, it gets two.
_ROWS_FOR_ONE_INITIAL_PICK = 1500
_GOOD_LOSS_RATIO = 2  # to the best member's loss
_MIXTURE_SCORES = (*get_args(SampleScore), *get_args(DecomposedScore), UNFAMILIARITY)


def mixture_nll(members: Sequence[Prediction], labels: Tensor) -> MixtureLoss:
    """Return the mixture's mean NLL as a function of the weights.

    A small floor under the probabilities keeps a single confident error from deciding it.
    """
    log_probs = [member.log_probs.gather(1, labels[:, None]) for member in members]
    label_probs = torch.cat(log_probs, 1).exp().numpy().T  # [M, N]
    floor = 0.01 / len(labels)
    return lambda weights: -np.log(weights @ label_probs + floor).mean(axis=1)


def mixture_crps(members: Sequence[Forecast], targets: Tensor) -> MixtureLoss:
    """Return the mixture's mean CRPS, E|X - y| - E|X - X'| / 2, as a function of the weights."""
    means = np.column_stack([member.parameters["mean"] for member in members])
    scales = np.column_stack([member.scores["spread"] for member in members])
    to_target = mean_distance(targets.numpy()[:, None] - means, scales).mean(axis=0)  # [M]
    between = mutual_distances(means, scales).mean(axis=0)  # [M, M]
    return lambda weights: weights @ to_target - np.vecdot(weights @ between, weights) / 2


def _mean_loss(mixture: Prediction | Forecast, labels: Tensor) -> float:
    """Return the mean NLL of a prediction, or the mean CRPS of a forecast."""
    if isinstance(mixture, Prediction):
        return nll_loss(mixture.log_probs, labels).item()
    arrays = {name: values.numpy() for name, values in mixture.parameters.items()}
    return float(distribution_from_arrays(arrays).crps(labels.numpy()).mean())


def greedy_weights(loss: MixtureLoss, n_members: int, steps: int, n_rows: int) -> np.ndarray:
    """Return each member's share of the picks, after `steps` greedy ones with replacement.

    Few rows cannot rank the members well, so there all good members start with some picks. One that
    trails by the cost of a single confident error is good, however small the best loss is.
    """
    one_pick = np.eye(n_members)
    losses_alone = loss(one_pick)
    is_good = losses_alone <= _GOOD_LOSS_RATIO * losses_alone.min() + np.log(n_rows) / n_rows
    initial_picks = min(_ROWS_FOR_ONE_INITIAL_PICK // n_rows, steps // 10)
    picks = np.where(is_good, float(initial_picks), 0.0)
    for _ in range(steps):
        trial_weights = (picks + one_pick) / (picks.sum() + 1)
        picks[loss(trial_weights).argmin()] += 1
    return picks / picks.sum()


class Mixer(nn.Module):
    """The weights and the temperature that turn the members' predictions into the blend's."""

    def __init__(self) -> None:
        super().__init__()
        self.weights = fitted_buffer()
        self.scaling = out_of_fold_scaling()

    def fit(self, members: Sequence[Predictive], labels: Tensor, steps: int) -> "Mixer":
        """Fit the weights and the temperature to the members' predictions of held-out rows."""
        if isinstance(members[0], Forecast):
            loss = mixture_crps(cast(Sequence[Forecast], members), labels)
        else:
            loss = mixture_nll(cast(Sequence[Prediction], members), labels)
        self.weights = torch.from_numpy(greedy_weights(loss, len(members), steps, len(labels)))
        self.scaling.fit(type(members[0]).weighted_mixture(members, self.weights), labels)
        return self

    def forward(self, members: Sequence[PredictiveT]) -> PredictiveT:
        return self.scaling(type(members[0]).weighted_mixture(members, self.weights))


class Members(nn.ModuleDict):
    """The members' predictors by name. Which ones it holds is decided in fitting, or in loading."""

    def __init__(self, get_member: Callable[[str], Predictor]) -> None:
        super().__init__()
        self.get_member = get_member

    def restore_children(self, names: Sequence[str]) -> None:
        """Hold exactly the members of these names, in this order, which is that of the weights."""
        self.clear()
        self.update({name: self.get_member(name).train(self.training) for name in names})


class BlendPredictor(Predictor):
    """The calibrated mixture of the members.

    `score_sources` names, for each score that a mixture lacks, the member that it is taken from.
    """

    def __init__(
        self, get_member: Callable[[str], Predictor], score_sources: dict[str, str]
    ) -> None:
        super().__init__()
        self.members = Members(get_member)
        self.mixer = Mixer()
        self.score_sources = score_sources

    def forward(self, inputs: Tensor) -> Prediction | Forecast:
        predictions = {name: member(inputs) for name, member in self.members.items()}
        return self.with_members_scores(self.mixer(list(predictions.values())), predictions)

    def with_members_scores(
        self, mixture: PredictiveT, predictions: Mapping[str, Predictive]
    ) -> PredictiveT:
        """Add the scores that are taken from single members' predictions."""
        sources = self.score_sources.items()
        scores = {score: predictions[member].scores[score] for score, member in sources}
        return mixture.with_scores(**scores)

    def networks(self) -> list[Network]:
        return []  # so a score reads the inputs, whichever members are kept


@dataclass(frozen=True, kw_only=True)
class Blend(Method):
    """A weighted mixture of several methods, each fitted on several folds.

    Args:
        members: The candidates, by name. Those that cannot work on the data are left out.
        refit: The names of the members whose `Bag` has `refit`.
        widest: The `Bag.widest` of some members, by name.
        folds: The number of folds, or "auto".
        steps: The number of greedy picks.
        novelty: Whether to add that score, which is meant for the features of frozen encoders.
    """

    supported_tasks = BOTH_TASKS
    training_effort = 20
    predicts_out_of_fold = True

    members: dict[str, Method]
    refit: tuple[str, ...]
    widest: dict[str, Count]
    folds: Folds
    steps: Few
    novelty: bool = False

    @property
    def trains_network(self) -> bool:
        return any(member.trains_network for member in self.members.values())

    @property
    def reads_originals(self) -> bool:
        return any(member.reads_originals for member in self.members.values())

    @property
    def bags(self) -> dict[str, Bag]:
        """Each member as a `Bag` on the blend's folds."""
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

    def score_names(self, task: TaskKind | None = None) -> tuple[str, ...]:
        return ()  # they depend on the members that the data allow, so `check` tests them

    def check(self, blueprint: Blueprint) -> None:
        if blueprint.task.target:
            scores = [*get_args(DecomposedScore), UNFAMILIARITY]
        else:
            scores = [*get_args(SampleScore), UNFAMILIARITY]
        if self.novelty:
            check_novelty(blueprint, self.name)
            scores.append(NOVELTY)
        usable = self._usable_bags(blueprint)
        scores += [bag.ood_score for bag in usable.values()]
        if self.ood_score not in scores:
            raise UserError(
                f"method.ood_score should be one of: {', '.join(dict.fromkeys(scores))}."
            )
        for score, member in self._score_sources.items():
            if member not in usable:
                raise UserError(
                    f"The score {score} comes from the member {member}, which cannot work on these "
                    "data. Name another score, or remove that member."
                )

    def fit(self, ctx: Context) -> Predictor:
        bags = self._usable_bags(ctx.blueprint)
        members = {name: bag.fit(ctx.with_log_prefix(name)) for name, bag in bags.items()}
        ctx.note(left_out=[name for name in self.members if name not in bags])
        out_of_fold = {
            name: cast(Predictive, member.out_of_fold) for name, member in members.items()
        }
        folds = ctx.folds(fold_count(self.folds, ctx.task.n_train))
        labels = scored_labels(ctx, folds)

        def predictions_at(rows: Tensor) -> list[Predictive]:
            return [prediction.take(rows) for prediction in out_of_fold.values()]

        def mix_on(steps: int, fitting_rows: Tensor) -> Callable[[Tensor], Prediction | Forecast]:
            mixer = Mixer().fit(predictions_at(fitting_rows), labels[fitting_rows], steps)
            return lambda rows: mixer(predictions_at(rows))

        # It takes in its members below, once their weights are known.
        predictor = BlendPredictor(members.__getitem__, self._score_sources)
        mixture = cross_fit_predict(folds, partial(mix_on, self.steps))
        # A single greedy step picks the best member.
        best_member = cross_fit_predict(folds, partial(mix_on, 1))
        predictor.out_of_fold = predictor.with_members_scores(mixture, out_of_fold)
        ctx.note(gain=_mean_loss(best_member, labels) - _mean_loss(mixture, labels))

        rows = calibration_subset(torch.arange(len(labels)))
        mixer = predictor.mixer.fit(predictions_at(rows), labels[rows], self.steps)
        weights = {
            name: weight
            for name, weight in zip(members, mixer.weights.tolist(), strict=True)
            if weight > 0 or name in self._score_sources.values()
        }
        predictor.members.restore_children(list(weights))
        mixer.weights = mixer.weights.new_tensor(list(weights.values()))
        ctx.note(weights=weights, temperature=mixer.scaling.temperature.item())
        to_device(predictor, ctx.device).eval()
        return with_novelty(predictor, ctx, folds) if self.novelty else predictor

    def independent_fits(self) -> list[Callable[[Context], object]]:
        fits: list[Callable[[Context], object]] = []
        for bag in sorted(self.bags.values(), key=lambda bag: -bag.base.training_effort):
            parts = bag.independent_fits() or [bag.fit]
            fits += [partial(_fit_if_usable, bag, part) for part in parts]
        return fits

    def rebuild(self, blueprint: Blueprint) -> Predictor:
        predictor = BlendPredictor(partial(self._rebuild_member, blueprint), self._score_sources)
        return WithNovelty(predictor, blueprint.task) if self.novelty else predictor

    def _rebuild_member(self, blueprint: Blueprint, name: str) -> Predictor:
        return self.bags[name].rebuild(blueprint)

    def _usable_bags(self, blueprint: Blueprint) -> dict[str, Bag]:
        """Return the members that can work on these data, or raise `UserError` if none can."""
        usable, reasons = {}, []
        for name, bag in self.bags.items():
            try:
                bag.check(blueprint)
            except UserError as error:
                reasons.append(str(error))
            else:
                usable[name] = bag
        if not usable:
            raise UserError(" ".join([f"No member of {self.name} can work here.", *reasons[:1]]))
        return usable

    @property
    def _score_sources(self) -> dict[str, str]:
        """For each declared score that a mixture lacks, the first member whose OOD score it is."""
        wanted = {self.ood_score, self.error_score} - set(_MIXTURE_SCORES)
        last_first = reversed(self.members.items())
        return {member.ood_score: name for name, member in last_first if member.ood_score in wanted}


def _fit_if_usable(bag: Bag, fit: Callable[[Context], object], ctx: Context) -> object:
    """Run one of a member's independent fits, unless the member cannot work on these data."""
    try:
        bag.check(ctx.blueprint)
    except UserError:  # the blend leaves it out
        return None
    return fit(ctx)
