"""A finished run's options, which decide its row in results.csv and in a leaderboard."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

from uqbench.core.options import Config
from uqbench.results.record import Finished

_SPLIT_OPTIONS = ("dataset.split_seed", "dataset.fold", "dataset.inner_fold")


class HasConfig(Protocol):
    """A run's folder, its job, or its result in memory."""

    def config(self) -> Config: ...


@dataclass(frozen=True, eq=False)
class ConfiguredRun:
    """A finished run, of which only the record and the config are read."""

    content: HasConfig
    record: Finished

    @cached_property
    def options(self) -> dict[str, object]:
        """The options that its config id hashes, by dotted name."""
        return _flattened(self.record.options)

    @cached_property
    def row_options(self) -> dict[str, object]:
        """The options that define its row: not which split it ran on, nor what tuning chose."""
        left_out = {*_SPLIT_OPTIONS, *self.tuned}
        options = {
            name: value
            for name, value in self.options.items()
            if name not in left_out and not name.startswith("tune.chosen.")
        }
        if self.folds:
            options["dataset.folds"] = self.folds
        return options

    @property
    def split_options(self) -> dict[str, object]:
        """The options that say which split of the data it ran on."""
        return {name: self.options[name] for name in _SPLIT_OPTIONS if name in self.options}

    @cached_property
    def config(self) -> Config:
        """Its whole config. YAML is slow to parse, so prefer `options`."""
        return self.content.config()

    @cached_property
    def flat_config(self) -> dict[str, object]:
        """Its whole config, by dotted name."""
        return _flattened(self.config)

    @property
    def outer_folds(self) -> int | None:
        return self.record.options.get("dataset", {}).get("folds")

    @property
    def folds(self) -> int | None:
        """The number of folds of the cross-validation that it is part of, if any."""
        _, inner_folds = self.record.options.get("dataset", {}).get("inner_fold", (0, 1))
        return inner_folds if inner_folds > 1 else self.outer_folds

    @property
    def trials(self) -> int:
        """The budget of its tuning, or 0."""
        return self.record.options.get("tune", {}).get("trials", 0)

    @property
    def tuned(self) -> Mapping[str, object]:
        """The values that tuning chose, by dotted name."""
        return self.record.options.get("tune", {}).get("chosen", {})

    @property
    def budget(self) -> int | None:
        """The number of labels that active learning may ask for, or None without it."""
        return self.record.options.get("active", {}).get("budget")

    @property
    def is_imported(self) -> bool:
        """Whether another library made its predictions."""
        return not self.record.device

    @property
    def row_key(self) -> tuple[object, ...]:
        """What the runs of one row have in common, over their seeds and splits."""
        record = self.record
        # A method that uses no backbone is the same row in every backbone's folder.
        backbone = record.backbone if "backbone" in record.options or self.is_imported else ""
        ood_score = "" if "method.ood_score" in self.tuned else record.ood_score
        scores = ood_score, record.score_for_errors
        return record.title, backbone, sorted(self.row_options.items()), scores


def _flattened(options: Mapping[str, object], prefix: str = "") -> dict[str, object]:
    flat: dict[str, object] = {}
    for name, value in options.items():
        if isinstance(value, Mapping):
            flat |= _flattened(value, f"{prefix}{name}.")
        else:
            flat[prefix + name] = value
    return flat
