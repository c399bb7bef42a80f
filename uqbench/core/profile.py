"""The profile of a model's training inputs, which later inputs are compared with."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from typing import Any, TypedDict

import numpy as np

from uqbench.core.histograms import Histogram, Variable
from uqbench.runtime.far_values import is_far
from uqbench.runtime.layout import Layout
from uqbench.runtime.reasons import ColumnProfile
from uqbench.system.notice import Notice
from uqbench.system.wording import counted

_FAR_MARGIN = 1.0  # of the training range: a value that is further outside it gets a warning
_MAX_NAMED_COLUMNS = 3


class StoredProfile(TypedDict, total=False):
    """A `Profile` in inputs.json. Earlier formats lack some of the keys."""

    tallies: list[dict[str, Any]]  # the fields of each histogram
    label_is_text: bool
    group_size: float
    centre: list[float]
    residuals: list[list[float]]


@dataclass(frozen=True)
class Profile:
    """A summary of the training inputs, for drift tests, reasons and warnings of far values.

    `Profile()` knows nothing, and stands for that of a run that stored none.
    """

    # One for each column of a table or a vector, or two for each channel of anything larger.
    histograms: tuple[Histogram, ...] = ()
    label_is_text: bool = False  # whether classes that look like numbers were given as texts
    group_size: float = 1.0  # of the average row's group, within which rows are not independent
    # With z the asinh of a table's K standardised numbers, (z - centre) @ residuals tells how many
    # standard deviations each is from what the others imply.
    centre: list[float] | None = None  # [K]
    residuals: list[list[float]] | None = None  # [K, K]

    @classmethod
    def restore(cls, stored: StoredProfile) -> "Profile":
        """Rebuild the profile that `as_plain_data` has described."""
        return cls(
            tuple(Histogram(**fields) for fields in stored.get("tallies", ())),
            stored.get("label_is_text", False),
            stored.get("group_size", 1.0),
            stored.get("centre"),
            stored.get("residuals"),
        )

    def as_plain_data(self) -> StoredProfile:
        """Return the content of inputs.json."""
        stored = StoredProfile(
            tallies=[asdict(histogram) for histogram in self.histograms],
            label_is_text=self.label_is_text,
            group_size=self.group_size,
        )
        if self.centre is not None and self.residuals is not None:
            stored["centre"] = self.centre
            stored["residuals"] = self.residuals
        return stored

    def for_reasons(self, layout: Layout | None) -> ColumnProfile | None:
        """Return the part that explains a flag, and is shipped. Only a table's model has one."""
        if layout is None or not self.histograms:
            return None
        ranges: list[list[float] | None] = []
        shares = []
        for histogram in self.histograms[: len(layout.columns)]:
            if histogram.edges:
                ranges.append([histogram.edges[0], histogram.edges[-1]])
                counts = histogram.counts[-1:]  # of the gaps
            else:
                ranges.append(None)
                counts = histogram.counts
            shares.append([count / histogram.size for count in counts])
        return ColumnProfile(ranges, shares, self.centre, self.residuals)

    def warn_of_far_values(
        self, variables: Iterable[Variable], input_names: Sequence[object] | np.ndarray
    ) -> list[Notice]:
        """Return a warning if later inputs lie far outside the training range, and else nothing."""
        columns, examples = [], []
        for histogram, variable in zip(self.histograms, variables, strict=False):
            if not histogram.edges:
                continue
            low, high = histogram.edges[0], histogram.edges[-1]
            is_outside = is_far(variable.values, low, high, _FAR_MARGIN)
            if is_outside.any():
                first, count = int(is_outside.argmax()), int(is_outside.sum())
                columns.append(histogram.name)
                examples.append(
                    f"{histogram.name} is {variable.values[first]:,.6g} in input "
                    f"{input_names[first]}, where training had {low:,.6g} to {high:,.6g} "
                    f"({counted(count, 'such input')})"
                )
        if not columns:
            return []
        quoted = "; ".join(examples[:_MAX_NAMED_COLUMNS])
        if len(columns) > _MAX_NAMED_COLUMNS:
            n_more = len(columns) - _MAX_NAMED_COLUMNS
            quoted += f", and so on in {counted(n_more, 'more column')}"
        notice = Notice(
            "far_inputs",
            "Some values lie far outside the training range",
            quoting=": {examples}. Check their units, since the predictions there rest on no "
            "example.",
            columns=columns,
            examples=quoted,
        )
        return [notice]
