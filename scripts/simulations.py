"""Simulated tables whose rows depend on one another, each with fresh rows of the same source.

Every column gets a random name, so that nothing can be found by its name.
"""

import string
from typing import NamedTuple

import numpy as np
import pandas as pd


class Simulated(NamedTuple):
    table: pd.DataFrame  # the label is the column y
    fresh: pd.DataFrame  # of new units, later times or other originals


def word(random: np.random.Generator) -> str:
    return "".join(random.choice(list(string.ascii_lowercase), 6))


def finished(
    random: np.random.Generator,
    table: pd.DataFrame,
    signal: np.ndarray,
    is_fresh: np.ndarray,
    has_classes: bool,
    shuffles: bool,
) -> Simulated:
    """Name the columns, add the label, and set the fresh rows apart."""
    table = table.rename(columns=lambda _: word(random))
    table["y"] = np.where(signal > 0, "yes", "no") if has_classes else signal.round(4)
    known = table[~is_fresh]
    known = known.sample(frac=1, random_state=0) if shuffles else known
    return Simulated(known.reset_index(drop=True), table[is_fresh].reset_index(drop=True))


def units(
    seed: int,
    has_classes: bool = True,
    count: int | None = None,
    ids: str | None = None,
    spread: float | None = None,
) -> Simulated:
    """Each unit has its own place among the inputs, and its own effect on the label."""
    random = np.random.default_rng([seed, 1])
    count = count or random.choice([8, 15, 30, 60, 150])
    ids = ids or random.choice(["text", "number", "scattered", "none"][: 3 + (count >= 30)])
    sizes = 1 + random.poisson(600 / count - 1, 5 * count + 100)
    unit = np.repeat(np.arange(len(sizes)), sizes)
    width, spread = (
        random.integers(3, 8),
        spread or (0.1 if ids == "none" else random.choice([0.1, 0.5])),
    )
    x = random.normal(size=(len(sizes), width))[unit]
    x += spread * random.normal(size=x.shape)
    moving = random.normal(size=len(unit)) * (ids != "none")
    signal = x[:, 0] + moving + 2 * random.normal(size=len(sizes))[unit]
    table = pd.DataFrame(x.round(4))
    if ids != "none":
        scattered = 1000 + random.permutation(10 * len(sizes))
        names = {
            "text": np.char.add("U", unit.astype(str)),
            "number": unit,
            "scattered": scattered[unit],
        }
        table = table.assign(moving=moving.round(4), unit=names[ids])
    signal += 0.3 * random.normal(size=len(unit))
    return finished(random, table, signal, unit >= count, has_classes, random.random() < 0.5)


def clock(kind: str, size: int) -> dict[str, object]:
    """Return the columns that tell the time in this way."""
    months, days = (
        pd.period_range("1950-01", periods=size, freq="M"),
        pd.date_range("2019", periods=size),
    )
    weeks = pd.date_range("2001-01-01", periods=size, freq="7D")
    clocks = {
        "date": lambda: {"t": days.strftime("%Y-%m-%d")},
        "month": lambda: {"t": months.astype(str)},
        "named month": lambda: {"t": months.strftime("%b %Y")},
        "quarter": lambda: {"t": pd.period_range("1900", periods=size, freq="Q").astype(str)},
        "week": lambda: {"t": weeks.strftime("%G-W%V")},
        "year and month": lambda: {"year": months.year, "month": months.month},
        "day number": lambda: {"t": 100 + np.arange(size)},
        "seconds": lambda: {"t": 1_600_000_000 + 3600 * np.arange(size)},
        "stamp": lambda: {"t": days.strftime("%Y%m%d").astype(int)},
        "none": dict,
    }
    return clocks[kind]()


CLOCKS = ("date", "month", "named month", "quarter", "week", "year and month", "day number")
CLOCKS += ("seconds", "stamp", "none")


def trend(seed: int, has_classes: bool = True, kind: str | None = None) -> Simulated:
    """Three inputs wander, and so does an unseen part of the label.

    The fresh rows are the next 60 of many possible futures, since one future is mostly luck.
    """
    random = np.random.default_rng([seed, 2])
    kind, known, ahead, futures = kind or random.choice(CLOCKS), 500, 60, 30
    past, parts, signals = random.normal(size=(known + 59, 4)), [], []
    times = clock(kind, known + ahead)
    for future in range(futures):
        shocks = np.vstack([past, random.normal(size=(ahead, 4))])
        walks, x = shocks[59:, :3].cumsum(0) / 10, random.normal(size=known + ahead)
        unseen = np.convolve(shocks[:, 3], np.ones(60), "valid") / 60**0.5
        signal = x + 2 * unseen + 0.3 * random.normal(size=len(x))
        table = pd.DataFrame(np.column_stack([walks, x]).round(4)).assign(**times)
        first = known if future else 0
        parts.append(table[first:])
        signals.append(signal[first:])
    table = pd.concat(parts, ignore_index=True)
    is_fresh, shuffles = np.arange(len(table)) >= known, kind != "none" and random.random() < 0.5
    return finished(random, table, np.concatenate(signals), is_fresh, has_classes, shuffles)


def near_copies(seed: int, has_classes: bool = True, kind: str | None = None) -> Simulated:
    """Each original stands two to five times, with one label."""
    random = np.random.default_rng([seed, 3])
    kind = kind or random.choice(["rounded", "jittered", "batch", "rounded batch"])
    original = np.append(
        np.repeat(np.arange(200), random.integers(2, 6, 200)), np.arange(200, 1200)
    )
    x = random.normal(size=(1200, random.integers(3, 9)))
    signal = (x[:, 0] + 1.5 * random.normal(size=1200))[original]
    x, copy = x[original], pd.Series(original).groupby(original).cumcount().to_numpy()
    if "rounded" in kind:
        x = np.round(x * 10.0 ** (2 + copy[:, None])) / 10.0 ** (2 + copy[:, None])
    if kind == "jittered":
        x = x + 0.02 * random.normal(size=x.shape)
    table = pd.DataFrame(x.round(6))
    if "batch" in kind:
        table["batch"] = copy
    return finished(random, table, signal, original >= 200, has_classes, random.random() < 0.5)


def independent(seed: int) -> pd.DataFrame:
    """Return independent rows, with columns of the kinds that could pass for an id or a time."""
    random = np.random.default_rng([seed, 4])
    size, width = random.choice([100, 300, 1000, 3000]), random.integers(1, 8)
    x = random.normal(size=(size, width)) @ random.normal(size=(width, width))
    x += 3 * random.normal(size=(4, width))[random.integers(4, size=size)] * random.integers(2)
    table = pd.DataFrame(x.round(random.integers(1, 5)))
    effects = [np.sin(x[:, 0]), x[:, -1] / x[:, -1].std()]
    measured = {
        "age": random.integers(18, 80, size),
        "count": random.poisson(6, size),
        "year": random.integers(1950, 2020, size),
        "month": random.integers(1, 13, size),
        "price": np.exp(random.normal(8, 1, size)).round(),
        "score": (100 + 15 * x[:, 0] / x[:, 0].std() + 5 * random.normal(size=size)).round(),
    }
    for name, values in measured.items():
        if random.random() < 0.5:
            table[name] = values
            effects.append((values - values.mean()) / values.std())
    for levels in (3, 8, 25):
        if random.random() < 0.4 and size > 15 * levels:
            codes = random.integers(levels, size=size)
            table[f"kind{levels}"] = np.char.add("k", codes.astype(str))
            effects.append(random.normal(size=levels)[codes])
    signal = random.normal(size=len(effects)) @ np.array(effects)
    signal += random.choice([0.02, 0.3, 1]) * signal.std() * random.normal(size=size)
    signal -= np.median(signal)
    order = [np.arange(size), signal.argsort(), x[:, 0].argsort()][
        random.choice(3, p=[0.6, 0.2, 0.2])
    ]
    table, signal = table.iloc[order].reset_index(drop=True), signal[order]
    idle = {
        "row": np.arange(size),
        "date": pd.date_range("2020", periods=size).astype(str)[random.permutation(size)],
        "customer": random.integers(size // 3, size=size),
    }
    table = table.assign(**{name: values for name, values in idle.items() if random.random() < 0.3})
    return finished(random, table, signal, np.zeros(size, bool), random.random() < 0.5, False).table
