"""The correction for multiple tests that the report and the tests for drift share."""

from collections.abc import Sequence

import numpy as np


def holm(p_values: Sequence[float]) -> list[float]:
    """Return the p-values adjusted by Holm's (1979) step-down method, in their own order."""
    order = np.argsort(p_values, kind="stable")
    remaining_tests = np.arange(len(order), 0, -1)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(np.array(p_values)[order] * remaining_tests)
    return adjusted.clip(max=1).tolist()
