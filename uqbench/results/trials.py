"""The figures of tuning trials, kept as they come so that a study resumes."""

import json
from dataclasses import dataclass, field
from pathlib import Path

from uqbench.system.files import atomic_path
from uqbench.system.fingerprint import digest


@dataclass(frozen=True)
class Trial:
    values: dict[str, object]  # of the tuned options, by dotted name
    invocation: str  # the id of the command that tried them
    metrics: dict[str, float] = field(default_factory=dict)
    error: str | None = None


class TrialLog:
    """The trials of one study, in a JSON file or else in memory alone. Hold the study's lock."""

    def __init__(self, file: Path | None) -> None:
        self._file = file
        self._trials = {digest(trial.values): trial for trial in _read(file)} if file else {}

    def find(self, values: dict[str, object]) -> Trial | None:
        return self._trials.get(digest(values))

    def add(self, trial: Trial) -> None:
        self._trials.pop(digest(trial.values), None)
        self._trials[digest(trial.values)] = trial
        if self._file:
            text = json.dumps(list(map(_as_plain_data, self._trials.values())), indent=1)
            with atomic_path(self._file, is_locked=True) as path:
                path.write_text(text + "\n", encoding="utf-8")


def _as_plain_data(trial: Trial) -> dict[str, object]:
    figures = trial.metrics if trial.error is None else {"error": trial.error}
    return {"values": trial.values, **figures, "invocation": trial.invocation}


def _read(file: Path) -> list[Trial]:
    """Read a study's trials. There are none if the file is absent or damaged."""
    trials = []
    try:
        for stored in json.loads(file.read_text(encoding="utf-8")):
            values, invocation = stored.pop("values"), stored.pop("invocation")
            error = stored.pop("error", None)
            trials.append(Trial(values, invocation, stored, error))
    except (OSError, ValueError, TypeError, KeyError, AttributeError):
        return []
    return trials
