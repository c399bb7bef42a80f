"""Which columns of a table a fitted model takes, by the names that its library has kept."""

import re
from typing import Any

import pandas as pd

from uqbench.system.errors import UserError
from uqbench.system.wording import listed

# Those of scikit-learn, CatBoost, and the boosters of LightGBM and XGBoost.
_ATTRIBUTES = ("feature_names_in_", "feature_names_", "feature_name", "feature_names")
_PREFIXES = ("", "f", "Column_")  # of the names that libraries give to an array's columns


def inputs_of(fitted: Any, inputs: pd.DataFrame) -> pd.DataFrame:
    """Return the columns that the model was fitted on, in its order, or all if it has no names."""
    names = _feature_names(fitted)
    # LightGBM writes a space in a name as an underscore.
    labels = {re.sub(r"\s", "_", str(label)): label for label in inputs}
    labels |= {str(label): label for label in inputs}
    lacking = [name for name in names if name not in labels]
    if names and not lacking:
        return inputs[[labels[name] for name in names]]
    if any(names == [f"{prefix}{k}" for k in range(len(names))] for prefix in _PREFIXES):
        return inputs
    raise UserError(f"The model needs the columns {listed(lacking)}, which data= lacks.")


def _feature_names(fitted: Any) -> list[str]:
    for attribute in _ATTRIBUTES:
        names = getattr(fitted, attribute, None)
        if names is not None:
            return list(map(str, names() if callable(names) else names))
    # These hand their inputs on, but know only the names that scikit-learn's attribute has.
    if hasattr(fitted, "best_estimator_"):
        return _feature_names(fitted.best_estimator_)
    if hasattr(fitted, "named_steps"):
        return _feature_names(fitted.steps[0][1])
    return []
