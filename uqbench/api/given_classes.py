"""Turns a caller's classes into choices of `method=`, `score=`, `calibrator=` and `metric=`."""

import base64
import re
from collections.abc import Sequence
from dataclasses import MISSING, fields
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import yaml

from uqbench.config import CONF
from uqbench.config.plan import Plan
from uqbench.core.method import Method
from uqbench.core.options import Config, Options
from uqbench.core.posthoc import Calibrator, Score
from uqbench.methods import regression
from uqbench.methods.sklearn import Sklearn
from uqbench.metrics.custom import Metric
from uqbench.system.errors import UserError

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator

Kind = type[Method] | type[Score] | type[Calibrator] | type[Metric]


def write_config_files(
    choices: object, kind: Kind, folder: Path, overrides: Sequence[str], classes: dict[str, type]
) -> list[str]:
    """Write a YAML file for each choice, and return the overrides with their names added.

    `classes` gets each class by its `_target_`, since that of a notebook cannot be imported.
    """
    group = kind.group
    names: list[str] = []
    for choice in choices if isinstance(choices, Sequence) else [choices]:
        config = _config_of_choice(choice, kind, names, classes)
        name = config["name"]
        if not re.fullmatch(r"[A-Za-z][\w-]*", name, re.ASCII):
            raise UserError(f"{name!r} cannot name a {group}. Use letters, digits, _ and -.")
        if name in names or (CONF / group / f"{name}.yaml").exists():
            raise UserError(f"There is a {group} {name} already. Give yours another name.")
        try:
            text = yaml.safe_dump(config, sort_keys=False)
        except yaml.YAMLError as error:
            raise UserError(
                f"The options of {name} must be numbers, texts, or lists of them, to be stored. "
                f"It has {error.args[-1]!r}."
            ) from error
        (folder / group).mkdir(exist_ok=True)
        (folder / group / f"{name}.yaml").write_text(text, encoding="utf-8")
        names.append(name)
    return _with_names(overrides, group, names)


def method_config(method: object, classes: dict[str, type]) -> Config:
    """Return the config of a method's class or instance, or of a scikit-learn estimator."""
    return _config_of_choice(method, Method, (), classes)


def require_all_planned(plan: Plan, folder: Path) -> None:
    """Refuse a pattern that leaves out one of the choices whose files are in the folder."""
    for file in sorted(folder.glob("*/*.yaml")):
        group, name = file.parent.name, file.stem
        if group == Metric.group:  # no pattern chooses among those
            continue
        if all(request.config.get(group, {}).get("name") != name for request in plan.requests):
            raise UserError(f"The pattern in {group}= leaves out {name}. List the names.")


def _with_names(overrides: Sequence[str], group: str, names: list[str]) -> list[str]:
    prefix = f"{group}="
    swept = [word.removeprefix(prefix) for word in overrides if word.startswith(prefix)]
    is_pattern = bool(swept) and "(" in swept[-1]  # which finds them by itself, or does not
    if not names or is_pattern:
        return list(overrides)
    if swept:
        names = [*map(str.strip, swept[-1].split(",")), *names]
    others = [word for word in overrides if not word.startswith(prefix)]
    return [prefix + ",".join(dict.fromkeys(names)), *others]


def _config_of_choice(
    choice: object, kind: Kind, taken_names: Sequence[str], classes: dict[str, type]
) -> Config:
    if kind is Method and hasattr(choice, "get_params"):
        choice = _as_method(choice, taken_names)
    if isinstance(choice, kind) or (isinstance(choice, type) and issubclass(choice, kind)):
        return _config_of_options(choice, classes)
    raise UserError(
        f"{kind.group}s= takes subclasses of {kind.__name__}, or instances, not {choice!r}."
    )


def _as_method(estimator: "BaseEstimator", taken_names: Sequence[str]) -> Method:
    """Wrap an estimator, named after its class or a Pipeline's last step, and numbered if taken."""
    import cloudpickle

    estimator = estimator() if isinstance(estimator, type) else _unfitted_copy(estimator)
    last_step = estimator.steps[-1][1] if hasattr(estimator, "steps") else estimator
    name = stem = type(last_step).__name__.lower()
    number = 1
    while name in taken_names or (CONF / "method" / f"{name}.yaml").exists():
        number += 1
        name = f"{stem}-{number}"
    has_classes = hasattr(estimator, "predict_proba") or hasattr(estimator, "decision_function")
    kind = Sklearn if has_classes else regression.Sklearn
    return kind(
        name=name,
        ood_score="entropy" if has_classes else "spread",
        estimator=f"{type(estimator).__module__}.{type(estimator).__qualname__}",
        params={},
        pickled=base64.b64encode(cloudpickle.dumps(estimator)).decode(),
    )


def _unfitted_copy(estimator: "BaseEstimator") -> "BaseEstimator":
    from sklearn.base import clone

    try:
        return clone(estimator)
    except RuntimeError:  # CatBoost copies its list of cat_features, which clone takes for a change
        return type(estimator)(**estimator.get_params(deep=False))


def _config_of_options(options: Options | type[Options], classes: dict[str, type]) -> Config:
    """Return what a YAML file would say. A class gives its defaults, and ??? where it has none.

    The subclass of a built-in method also has the defaults in that method's file.
    """
    kind = options if isinstance(options, type) else type(options)
    target = f"{kind.__module__}.{kind.__qualname__}"
    if classes.setdefault(target, kind) is not kind:
        raise UserError(f"Two different classes are called {kind.__name__}. Rename one.")
    is_for_classes = "classification" in getattr(kind, "supported_tasks", ["classification"])
    fallbacks = {
        "name": kind.__name__.lower(),
        "ood_score": "entropy" if is_for_classes else "spread",
    }
    inherited = _inherited_defaults(kind) if options is kind else {}
    config: Config = {"_target_": target}
    for option in fields(kind):
        default = MISSING if option.default_factory is MISSING else option.default_factory()
        value = getattr(options, option.name, default)
        if option.name in inherited:
            config[option.name] = inherited[option.name]
            continue
        if value is None and option.name in ("error_score", "search_space"):
            continue  # they have their defaults elsewhere
        if value is MISSING:
            config[option.name] = fallbacks.get(option.name, "???")
        elif isinstance(value, Options):
            config[option.name] = _config_of_options(value, classes)
        else:
            config[option.name] = value.item() if isinstance(value, np.generic) else value
    return config


def _inherited_defaults(kind: type) -> Config:
    """Return the defaults of the nearest built-in ancestor, less those that a subclass sets."""
    own = {"name"}
    for ancestor in kind.__mro__:
        package, _, name = ancestor.__module__.rpartition(".")
        file = CONF / "method" / f"{name}.yaml"
        if package == "uqbench.methods" and file.is_file():
            defaults = yaml.safe_load(file.read_text("utf-8"))
            return {option: value for option, value in defaults.items() if option not in own}
        own |= vars(ancestor).keys()
    return {}
