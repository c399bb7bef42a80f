"""A caller's classes as choices of `method=`, `score=` and `calibrator=`."""

import base64
import re
from collections.abc import Sequence
from dataclasses import MISSING, fields
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from uqbench.config import CONF
from uqbench.config.plan import Plan
from uqbench.core.method import Method
from uqbench.core.options import Options
from uqbench.methods.regression import sklearn as regression
from uqbench.methods.sklearn import Sklearn
from uqbench.system.errors import UserError


def write_config_files(
    given: Any, kind: Any, folder: Path, overrides: Sequence[str], classes: dict[str, type]
) -> list[str]:
    """The overrides, with their names added to their group. `classes` gets them by `_target_`."""
    group, names = kind.group, list[str]()
    for choice in given if isinstance(given, Sequence) else [given]:
        if kind is Method and hasattr(choice, "get_params"):
            choice = _as_method(choice, names)
        if not issubclass(choice if isinstance(choice, type) else type(choice), kind):
            raise UserError(
                f"{group}s= takes subclasses of {kind.__name__}, or instances, not {choice!r}."
            )
        node = _node(choice, classes)
        name, file = node["name"], Path(group, f"{node['name']}.yaml")
        if not re.fullmatch(r"[A-Za-z][\w-]*", name, re.ASCII):
            raise UserError(f"{name!r} cannot name a {group}. Use letters, digits, _ and -.")
        if name in names or (CONF / file).exists():
            raise UserError(f"There is a {group} {name} already. Give yours another name.")
        (folder / group).mkdir(exist_ok=True)
        try:
            (folder / file).write_text(yaml.safe_dump(node, sort_keys=False), encoding="utf-8")
        except yaml.YAMLError as error:
            raise UserError(
                f"The options of {name} must be numbers, texts, or lists of them, to be stored. "
                f"It has {error.args[-1]!r}."
            ) from error
        names.append(name)

    listed = [word.removeprefix(f"{group}=") for word in overrides if word.startswith(f"{group}=")]
    if not names or (listed and "(" in listed[-1]):  # a pattern finds them by itself, or not
        return list(overrides)
    chosen = dict.fromkeys([*map(str.strip, listed[-1].split(",")), *names] if listed else names)
    rest = [word for word in overrides if not word.startswith(f"{group}=")]
    return [f"{group}={','.join(chosen)}", *rest]


def _as_method(estimator: Any, taken: Sequence[str]) -> Method:
    """It is named after its class, or a Pipeline's last step, and numbered from the second on."""
    import cloudpickle

    estimator = estimator() if isinstance(estimator, type) else _unfitted_copy(estimator)
    last = getattr(estimator, "steps", [(None, estimator)])[-1][1]
    names = (type(last).__name__.lower() + f"-{k}" * (k > 1) for k in count(1))
    has_classes = hasattr(estimator, "predict_proba") or hasattr(estimator, "decision_function")
    kind: Any = Sklearn if has_classes else regression.Sklearn
    return kind(
        name=next(n for n in names if n not in taken and not (CONF / f"method/{n}.yaml").exists()),
        ood_score="entropy" if has_classes else "spread",
        estimator=f"{type(estimator).__module__}.{type(estimator).__qualname__}",
        params={},
        pickled=base64.b64encode(cloudpickle.dumps(estimator)).decode(),
    )


def _unfitted_copy(estimator: Any) -> Any:
    from sklearn.base import clone

    try:
        return clone(estimator)
    except RuntimeError:  # CatBoost copies its list of cat_features, which clone takes for a change
        return type(estimator)(**estimator.get_params(deep=False))


def _node(options: Any, classes: dict[str, type]) -> dict[str, Any]:
    """What a YAML file would say. A class gives its defaults, and ??? where it has none."""
    kind = options if isinstance(options, type) else type(options)
    target = f"{kind.__module__}.{kind.__qualname__}"
    if classes.setdefault(target, kind) is not kind:
        raise UserError(f"Two different classes are called {kind.__name__}. Rename one.")
    node: dict[str, Any] = {"_target_": target}
    fallbacks = {"name": kind.__name__.lower(), "ood_score": "entropy"}
    if "classification" not in getattr(kind, "supported_tasks", ["classification"]):
        fallbacks["ood_score"] = "spread"
    for option in fields(kind):
        made = MISSING if option.default_factory is MISSING else option.default_factory()
        value = getattr(options, option.name, made)
        if value is MISSING:
            value = fallbacks.get(option.name, "???")
        elif isinstance(value, Options):
            value = _node(value, classes)
        if value is None and option.name in ("error_score", "search_space"):
            continue  # they have their defaults elsewhere
        node[option.name] = value.item() if isinstance(value, np.generic) else value
    return node


def require_all_planned(plan: Plan, folder: Path) -> None:
    for file in sorted(folder.glob("*/*.yaml")):
        group, name = file.parent.name, file.stem
        if all(request.config.get(group, {}).get("name") != name for request in plan.requests):
            raise UserError(f"The pattern in {group}= leaves out {name}. List the names.")
