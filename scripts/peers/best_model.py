"""AutoGluon or CatBoost on train.csv. It writes their predictions of test.csv to NAME.csv."""

import json
import sys
import time

import pandas as pd


def autogluon(train: pd.DataFrame, test: pd.DataFrame, has_classes: bool) -> pd.DataFrame:
    from autogluon.tabular import TabularPredictor

    kind = "binary" if train.y.nunique() == 2 else "multiclass"
    problem = (kind, "log_loss") if has_classes else ("regression", "root_mean_squared_error")
    models = {name: {} for name in ("CAT", "XGB", "RF", "XT", "NN_TORCH", "LR")}
    models["GBM"] = [{}, {"extra_trees": True, "ag_args": {"name_suffix": "XT"}}]
    predictor = TabularPredictor("y", *problem, path="autogluon", verbosity=1).fit(
        train,
        hyperparameters=models,
        num_bag_folds=8,
        num_stack_levels=0,
        ag_args_ensemble={"fold_fitting_strategy": "sequential_local"},
    )
    if len(fitted := predictor.model_names()) != 9:  # it goes on without a model that fails
        sys.exit(f"AutoGluon fitted only {fitted}.")
    started = time.perf_counter()
    found = predictor.predict_proba(test) if has_classes else predictor.predict(test).to_frame()
    print(json.dumps({"predict_seconds": time.perf_counter() - started}))
    return found


def catboost(train: pd.DataFrame, test: pd.DataFrame, has_classes: bool) -> pd.DataFrame:
    from catboost import CatBoostClassifier, CatBoostRegressor

    texts = dict.fromkeys(test.select_dtypes(object), "")
    model = (CatBoostClassifier if has_classes else CatBoostRegressor)(verbose=False)
    model.fit(train.drop(columns="y").fillna(texts), train.y, cat_features=list(texts))
    print(json.dumps({"predict_seconds": 0}))
    if has_classes:
        return pd.DataFrame(model.predict_proba(test.fillna(texts)), columns=model.classes_)
    return pd.DataFrame({"y": model.predict(test.fillna(texts))})


if __name__ == "__main__":
    name, has_classes = sys.argv[1], sys.argv[2] == "label"
    parts = [pd.read_csv(f"{part}.csv", dtype=str) for part in ("train", "test")]
    whole = pd.concat(parts, ignore_index=True)
    for column in whole.columns[:-1] if has_classes else whole:
        numbers = pd.to_numeric(whole[column], errors="coerce")
        whole[column] = numbers if numbers.count() == whole[column].count() else whole[column]
    train, test = whole[: len(parts[0])], whole[len(parts[0]) :].drop(columns="y")
    peer = {"autogluon": autogluon, "catboost": catboost}[name]
    peer(train, test, has_classes).to_csv(f"{name}.csv", index=False)
