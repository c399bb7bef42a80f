"""Reads the text of overrides, without Hydra, which is slow to import."""

_OF_A_MODEL = (
    "method.", "score.", "calibrator.", "backbone", "dataset.", "trainer", "tune.", "experiment=",
)  # fmt: skip


def key_of(override: str) -> str:
    """Return the dotted name of the option that an override sets."""
    return override.partition("=")[0].lstrip("+~")


def model_overrides(overrides: str) -> list[str]:
    """Return those of a run's recorded overrides that can change its fitted model, sorted."""
    return sorted(word for word in overrides.split() if word.lstrip("+~").startswith(_OF_A_MODEL))
