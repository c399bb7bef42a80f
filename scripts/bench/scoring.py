"""Every metric of a run, on many predictions of ten classes."""

import time
from statistics import median

import numpy as np
from scipy.special import log_softmax

from scripts.bench.measure import REPEATS
from uqbench.core.roles import Role
from uqbench.metrics.outputs import ClassificationOutputs
from uqbench.metrics.scoring import score_run
from uqbench.metrics.settings import MetricSettings

_SETTINGS = MetricSettings(bins=15, alpha=0.1, risk=0.01, false_alarm_rate=0.05)


def predictions(name: str, count: int, generator: np.random.Generator) -> ClassificationOutputs:
    log_probs = log_softmax(3 * generator.normal(size=(count, 10)), axis=1)
    labels = (log_probs + generator.gumbel(size=log_probs.shape)).argmax(axis=1)
    scores = {f"score{index}": generator.normal(size=count) for index in range(4)}
    return ClassificationOutputs(Role.of(name), log_probs, labels, np.arange(count), scores)


def seconds(count: int) -> float:
    generator = np.random.default_rng(0)
    sizes = {"test": count, "ood_set": count, "cal": count // 10}
    splits = {name: predictions(name, n, generator) for name, n in sizes.items()}
    started = time.perf_counter()
    score_run(splits, "test", _SETTINGS, {})
    return time.perf_counter() - started


def main() -> None:
    turns = [(seconds(100_000), seconds(1_000_000)) for _ in range(REPEATS)]
    small, large = map(median, zip(*turns, strict=True))
    print(f"a million test and a million OOD predictions, four scores: {large:.2f} s")
    print(f"a tenth of them: {small:.2f} s, so ten times as many cost {large / small:.1f} times")


if __name__ == "__main__":
    main()
