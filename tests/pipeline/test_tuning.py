import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.support import ON_FOLDS, QUICK, only_run, options, runs, same_predictions
from uqbench.api.jobs import job_from
from uqbench.core.search_space import Dimension, Range
from uqbench.selection.sampler import sampler_for

SMALL = (*QUICK, "backbone.width=16")
PLUGIN = """
from dataclasses import dataclass
from pathlib import Path
from uqbench import Method, Prediction, Predictor, Stage

class Scaled(Predictor):
    def __init__(self, network, options):
        super().__init__()
        self.network, self.options = network, options

    def forward(self, inputs):
        score = self.options.sign * inputs.flatten(1).norm(dim=1)
        logits = self.options.factor * self.network(inputs)
        return Prediction.from_logits(logits).with_scores(length=score)

@dataclass(frozen=True, kw_only=True)
class Dial(Method):
    factor: float
    sign: int

    def fit(self, ctx):
        if Path("stop").exists() and self.factor == 1:
            raise KeyboardInterrupt
        if Path("fault").exists():
            raise RuntimeError(Path("fault").read_text())
        with open("fits.txt", "a") as log:
            print(self.factor, self.sign, file=log)
        return Scaled(ctx.train(Stage()).network(), self)

    def rebuild(self, blueprint):
        return Scaled(blueprint.network(), self)
"""
SPACE = "{probabilities: {factor: [-1, 0, 1]}, score: {sign: [-1, 1]}}"


def dial(space=SPACE):
    """A method whose best values are known: factor 1, and on the moons sign 1."""
    Path("mine/method").mkdir(parents=True, exist_ok=True)
    Path("mine/dial.py").write_text(PLUGIN)
    Path("mine/method/dial.yaml").write_text(
        "{_target_: dial.Dial, name: dial, ood_score: length, factor: -1, sign: -1, "
        f"search_space: {space}}}"
    )
    fixed = ("trainer.lr=0.03", "trainer.weight_decay=0")
    return ("--config-dir", "mine", "method=dial", "dataset=two_moons", *SMALL, *fixed)


def trials():
    return [json.loads(file.read_text()) for file in sorted(Path("outputs/tuning").rglob("*.json"))]


def test_probabilities_are_tuned_by_nll_and_scores_by_auroc_on_one_network(cli):
    printed = cli("-m", *dial(), "tune.trials=6", "seed=1,2", "report=true").out
    assert [run.config()["method"]["factor"] for run in runs()] == [1, 1]
    assert [run.record().seed for run in runs()] == [1, 2]
    assert runs()[0].record().metrics["auroc_far"] > 0.9
    assert len(list(Path("outputs/cache/networks").glob("*.bin"))) == 3  # one for all trials
    assert len(list(Path("outputs").rglob("model.pt"))) == 2
    (row,) = pd.read_csv("outputs/report/leaderboard.csv").itertuples()
    assert (row.trials, row.tuned) == (6, "method.factor=1 method.sign=1")
    assert "budget of 6 trials: method.factor=1 method.sign=1" in printed
    assert "method.factor=1 method.sign=1" in Path("outputs/report/index.html").read_text("utf-8")


def test_the_metric_can_be_set_and_an_option_in_the_command_stays(cli):
    cli(*dial(), "tune.trials=6", "tune.metric=ece", "method.sign=-1")
    (stored,) = trials()
    best = min(stored, key=lambda trial: trial["ece"])["values"]
    assert (
        only_run().config()["tune"]["chosen"] == best == {"method.factor": 0}
    )  # a coin is calibrated


def test_tuning_resumes_and_displaces_nothing(cli):
    cli(*dial(), "method.factor=1", "method.sign=1")
    Path("fits.txt").unlink()
    Path("stop").touch()
    cli(*dial(), "tune.trials=6", status=130)
    Path("stop").unlink()
    cli(*dial(), "tune.trials=6")
    assert Path("fits.txt").read_text().splitlines() == [
        "-1.0 -1", "0.0 -1", "1.0 -1", "1.0 1", "1.0 1",
    ]  # fmt: skip
    assert "Skipped" in cli(*dial(), "tune.trials=6").out
    assert same_predictions(*runs())
    assert not Path("outputs/replaced").exists()


def test_a_missing_gpu_is_no_trials_result(cli):
    assert "device=" in cli(*dial(), "tune.trials=2", "device=cuda:99", status=1).message
    assert not trials()
    cli(*dial(), "tune.trials=2", "device=cpu")


@pytest.mark.parametrize(
    ("fault", "words"), [("CUDA out of memory", "memory ran out"), ("CUDA error", "Every trial")]
)
def test_no_failure_outlasts_its_command(cli, fault, words):
    Path("fault").write_text(fault)
    assert words in cli(*dial(), "tune.trials=3", status=1).message
    Path("fault").unlink()
    cli(*dial(), "tune.trials=3")
    assert only_run().config()["method"]["factor"] != -1


def test_the_search_space_is_no_part_of_the_config_id(cli):
    cli(*dial())
    assert "Skipped" in cli(*dial("{probabilities: {factor: [2, 3]}}")).out


def test_a_stored_config_repeats_the_tuned_run_without_trials(cli):
    cli("method=knn", "tune.trials=3", *SMALL)
    cli("--config-path", only_run().path, "output_dir=again")
    assert same_predictions(only_run(), only_run("again"))
    assert not Path("again/tuning").exists()
    other = cli("--config-path", only_run().path, "dataset.split_seed=1", status=1)
    assert "tuned on another split" in other.message


def test_all_share_the_tuned_trainer_and_workers_choose_as_one_process_does(cli, process):
    words = ("-m", "method=softmax,knn,boosting", "dataset=two_moons", "tune.trials=3", *SMALL)
    cli(*words, "threads=1")
    assert [len(own) for own in trials()] == [3, 3, 3]
    chosen = {run.record().method: run.config()["tune"]["chosen"] for run in runs()}
    assert chosen["softmax"].items() < chosen["knn"].items()
    assert not any(name.startswith("trainer") for name in chosen["boosting"])
    assert sum(run.record().networks_trained for run in runs()) == 2
    process(
        *words, "threads=1", "hydra/launcher=joblib", "output_dir=workers", WANDB_MODE="offline"
    )
    assert all(same_predictions(*pair) for pair in zip(runs(), runs("workers"), strict=True))
    assert len(list(Path("workers/wandb").glob("offline-run-*"))) == 3 + 1  # and the leaderboard


def test_each_fold_is_tuned_without_its_own_test_rows(cli):
    random = np.random.default_rng(0)
    np.savez("a.npz", x=random.normal(size=(90, 3)), y=np.arange(90) % 2)
    words = ("method=logistic", "dataset=arrays", "dataset.path=a.npz", "dataset.folds=3")
    assert cli(*words, "tune.trials=2", *QUICK).out.count("Leaderboard") == 1
    assert len({own[0]["nll"] for own in trials()}) == 3


@pytest.mark.parametrize(
    ("space", "words"),
    [
        ("{probabilities: {facter: [1]}}", "Did you mean factor"),
        ("{factor: [1]}", "under probabilities or score"),
        ("{score: {sign: {low: 2, high: 1}}}", "a range such as"),
        ("{score: {sign: [1, up]}}", "allows too much"),
    ],
)
def test_a_wrong_search_space_is_refused_before_any_work(cli, space, words):
    assert words in cli(*dial(space), "tune.trials=2", status=1).message
    assert not Path("fits.txt").exists()


WITHOUT_SEARCH_SPACE = ("softmax", "temperature", "ensemble", "fdbd", "sklearn", "lda", "probe")


@pytest.mark.parametrize("group", ["method", "trainer"])
def test_every_built_in_search_space_is_valid(group):
    for name in options(group):
        job = job_from([f"{group}={name}", "tune.trials=2"])
        space = job.search.spaces[group]
        assert space or name in (*WITHOUT_SEARCH_SPACE, *ON_FOLDS)
        for dimension in space:
            for value in dimension.extremes():
                assert job.with_options({dimension.name: value})


def test_the_sampler_closes_in_on_a_minimum():
    search, tried = sampler_for([Dimension("x", "score", 0, Range(1e-3, 1e3, log=True))], 30), []
    for _ in range(30):
        tried.append(abs(np.log10(search.ask()["x"]) - 1))
        search.tell(tried[-1])
    assert np.median(tried[15:]) < 1.2  # at random, 1.5
