"""Costs, groups, estimates, adaptive intervals, reasons and `wrap` on real tables, beside peers.

It needs the CSV files that it names in $UQBENCH_DATA/tables. Name some parts to run only those.
"""

import io
import os
import sys
import warnings
from contextlib import redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from mapie.classification import SplitConformalClassifier
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import log_loss, make_scorer
from sklearn.model_selection import TunedThresholdClassifierCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import uqbench
from uqbench.metrics.regression import adaptive_terms, conformal_terms
from uqbench.results.folder import RunFolder

SPLITS = 10
_AT_RANDOM = ("dataset.time=null", "dataset.group=null")
# A table, its answer, and conditions that each select some of the rows that training never saw.
_SHIFTS = {
    ("adult-train", "label", "income"): ("age < 30", "hours_per_week > 45", "education_num >= 13"),
    ("credit-default", "label", "default"): ("limit_bal >= 300000", "pay_1 >= 1"),
    ("bank-marketing", "label", "y"): ("housing == 'no'", "campaign >= 4"),
    ("covertype", "label", "Cover_Type"): ("Elevation > 3000",),
    ("bike-sharing", "target", "cnt"): ("temp > 0.65", "hr < 7"),
}
_UNUSED = ("duration", "casual", "registered", "instant")
_UNITS = (1000, 2.54, 1 / 60)


def table(name: str, seed: int | None = 0) -> pd.DataFrame:
    frame = pd.read_csv(Path(os.environ["UQBENCH_DATA"], "tables", f"{name}.csv"))
    frame = frame.drop(columns=list(_UNUSED), errors="ignore")
    frame = frame.rename(columns=lambda column: column.replace("-", "_"))
    return frame if seed is None else frame.sample(frac=1, random_state=seed, ignore_index=True)


def quietly(function: Any, *arguments: Any, **more: Any) -> Any:
    with redirect_stdout(io.StringIO()):
        return function(*arguments, **more)


def boosted(*overrides: str, **data: Any) -> Any:
    return quietly(uqbench.run, "method=boosting", "figures=false", *overrides, **data).runs[0]


def costs() -> None:
    def cost(truth: Any, decided: Any) -> float:
        return float(np.mean(10 * (truth > decided) + (truth < decided)))

    found = []
    for seed in range(SPLITS):
        frame = table("credit-default", seed)
        x, y = frame.drop(columns="default"), frame.default.to_numpy()
        model = HistGradientBoostingClassifier(random_state=0).fit(x[:15_000], y[:15_000])
        held, test = slice(15_000, 21_000), slice(21_000, None)
        scoring = make_scorer(cost, greater_is_better=False)
        tuned = TunedThresholdClassifierCV(model, scoring=scoring, cv="prefit", refit=False)
        theirs = tuned.fit(x[held], y[held]).predict(x[test])
        prices = "metrics.costs={missed: 10, false_alarm: 1}"
        ours = quietly(uqbench.wrap, model, prices, data=x[held], label=y[held]).predict(x[test])
        found.append([cost(y[test], ours.decisions.astype(int)), cost(y[test], theirs)])
    print("cost per case, ours and TunedThresholdClassifierCV:", np.mean(found, axis=0).round(4))


def groups() -> None:
    rows = []
    for seed in range(SPLITS):
        words = ("metrics.by=[sex,age]", f"dataset.split_seed={seed}")
        run = boosted(*words, data=table("adult-train"), label="income")
        for group in RunFolder(run.path).groups()["groups"]:
            name = f"{group['column']}: {group['group']}"
            rows.append((name, group["examples"], group["metrics"]["coverage"][0]))
    found = pd.DataFrame(rows, columns=["group", "rows", "coverage"]).groupby("group")
    print(found.agg({"rows": "mean", "coverage": ["size", "mean", "min"]}).round(3))


def estimates() -> None:
    rows = []
    for (name, kind, answer), conditions in _SHIFTS.items():
        frame, metric = table(name), "accuracy" if kind == "label" else "rmse"
        known, new = frame[: len(frame) // 2], frame[len(frame) // 2 :]
        run = boosted(*_AT_RANDOM, data=known, **{kind: answer})
        model, tested = run.load(), RunFolder(run.path).finished_record().metrics[metric]
        for condition in conditions:
            part = new.query(condition)
            said, truth = model.predict(part), part[answer].to_numpy()
            errors = said.labels != truth if kind == "label" else (said.mean - truth) ** 2
            real = 1 - errors.mean() if kind == "label" else errors.mean() ** 0.5
            estimated = model.drift(part.drop(columns=answer)).estimated
            rows.append((name, condition, real, tested, *estimated.values()))
    found = pd.DataFrame(rows, columns=["table", "rows", "real", "test", "estimate", "low", "high"])
    print(found.round(3).to_string(index=False))
    misses = found[["test", "estimate"]].sub(found.real, axis=0).div(found.real, axis=0).abs()
    print("mean relative miss:", misses.mean().round(3).to_dict())
    print("held by", found.real.between(found.low, found.high).sum(), "of", len(found))


def in_time() -> None:
    folder = RunFolder(boosted(data=table("bike-sharing", None), target="cnt").path)
    test, cal = (folder.predictions(name) for name in ("test", "cal"))
    found = pd.DataFrame(conformal_terms(test, cal, 0.1) | adaptive_terms(test, cal, 0.1))
    found = found[["coverage", "adaptive_coverage", "width", "adaptive_width"]]
    print(found.groupby(test.dates.astype("datetime64[M]")).mean().round(3))
    print(found.mean().round(3).to_dict(), folder.finished_record().fitted["scale"])


def reasons() -> None:
    for name, label in {"adult-train": "income", "covertype": "Cover_Type"}.items():
        frame = table(name)
        model, new = boosted(data=frame[:10_000], label=label).load(), frame[10_000:12_000]
        numbers = [column for column in new.select_dtypes("number") if new[column].nunique() > 20]
        for factor in _UNITS:
            named = []
            for column in numbers:
                said = model.predict(new.assign(**{column: new[column] * factor}))
                is_changed = said.is_ood & (new[column] != 0).to_numpy()
                named += [f"{column} is " in reason for reason in said.reasons[is_changed]]
            print(f"{name}, times {factor:.3g}: named on {np.mean(named):.1%} of {len(named):,}")


def wrapping() -> None:
    rows, like_mapie = [], ("metrics.conformal=marginal", "metrics.empty_sets=true")
    for seed in range(SPLITS):
        frame = table("spambase", seed)
        x, y = frame.drop(columns="class"), frame["class"].to_numpy()
        model = make_pipeline(StandardScaler(), RandomForestClassifier(random_state=0))
        model.fit(x[:2300], y[:2300])
        held, (new, truth) = (x[2300:3400], y[2300:3400]), (x[3400:], y[3400:])
        ours = quietly(uqbench.wrap, model, *like_mapie, data=held[0], label=held[1]).predict(new)
        row = {"before": model.predict_proba(new), "uqbench": ours.probs}
        for kind in ("sigmoid", "isotonic"):
            peer = CalibratedClassifierCV(FrozenEstimator(model), method=kind)
            row[kind] = peer.fit(*held).predict_proba(new)
        row = {f"NLL {name}": log_loss(truth, probs) for name, probs in row.items()}
        mapie = SplitConformalClassifier(model).conformalize(*held).predict_set(new)[1][..., 0]
        for name, sets in {"uqbench": ours.conformal_sets, "MAPIE": mapie}.items():
            row[f"coverage {name}"] = sets[np.arange(len(truth)), truth].mean()
            row[f"size {name}"] = sets.sum(axis=1).mean()
        rows.append(row)
    print(pd.DataFrame(rows).mean().round(4).to_string())


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    os.environ["WANDB_MODE"] = "disabled"
    parts = {each.__name__: each for each in (costs, groups, estimates, in_time, reasons, wrapping)}
    with TemporaryDirectory() as scratch:
        os.chdir(scratch)
        for part in sys.argv[1:] or parts:
            print(f"\n-- {part}", flush=True)
            parts[part]()
