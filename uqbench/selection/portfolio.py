"""The members that `choose` compares, and how each becomes a bag and all become a blend."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from uqbench.core.method import Method
from uqbench.methods.bag import Bag
from uqbench.methods.blend import Blend
from uqbench.metrics.ood_flag import AMBIGUITY_SCORES
from uqbench.pipeline.experiment import Tuning
from uqbench.pipeline.job import Job
from uqbench.runtime.thresholds import NOVELTY, UNFAMILIARITY


@dataclass(frozen=True)
class Portfolio:
    members: list[Job]  # each with one plain method
    blend: Blend  # gives the options of the bags and of their blend; its own members are unused

    @property
    def named_score(self) -> str | None:
        """The name of the score that the command gives to every member, if there is one."""
        scores = [job.experiment.score for job in self.members]
        names = {score.name if score else None for score in scores}
        return names.pop() if len(names) == 1 else None

    @property
    def adds_novelty(self) -> bool:
        """Whether every candidate gets the novelty as its OOD score. A named score replaces it."""
        return self.blend.novelty and self.named_score is None

    def bag(self, member: Job) -> Job:
        """Return the job that fits a member, with its parts, on folds of all rows."""
        experiment = with_all_rows(member).experiment
        if len(self.members) == 1 and experiment.composed.predicts_out_of_fold:  # it is one already
            return member.with_experiment(replace(experiment, tune=Tuning(), evaluate="test"))
        ood_score, error_score = experiment.declared
        base = experiment.composed
        if experiment.parts:
            base = replace(base, name=experiment.title, error_score=error_score)
        bag = Bag(
            name=experiment.title,
            ood_score=NOVELTY if self.adds_novelty else ood_score,
            error_score=error_score,
            base=base,
            folds=self.blend.folds,
            refit=experiment.method.name in self.blend.refit,
            widest=self.blend.widest.get(experiment.method.name),
            novelty=self.adds_novelty,
        )
        return member.with_experiment(
            replace(
                experiment, method=bag, score=None, calibrator=None, tune=Tuning(), evaluate="test"
            )
        )

    def blend_of(self, jobs: Sequence[Job]) -> Job:
        """Return the job that blends these bags. It finds their training in the cache."""
        bags = [job.experiment.method for job in jobs if isinstance(job.experiment.method, Bag)]
        ood_score = self.named_score or self.blend.ood_score
        if ood_score not in (*(bag.ood_score for bag in bags), *AMBIGUITY_SCORES):
            ood_score = UNFAMILIARITY  # the member that gives it was left out
        members: dict[str, Method] = {bag.name: bag.base for bag in bags}
        blend = replace(
            self.blend,
            ood_score=ood_score,
            members=members,
            refit=tuple(bag.name for bag in bags if bag.refit),
            widest={bag.name: bag.widest for bag in bags if bag.widest},
            novelty=self.adds_novelty,
        )
        # Tuning may have changed the trainer, but only in the jobs that train a network.
        job = max(jobs, key=lambda job: job.experiment.method.trains_network)
        return job.with_experiment(replace(job.experiment, method=blend))


def with_all_rows(job: Job, keeps_val: bool = False) -> Job:
    """Return the job with no rows held out, but those that the command or a guarantee needs.

    It is evaluated on val, since a plain method without a test split would be refused.
    """
    experiment, dataset = job.experiment, job.experiment.dataset
    merged_into_train = set()
    if not (dataset.is_public or experiment.shift):
        merged_into_train.add("test")
    # A stem that has learned from the training rows makes them unlike new ones. And data that bring
    # their own val may have collected it, like their test set, apart from the training rows.
    if hasattr(dataset, "val") and not experiment.backbone.fits_stem:
        merged_into_train |= {"val"} if experiment.metrics.max_error else {"val", "cal"}
    merged_into_train -= {
        name for name in merged_into_train if f"dataset.{name}" in job.command.options_set
    }
    # Without val, cal would take other rows, and the trials have seen those.
    has_cal = bool(getattr(dataset, "cal", 0)) and "cal" not in merged_into_train
    if keeps_val or (experiment.tune.trials and has_cal):
        merged_into_train.discard("val")
    shares = {f"dataset.{name}": 0 for name in sorted(merged_into_train) if hasattr(dataset, name)}
    return job.with_options({**shares, "evaluate": "val"})
