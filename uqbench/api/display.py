"""Tells the user how jobs are going, in a terminal or a notebook."""

import time
from typing import Self

from uqbench.pipeline.outcome import Listener, Outcome, Tuned
from uqbench.results.labels import as_text
from uqbench.system.notice import Notice
from uqbench.system.progress import progress_bar
from uqbench.system.terminal import say, say_wrapped
from uqbench.system.wording import counted, duration

_LOG_SECONDS = 20  # between lines of progress, where no bar can be drawn


class ProgressDisplay(Listener):
    """Shows notes as they come, and the time left. Use it in a `with` block.

    Warnings wait for the end, where the caller merges equal ones.
    """

    def __init__(self, shows_progress: bool) -> None:
        self._shown_notes: set[str] = set()
        self._fits_done = self._fits_expected = 0
        self._started = self._last_logged = time.monotonic()
        self._bar = progress_bar("", 1) if shows_progress else None
        if self._bar is not None:
            self._bar.bar_format = "{percentage:3.0f}%|{bar:30}| {desc}"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def note(self, message: Notice | str) -> None:
        """Show the note once, since the jobs of a sweep mostly read the same data."""
        if str(message) not in self._shown_notes:
            self._shown_notes.add(str(message))
            say(message)

    def expect(self, fits: int) -> None:
        if not self._fits_expected:  # what came before says nothing of a fit's time
            self._started = self._last_logged = time.monotonic()
        self._fits_expected += fits

    def study_ended(self, tuned: Tuned, fits: int) -> None:
        if tuned.trials:
            say_wrapped(_describe_study(tuned), indent="  ")
        self._advance(fits)

    def job_ended(self, outcome: Outcome) -> None:
        if outcome.status == "failed" and self._bar is not None:
            say(f"{outcome.key} failed: {outcome.error}", "red")
        if outcome.status in ("finished", "failed"):
            self._advance(1)
        else:  # it took no time, and so says nothing of the speed
            self._fits_expected -= 1

    def _advance(self, fits: int) -> None:
        self._fits_done += fits
        done, expected, now = self._fits_done, self._fits_expected, time.monotonic()
        if self._bar is None or done >= expected:
            return
        time_left = f"about {duration((now - self._started) * (expected / done - 1))} left"
        if not self._bar.disable:
            self._bar.total, self._bar.n = expected, done
            self._bar.set_description_str(time_left)
        elif now - self._last_logged >= _LOG_SECONDS:
            self._last_logged = now
            say(f"{done / expected:.0%} done, {time_left}.")


def _describe_study(tuned: Tuned) -> str:
    if tuned.subject == "trainer":
        what = "the trainer"
    elif tuned.subject == "method":
        what = tuned.key.method
    else:
        what = f"the {tuned.subject} of {tuned.key.method}"
    values = " ".join(f"{name}={as_text(value)}" for name, value in tuned.values.items())
    gains = ", ".join(
        f"{metric} {before:.4f} to {after:.4f}" for metric, (before, after) in tuned.figures.items()
    )
    trials = counted(tuned.trials, "trial")
    return f"Tuned {what} on {tuned.key.dataset} in {trials} (validation {gains}): {values}"
