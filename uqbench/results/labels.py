"""Labels that say what sets the rows of a leaderboard or of results.csv apart."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from uqbench.results.configured_run import ConfiguredRun
from uqbench.results.privacy import CELL_OPTIONS, WITHHELD

IMPORTED = "(imported)"
TUNED = "(tuned)"

Options = Mapping[str, object]  # by dotted name


class Setting(NamedTuple):
    """An option with its value, as a label shows it."""

    key: str  # its dotted name
    name: str  # the end of the key, if that is unambiguous
    value: str

    def __str__(self) -> str:
        return f"{self.name}={self.value}"


@dataclass(frozen=True)
class Label:
    """The name of a row or a leaderboard, in plain words and settings.

    >>> str(Label(("ddu", TUNED, Setting("trainer.lr", "lr", "0.1"))))
    'ddu (tuned) lr=0.1'
    """

    parts: tuple[str | Setting, ...] = ()

    def __str__(self) -> str:
        return " ".join(map(str, self.parts))

    def __bool__(self) -> bool:
        return bool(self.parts)

    def __add__(self, other: "Label") -> "Label":
        return Label(self.parts + other.parts)

    @property
    def settings(self) -> list[Setting]:
        return [part for part in self.parts if isinstance(part, Setting)]

    def redacted(self) -> "Label":
        """Return the label without the values that quote the user's table."""
        parts = []
        for part in self.parts:
            if isinstance(part, Setting) and part.key in CELL_OPTIONS:
                part = part._replace(value=WITHHELD)
            parts.append(part)
        return Label(tuple(parts))


def row_labels(runs: Sequence[ConfiguredRun]) -> list[Label]:
    """Label the rows of a leaderboard, given one run of each.

    A label has the row's method, its backbone if the rows' backbones differ, and the options in
    which it differs from the other rows of its method.
    """
    with_backbone = [run for run in runs if "backbone" in run.record.options]
    backbone_options = [_backbone_options(run, with_backbone) for run in with_backbone]
    backbones = dict(zip(with_backbone, differing_settings(backbone_options), strict=True))

    labels = {}
    for method, origin in {(run.record.title, _origin(run)) for run in runs}:
        same_method = [run for run in runs if run.record.title == method]
        peers = [run for run in same_method if _origin(run) == origin]
        # An imported row is marked only beside ours of its name, and a tuned one beside any other.
        neighbours = same_method if origin == IMPORTED else runs
        shows_origin = origin and any(_origin(run) != origin for run in neighbours)
        start = Label((method, origin) if shows_origin else (method,))
        settings = differing_settings([_options_but_backbone(run, peers) for run in peers])
        for run, end in zip(peers, settings, strict=True):
            labels[run] = start + backbones.get(run, Label()) + end
    config_ids = [Label((run.record.config_id,)) for run in runs]
    return made_unique([labels[run] for run in runs], config_ids)


def varying_options(configurations: Sequence[Options]) -> list[str]:
    """Return the names of the options that are not the same in all configurations."""
    names = dict.fromkeys(name for options in configurations for name in options)
    return [
        name
        for name in names
        if len({_comparable(options, name) for options in configurations}) > 1
    ]


def as_text(value: object) -> str:
    """Write an option's value as a user would type it."""
    if isinstance(value, list):
        return f"[{','.join(map(as_text, value))}]"
    return value if isinstance(value, str) else json.dumps(value)


def _origin(run: ConfiguredRun) -> str:
    if run.is_imported:
        return IMPORTED
    return TUNED if run.trials else ""


def _backbone_options(run: ConfiguredRun, peers: Sequence[ConfiguredRun]) -> Options:
    """Return a run's backbone with its options. Its name stands for its class and its model."""
    same_backbone = [peer for peer in peers if peer.record.backbone == run.record.backbone]
    options = {
        name: value
        for name, value in _row_options(run, same_backbone).items()
        if name.startswith("backbone.")
    }
    options.pop("backbone.name", None)
    if "backbone.checkpoint" in options:
        options.pop("backbone.has_weights", None)
    options["backbone.class"] = run.record.backbone
    return options


def _options_but_backbone(run: ConfiguredRun, peers: Sequence[ConfiguredRun]) -> Options:
    options = {
        name: value
        for name, value in _row_options(run, peers).items()
        if not name.startswith("backbone.")
    }
    if run.is_imported:  # its name is all that is known of an imported run's backbone
        options["backbone.class"] = run.record.backbone
    if "method.ood_score" not in run.tuned:
        options["ood_score"] = run.record.ood_score
    if run.record.error_score:
        options["error_score"] = run.record.error_score
    return options


def _row_options(run: ConfiguredRun, peers: Sequence[ConfiguredRun]) -> Options:
    """Return a run's row options, and also those that are switched off in it but not in a peer.

    The record leaves out an option that is switched off, so its value comes from the config.
    """
    options = dict(run.row_options)
    for peer in peers:
        for name in peer.row_options:
            if name not in options and name in run.flat_config:
                options[name] = run.flat_config[name]
    return options


def differing_settings(configurations: Sequence[Options]) -> list[Label]:
    """Label each configuration by the options in which it differs from some other."""
    varying = set(varying_options(configurations))
    differing = [
        [key for key in options if key in varying and _differs(key, options, configurations)]
        for options in configurations
    ]
    names = _short_names(key for keys in differing for key in keys)
    return [
        Label(tuple(Setting(key, names[key], _shown_value(key, options[key])) for key in keys))
        for options, keys in zip(configurations, differing, strict=True)
    ]


def _differs(key: str, options: Options, configurations: Sequence[Options]) -> bool:
    """Tell whether an option has another value in some configuration of the same classes.

    An option of a nested method, such as an ensemble's base, counts only beside the same method.
    """
    owners = [
        name
        for name in options
        if name != key and name.endswith(".class") and key.startswith(name.removesuffix("class"))
    ]
    for other in configurations:
        has_same_owners = all(other.get(name) == options[name] for name in owners)
        if has_same_owners and _comparable(other, key) != _comparable(options, key):
            return True
    return False


def _comparable(options: Options, key: str) -> str | None:
    """Return a value in a form that can be hashed and tells 1 from True, or None if it is unset."""
    return repr(options[key]) if key in options else None


def _short_names(keys: Iterable[str]) -> dict[str, str]:
    """Name each option by the last part of its key, unless another option ends the same."""
    full_names = {key: key.removesuffix(".class") for key in keys}
    counts = Counter(map(_last_part, full_names.values()))
    names = {
        key: _last_part(name) if counts[_last_part(name)] == 1 else name
        for key, name in full_names.items()
    }
    names["active.score"] = "picks"  # not to be taken for `score=`
    return names


def _last_part(key: str) -> str:
    return key.rpartition(".")[2]


def _shown_value(key: str, value: object) -> str:
    return as_text(value).lower() if key.endswith(".class") else as_text(value)


def made_unique(labels: list[Label], suffixes: list[Label]) -> list[Label]:
    """Add its suffix to each label that occurs more than once."""
    counts = Counter(map(str, labels))
    return [
        label if counts[str(label)] == 1 else label + suffix
        for label, suffix in zip(labels, suffixes, strict=True)
    ]
