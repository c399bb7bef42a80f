"""A numeric target through each command."""

import json
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from joblib.externals.loky import ProcessPoolExecutor

import uqbench
from tests.data.samples import houses, saved
from tests.engine.simulated_gpu import simulated
from tests.support import QUICK, experiment, fewer, only_run, options, runs
from uqbench.api.jobs import job_from
from uqbench.engine.fit import fit
from uqbench.pipeline.evaluate import evaluate, prepare

HOUSES = houses(500)
TABLE = ("dataset=table", "dataset.path=t.csv", "dataset.target=price")
SMALL = ("backbone.width=32", "figures=false")
METHODS = options("method", "regression")
IN_A_BLEND = ("bag", "blend_networks", "forest", "gp", "table_network")


@pytest.fixture(autouse=True)
def table(tmp_path):
    saved(tmp_path / "t.csv", HOUSES)


@pytest.fixture(scope="module")
def one_new_process():
    """Let all checks reload their models in the same other process, whose imports take seconds."""
    with ProcessPoolExecutor(max_workers=1) as process, pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            "uqbench.api.conformance.ProcessPoolExecutor", lambda **_: nullcontext(process)
        )
        yield


@pytest.mark.usefixtures("one_new_process")
def test_every_method_conforms():
    small = ["dataset=sine", "dataset.test=100", "dataset.far=20", "backbone.width=16"]
    small += ["dataset.train=200", "dataset.val=50", "dataset.cal=50", "trainer.max_steps=3"]
    uqbench.check_method(*sorted({*METHODS} - {"blend", *IN_A_BLEND}), overrides=small)
    uqbench.check_method("blend", overrides=[*small, *fewer("method=blend", *small)])


@pytest.mark.usefixtures("one_new_process")
def test_a_method_for_a_target_alone_is_checked_on_one():
    uqbench.check_method("quantile", overrides=["backbone.width=16"])


@pytest.mark.parametrize("method", METHODS)
def test_every_method_learns_and_runs_on_a_gpu(method):
    small = ("backbone.width=32", *fewer(f"method={method}", "dataset=sine"))
    training = ("trainer.epochs=25", "trainer.lr=0.02", "trainer.batch_size=100")
    full = experiment(f"method={method}", *small, *training, data=HOUSES, target="price")
    two_steps = replace(full.trainer, epochs=2, max_steps=2)
    with simulated("mps"), prepare(full) as prepared:
        fitted = fit(full.composed, prepared, two_steps, full.seed)
        assert fitted.predict([("test", prepared.data.splits["test"])])["test"].is_finite.all()
    assert fitted.model.device.type == "mps"
    metrics = evaluate(full).metrics
    assert metrics["rmse"] < 0.5 * HOUSES.price.std()
    assert 0.55 < metrics["raw_coverage"] <= 1
    assert ("nll" in metrics) == (method != "quantile")


@pytest.mark.parametrize("method", METHODS)
def test_every_search_space_is_valid(method):
    tuned = job_from([f"method={method}", "dataset=sine", "tune.trials=2"])
    for dimension in tuned.search.spaces["method"]:
        assert all(tuned.with_options({dimension.name: end}) for end in dimension.extremes())


@pytest.mark.parametrize("method", ["ensemble method.members=3", "laplace", "natpn"])
def test_on_the_wave_noise_is_followed_and_epistemic_grows_away_from_the_data(evaluated, method):
    overrides = ("dataset=sine", "backbone.width=64", "trainer.epochs=40", "trainer.batch_size=100")
    result = evaluated(*f"method={method}".split(), *overrides, "trainer.lr=0.01")
    test, far = result.predictions["test"], result.predictions["ood_far"]
    assert np.median(far.scores["epistemic"]) > 3 * np.median(test.scores["epistemic"])
    assert 0.86 < result.metrics["coverage"] < 0.94
    if method != "laplace":  # whose noise is one number
        assert np.median(abs(test.scores["aleatoric"] / test.soft_labels[:, 1] - 1)) < 0.2


def test_a_run_and_its_report_have_figures_of_forecasts(cli):
    cli("method=laplace", "dataset=sine", "dataset.test=200", "trainer=smoke", "report=true")
    drawn = {file.stem for file in only_run().figures_dir.iterdir()}
    assert {"band", "predicted", "reliability"} < drawn
    assert "Predicted against true" in Path("outputs/report/index.html").read_text()


def test_the_units_of_the_target_change_nothing_but_the_units(evaluated):
    overrides = ("method=laplace", "backbone.width=32", "trainer.epochs=5")
    rescaled = HOUSES.assign(price=HOUSES.price / 1024 - 300)
    plain = evaluated(*overrides, "shift=true", data=HOUSES, target="price").metrics
    moved = evaluated(*overrides, data=rescaled, target="price").metrics
    assert moved["nll"] == pytest.approx(plain["nll"] - np.log(1024), abs=1e-3)
    for name in ("rmse", "crps", "width", "aurc"):
        assert 1024 * moved[name] == pytest.approx(plain[name], rel=1e-3)


def test_a_method_for_the_other_task_is_refused_by_name_and_left_out_of_a_pattern(cli):
    assert "method=gvbll is for classification" in cli("method=gvbll", *TABLE, status=1).message
    assert "method=quantile is for regression" in cli("method=quantile", status=1).message
    refused = cli("method=ensemble", "method.base=softmax", *TABLE, status=1)
    assert "method=softmax is for classification" in refused.message
    assert (
        "1 finished, 0 skipped, 0 failed" in cli("-m", "method=glob([ga*,gv*])", *TABLE, *QUICK).out
    )
    assert "regression.Laplace" in cli("method=laplace", *TABLE, "--cfg", "job").out


@pytest.mark.parametrize(
    ("overrides", "problem"),
    [
        (["dataset.label=price"], "set dataset.target=price"),
        (["dataset.target=town"], "dataset.label=town"),
        (["dataset.target=price", "dataset.label=town"], "Set either"),
        (["dataset.target=price", "dataset.holdout=[3]"], "a numeric target has none"),
        (["dataset.target=price", "metrics.max_error=0.1"], "is for classes"),
    ],
)
def test_mistakes_name_their_cause(cli, overrides, problem):
    assert problem in cli(*TABLE[:2], *overrides, status=1).message


def test_a_leaderboard_over_folds_and_the_gate(cli, tmp_path):
    saved(tmp_path / "t.csv", HOUSES.assign(price=HOUSES.price / 1e7))  # the NLL is then negative
    sweep = ("-m", "method=gaussian,quantile,boosting", "dataset.folds=3", "trainer.epochs=8")
    said = cli(*sweep, *TABLE, *SMALL, "workers=1", "report=true").out
    assert "Forecasts to rely on" in said
    board = pd.read_csv("outputs/report/leaderboard.csv").set_index("method")
    assert board.nll_low.gaussian < board.nll.gaussian < board.nll_high.gaussian < 0
    assert np.isnan(board.nll["quantile"])
    assert board.crps.is_monotonic_increasing
    assert (board.baseline == "gaussian").all()
    better = pd.read_csv("outputs/results.csv", dtype={"config_id": str})
    better.assign(rmse=0.9 * better.rmse).to_csv("better.csv", index=False)
    cli("compare", "outputs/results.csv", "outputs")
    assert "rmse went from" in cli("compare", "better.csv", "outputs", status=1).out


def test_choose_then_predict_and_drift(cli):
    choose = ("choose", "--single", "method=quantile", "tune.trials=2", "workers=1")
    cli(*choose, *TABLE, *SMALL, "trainer.epochs=10")
    choice = json.loads(Path("outputs/chosen/choice.json").read_text())
    assert [candidate["label"] for candidate in choice["candidates"]] == ["quantile"]
    assert choice["metric"] == "crps"
    later = houses(1000, seed=1)
    cli("predict", "outputs/chosen", saved(Path("new.csv"), later), "--out", "p.csv")
    predictions = pd.read_csv("p.csv")
    assert 0.78 < later.price.between(predictions.low, predictions.high).mean() < 0.99
    assert "coverage" in cli("drift", "outputs/chosen", "new.csv").out
    drift = uqbench.load("outputs/chosen").drift(later.assign(price=2 * later.price))
    assert "the error" in drift.moved


def test_a_split_in_time_and_a_further_test_file(cli, tmp_path):
    saved(tmp_path / "t.csv", HOUSES.assign(day=np.arange(500) // 5))
    saved(tmp_path / "later.csv", houses(80, seed=1).assign(day=120))
    splits = ("dataset.time=day", "+dataset.shifted.later=later.csv")
    cli("method=boosting", "method.rounds=30", *TABLE, *splits, "report=true", "figures=false")
    assert only_run().predictions("test").ids.min() == 400
    np.testing.assert_array_equal(
        only_run().predictions("shifted_later").labels, houses(80, seed=1).price
    )
    assert "rmse_shifted_later" in pd.read_csv("outputs/report/leaderboard.csv")


def test_another_librarys_forecasts_are_scored(cli):
    cli("export", "splits", *TABLE)
    Path("theirs").mkdir()
    test, cal = (np.load(f"splits/{name}.npz") for name in ("test", "cal"))
    np.savez(
        "theirs/test.npz",
        ids=test["ids"][::-1],
        mean=test["labels"][::-1] + 3,
        std=np.full(100, 2.0),
    )
    pd.DataFrame({"id": cal["ids"], "mean": cal["labels"] - 8, "std": 2}).to_csv("theirs/cal.csv")
    cli("score", "theirs", "--name", "normal", *TABLE)
    metrics = only_run().record().metrics
    expected = {"rmse": 3, "nll": np.log(2 * np.sqrt(2 * np.pi)) + 9 / 8, "width": 16}
    assert {name: metrics[name] for name in expected} == pytest.approx(expected)
    for name in ("cal.csv", "test.npz"):
        Path("theirs", name).unlink()
    ends = {"quantile_0.05": test["labels"] - 1, "quantile_0.95": test["labels"] + 4}
    pd.DataFrame({"id": test["ids"], **ends}).to_csv("theirs/test.csv")
    cli("score", "theirs", "--name", "band", *TABLE)
    cli("report")
    assert runs()[0].record().metrics["raw_width"] == pytest.approx(5)


def test_a_plug_in_on_arrays_in_python(cli):
    class Doubled(uqbench.Predictor):
        def __init__(self, network):
            super().__init__()
            self.network = network

        def forward(self, inputs):
            mean = self.network(inputs)[:, :1]
            return uqbench.Forecast.from_gaussians(mean, 0 * mean + 4)

    @dataclass(frozen=True, kw_only=True)
    class Wide(uqbench.Method):
        supported_tasks = ("regression",)

        def fit(self, ctx):
            return Doubled(ctx.train(uqbench.Stage()).network())

        def rebuild(self, blueprint):
            return Doubled(blueprint.network())

    x, y = HOUSES[["area"]].to_numpy(), HOUSES.price.to_numpy()
    (run,) = uqbench.run(*QUICK, "dataset.cal=0", data=x, target=y, methods=[Wide]).runs
    result = run.load().predict(x)
    np.testing.assert_allclose(result.scores["spread"], 2 * y.std(), rtol=0.1)
    half_width = (result.high - result.mean) / result.scores["spread"]
    np.testing.assert_allclose(half_width[result.mean > 0], 1.644854, 1e-6)


def test_the_standard_splits_are_those_of_the_papers(real_data):
    if not (real_data / "published" / "yacht.txt").exists():
        pytest.skip("set UQBENCH_DATA to a folder that holds published/yacht.txt")
    random = np.random.RandomState(1)
    order = [random.permutation(308) for _ in range(3)][2]
    data = experiment("dataset=yacht", "dataset.split_seed=2").data()
    np.testing.assert_array_equal(data.splits["test"].ids, order[277:])
    np.testing.assert_array_equal(
        data.splits["test"].labels,
        np.loadtxt(real_data / "published" / "yacht.txt")[order[277:], -1],
    )
    assert "test" not in experiment("dataset=yacht", "evaluate=val").data().splits


def test_a_target_has_its_own_defaults_unless_the_command_names_others():
    default = experiment("dataset=sine")
    assert (default.backbone.input_dropout, default.trainer.batch_size) == (0, "auto")
    assert [default.trainer.batch_size_for(n) for n in (100, 2500, 10**6)] == [32, 100, 256]
    assert default.trainer.resolved(800, 100).patience == 60
    named = experiment("dataset=sine", "trainer=early_stopping", "backbone.input_dropout=0.15")
    assert (named.backbone.input_dropout, named.trainer.batch_size) == (0.15, 256)


def test_small_figures_show_and_thresholds_for_classes_are_refused(cli, tmp_path):
    saved(tmp_path / "t.csv", HOUSES.assign(price=HOUSES.price * 1e-12))
    assert "e-07" in cli("method=gaussian", *TABLE, *QUICK).out
    words = (only_run().path, "t.csv", "--out", "p.csv", "metrics.max_error=0.05")
    assert "cannot be set" in cli("predict", *words, status=1).message
