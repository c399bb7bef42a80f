"""Made-up methods whose true quality is known, and runs of them in memory or on disk."""

from dataclasses import asdict, dataclass, replace

import numpy as np
from scipy.special import log_expit

from uqbench.core.data import Data, Split
from uqbench.core.roles import Role
from uqbench.metrics.outputs import SplitOutputs
from uqbench.metrics.settings import Declared, MetricSettings
from uqbench.reporting.measures import auroc_measures
from uqbench.reporting.runs import Run
from uqbench.reporting.tasks.classification import quality_measures
from uqbench.results.record import (
    Failed,
    Fingerprints,
    Finished,
    Fitting,
    Origin,
    RunKey,
    StageCost,
)
from uqbench.results.result import score_predictions
from uqbench.results.store import Store
from uqbench.system.fingerprint import digest

NAMES = ["<b>", "a_b&c", "x|y", "=1+1", "[*é漢$%#{\\~^`"]
SCRIPT = "</script><b>"


@dataclass(frozen=True)
class World:
    """Examples differ in difficulty, seeds in quality, and each seed has luck on each example."""

    examples: int = 400
    seed_spread: float = 0.1
    luck: float = 0.3

    def test_set(self, random):
        return random.normal(size=(2, self.examples))

    def network(self, random):
        return self.seed_spread * random.normal() + self.luck * random.normal(
            size=(2, self.examples)
        )

    def predictions(self, test_set, network, skill=0.0, scale=1.0):
        known, unknown = test_set + network + skill
        margin = 2.5 + 2 * known  # the logit of the true class
        return {
            "test": _predictions(scale * margin, 0, -np.abs(margin) / 2),
            "ood_far": _predictions(unknown, -1, unknown),
        }


def _predictions(margin, label, score):
    log_probs = np.stack([log_expit(margin), log_expit(-margin)], axis=1)
    count = len(margin)
    role = Role.OOD if label < 0 else Role.TEST
    return SplitOutputs(
        role, log_probs, np.full(count, label), np.arange(count), {"entropy": score}
    )


def measure(known, ood, bins):
    return quality_measures(known, "entropy", bins) | auroc_measures(known, ood, "entropy")


def in_memory(method, seed, predictions, network=None):
    measures = measure(predictions["test"], {"ood_far": predictions["ood_far"]}, 15)
    stage = StageCost.model_construct(key=network or f"{method}{seed}")
    record = Finished.model_construct(
        **asdict(RunKey("toy", "mlp", method, "0", seed)),
        evaluate="test",
        ood_score="entropy",
        splits={"test": "a", "ood_far": "b"},
        options={},
        class_names=["a", "b"],
        stages=[stage],
        command="uqbench",
        fingerprints=Fingerprints(data="d", code="c", evaluation="e"),
        device="cpu",
    )
    return Run(None, record, 15, measures)


def store_runs(
    root,
    method,
    seeds=(0, 1, 2),
    *,
    skill=0.0,
    dataset="toy",
    data_seed=0,
    overrides=(),
    lr=0.1,
    evaluate="test",
    bins=15,
    score="entropy",
    ood="far",
    class_names=("a", "b"),
    parts=(),
):
    """Write runs as the runner would. The same seed of any method has the same luck."""
    world, store = World(seed_spread=0.02), Store(root)
    store.require_writable()
    test_set = world.test_set(np.random.default_rng(data_seed))
    split_names = {"test": evaluate, "ood_far": f"ood_{ood}"}
    splits = [Split.unlabelled(inputs[:, None]) for inputs in test_set]
    data = Data(
        dict(
            zip(
                ["train", *split_names.values()],
                [replace(splits[0], labels=np.arange(len(splits[0])) % 2), *splits],
                strict=True,
            )
        ),
        class_names,
        "vector",
    )
    settings = MetricSettings(bins=bins, alpha=0.1, risk=0.01, false_alarm_rate=0.05)
    options = {"method": {"class": method}, "trainer": {"lr": lr}}
    options |= {"score": {"class": "+".join(parts)}} if parts else {}
    folders = []
    for seed in seeds:
        made = world.predictions(test_set, world.network(np.random.default_rng(seed + 99)), skill)
        for split in made.values():
            split.scores["energy"] = -split.scores["entropy"]
        key = RunKey(dataset, "mlp", method, digest(options)[:8], seed)
        words = [f"method={method}", *overrides, f"seed={seed}"]
        origin = Origin(
            **asdict(key),
            evaluate=evaluate,
            ood_score=score,
            command=" ".join(["uqbench", *words]),
            overrides=words,
            options=options,
            parts=list(parts),
        )
        fitting = Fitting(
            seconds={"train": 2 + seed / 10, "fit": 0.0, "predict": 0.1},
            latency_ms=0.01 * len(method) + seed / 1e4,
            parameters=1234,
            device="cpu",
            threads=1,
        )
        result = score_predictions(
            {split_names[name]: split for name, split in made.items()},
            data,
            Declared(score, "entropy"),
            settings,
            origin=origin,
            config={"metrics": asdict(settings), "examples": True},
            fingerprints=Fingerprints(data="d", code="c", evaluation=digest(evaluate, bins, score)),
            fitting=fitting,
            warnings=(),
            variables=(),
        )
        examples = {
            "images": np.zeros((1, 1, 4, 4), np.uint8),
            "image_labels": np.array([0]),
            "image_probs": np.array([[0.4, 0.6]]),
        }
        record = result.record.model_copy(update={"warnings": [], "notices": []})
        with store.lock(key):
            folders.append(store.save(replace(result, record=record, examples=examples)))
    return folders


def fail(folder, error="It diverged."):
    origin = {name: getattr(folder.record(), name) for name in Origin.model_fields}
    folder.write_record(Failed(**origin, error=error))
