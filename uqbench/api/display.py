"""What the user is told while jobs run, in a terminal or a notebook."""

import time

from uqbench.pipeline.outcome import Listener, Outcome, Tuned
from uqbench.reporting.labels import as_text
from uqbench.results.record import Finished
from uqbench.system.notice import Notice
from uqbench.system.progress import progress_bar
from uqbench.system.terminal import say, say_wrapped
from uqbench.system.wording import counted, duration

_BRIEF = ("accuracy", "rmse", "nll", "crps", "ece")
_LOG_SECONDS = 20  # between lines of progress, where no bar can be drawn


class ProgressDisplay(Listener):
    """One display of progress. Warnings wait for the end, where equal ones are merged."""

    def __init__(self, shows_progress: bool) -> None:
        self._said, self._done, self._total = set[str](), 0, 0
        self._started = self._logged = time.monotonic()
        self._bar = progress_bar("", 1) if shows_progress else None
        if self._bar is not None:
            self._bar.bar_format = "{percentage:3.0f}%|{bar:30}| {desc}"

    def __enter__(self) -> "ProgressDisplay":
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def note(self, message: Notice | str) -> None:
        """Once, since the jobs of a sweep mostly read the same data."""
        if str(message) not in self._said:
            self._said.add(str(message))
            say(message)

    def expect(self, fits: int) -> None:
        self._total += fits

    def study_ended(self, tuned: Tuned, fits: int) -> None:
        if tuned.trials:
            say_wrapped(_about_tuning(tuned), indent="  ")
        self._advance(fits)

    def job_ended(self, outcome: Outcome) -> None:
        if outcome.status == "failed" and self._bar is not None:
            say(f"{outcome.key} failed: {outcome.error}", "red")
        if outcome.status in (
            "skipped",
            "left out",
            "out of time",
        ):  # they say nothing of the speed
            self._total -= 1
        else:
            self._advance(1)

    def _advance(self, fits: int) -> None:
        self._done, now = self._done + fits, time.monotonic()
        if self._bar is None or self._done >= self._total:
            return
        left = f"about {duration((now - self._started) * (self._total / self._done - 1))} left"
        if not self._bar.disable:
            self._bar.total, self._bar.n = self._total, self._done
            self._bar.set_description_str(left)
        elif now - self._logged >= _LOG_SECONDS:
            self._logged = now
            say(f"{self._done / self._total:.0%} done, {left}.")


def _about_tuning(tuned: Tuned) -> str:
    what = {"trainer": "the trainer", "method": tuned.key.method}.get(
        tuned.subject, f"the {tuned.subject} of {tuned.key.method}"
    )
    values = " ".join(f"{name}={as_text(value)}" for name, value in tuned.values.items())
    gains = ", ".join(
        f"{name} {old:.4f} to {new:.4f}" for name, (old, new) in tuned.figures.items()
    )
    trials = counted(tuned.trials, "trial")
    return f"Tuned {what} on {tuned.key.dataset} in {trials} (validation {gains}): {values}"


def one_line(record: Finished) -> str:
    metrics = record.metrics
    names = [n for n in metrics if n in _BRIEF or n.startswith("auroc_")]
    return ", ".join(f"{name} {metrics[name]:.4f}" for name in names)
