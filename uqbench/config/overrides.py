"""Reads the text of overrides, without Hydra, which is slow to import."""

from collections.abc import Iterable

_UNSWEEPABLE = {"--run", "choose", "score", "wrap"}  # a command with one of these takes no -m
_OF_A_MODEL = (
    "method.", "score.", "calibrator.", "backbone", "dataset.", "trainer", "tune.", "experiment=",
)  # fmt: skip


def key_of(override: str) -> str:
    """Return the dotted name of the option that an override sets."""
    return override.partition("=")[0].lstrip("+~")


def model_overrides(overrides: str) -> list[str]:
    """Return those of a run's recorded overrides that can change its fitted model, sorted."""
    return sorted(word for word in overrides.split() if word.lstrip("+~").startswith(_OF_A_MODEL))


def without_override(command: str, key: str, value: object) -> str:
    """Return a recorded command without the override that gives this option this value."""
    spellings = {f"{prefix}{key}={value}" for prefix in ("", "+", "++")}
    return " ".join(word for word in command.split(" ") if word not in spellings)


def with_seeds_joined(commands: Iterable[tuple[str, int]]) -> list[str]:
    """Return these commands, each with its seed, as sweeps where they differ in nothing else."""
    by_unseeded: dict[str, dict[int, str]] = {}
    for command, seed in commands:
        by_unseeded.setdefault(without_override(command, "seed", seed), {})[seed] = command
    joined: list[str] = []
    for unseeded, by_seed in by_unseeded.items():
        program, *arguments = unseeded.split(" ")
        if len(by_seed) > 1 and _UNSWEEPABLE.isdisjoint(arguments):
            seeds = ",".join(map(str, by_seed))
            joined.append(" ".join([program, "-m", *arguments, f"seed={seeds}"]))
        else:
            joined += by_seed.values()
    return joined
