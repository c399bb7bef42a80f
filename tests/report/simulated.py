"""Made-up methods whose true quality is known, and runs of them in memory or on disk."""

from dataclasses import asdict, dataclass, replace

import numpy as np
from scipy.special import log_expit

from uqbench.core.data import Data, Split
from uqbench.core.roles import Role
from uqbench.metrics.outputs import ClassificationOutputs
from uqbench.metrics.settings import DeclaredScores, MetricSettings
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

# Texts that mean something in HTML, Markdown, LaTeX or a spreadsheet.
NAMES = ["<b>", "a_b&c", "x|y", "=1+1", "[*é漢$%#{\\~^`"]
SCRIPT = "</script><b>"
_EXAMPLES = {
    "images": np.zeros((1, 1, 4, 4), np.uint8),
    "image_labels": np.array([0]),
    "image_probs": np.array([[0.4, 0.6]]),
}


@dataclass(frozen=True)
class World:
    """Examples differ in difficulty, seeds in quality, and each seed has luck on each example.

    A test set and a network are both arrays of [2, examples], for the test and the OOD examples.
    """

    examples: int = 400
    seed_spread: float = 0.1
    luck: float = 0.3

    def test_set(self, random):
        return random.normal(size=(2, self.examples))

    def network(self, random):
        quality = self.seed_spread * random.normal()
        return quality + self.luck * random.normal(size=(2, self.examples))

    def predictions(self, test_set, network, skill=0.0, scale=1.0):
        """Return the outputs by split. `scale` multiplies the logits, and changes no ranking."""
        test, ood = test_set + network + skill
        margin = 2.5 + 2 * test  # the logit of the true class
        return {
            "test": _outputs(Role.TEST, scale * margin, score=-np.abs(margin) / 2),
            "ood_far": _outputs(Role.OOD, ood, score=ood),
        }


def _outputs(role, margin, score):
    log_probs = np.stack([log_expit(margin), log_expit(-margin)], axis=1)
    labels = np.full(len(margin), -1 if role is Role.OOD else 0)
    return ClassificationOutputs(
        role, log_probs, labels, np.arange(len(margin)), {"entropy": score}
    )


def measure(test, ood, bins):
    return quality_measures(test, "entropy", bins) | auroc_measures(test, ood, "entropy")


def bare_run(method, seed, predictions, network=None):
    """Return a run with only what the statistics read, which is quick enough to simulate with."""
    measures = measure(predictions["test"], {"ood_far": predictions["ood_far"]}, 15)
    record = Finished.model_construct(
        **asdict(RunKey("toy", "mlp", method, "0", seed)),
        evaluate="test",
        ood_score="entropy",
        splits={"test": "a", "ood_far": "b"},
        options={},
        class_names=["a", "b"],
        stages=[StageCost.model_construct(key=network or f"{method}{seed}")],
        fingerprints=Fingerprints(data="d", code="c", evaluation="e"),
        device="cpu",
    )
    return Run(None, record, 15, measures)


def simulate(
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
    """Return a whole `Result` for each seed. The same seed of any method has the same luck."""
    world = World(seed_spread=0.02)
    test_set = world.test_set(np.random.default_rng(data_seed))
    test_split, ood_split = (Split.unlabelled(inputs[:, None]) for inputs in test_set)
    train_split = replace(test_split, labels=np.arange(len(test_split)) % 2)
    splits = {"train": train_split, evaluate: test_split, f"ood_{ood}": ood_split}
    data = Data(splits, class_names, "vector")
    settings = MetricSettings(bins=bins, alpha=0.1, risk=0.01, false_alarm_rate=0.05)
    options = {"method": {"class": method}, "trainer": {"lr": lr}}
    if parts:
        options["score"] = {"class": "+".join(parts)}

    results = []
    for seed in seeds:
        network = world.network(np.random.default_rng(seed + 99))
        outputs = world.predictions(test_set, network, skill)
        for split in outputs.values():
            split.scores["energy"] = -split.scores["entropy"]
        words = [f"method={method}", *overrides, f"seed={seed}"]
        origin = Origin(
            **asdict(RunKey(dataset, "mlp", method, digest(options)[:8], seed)),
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
            {evaluate: outputs["test"], f"ood_{ood}": outputs["ood_far"]},
            data,
            DeclaredScores(score, "entropy"),
            settings,
            origin=origin,
            config={"metrics": asdict(settings), "examples": True},
            fingerprints=Fingerprints(data="d", code="c", evaluation=digest(evaluate, bins, score)),
            fitting=fitting,
            warnings=(),
            variables=(),
        )
        record = result.record.model_copy(update={"warnings": [], "notices": []})
        results.append(replace(result, record=record, warnings=(), examples=_EXAMPLES))
    return results


def store_results(root, results):
    """Store results in an output folder, and return their folders."""
    store = Store(root)
    store.require_writable()
    folders = []
    for result in results:
        with store.lock(result.record.key):
            folders.append(store.save(result))
    return folders


def store_runs(root, *arguments, **options):
    """Store what `simulate` gives for these arguments."""
    return store_results(root, simulate(*arguments, **options))


def fail(folder, error="It diverged."):
    """Turn a stored run into one that failed."""
    origin = {name: getattr(folder.record(), name) for name in Origin.model_fields}
    folder.write_record(Failed(**origin, error=error))
