"""Time `uqbench report` over 200 MNIST runs: python -m scripts.bench.report

Two real runs are trained for one epoch. The others are copies with noise on their predictions,
scored and stored as real runs are. Everything happens in a fresh temporary folder.
"""

import shutil
import subprocess
import sys
import tempfile
import time
from argparse import ArgumentParser
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
from scipy.special import log_softmax

from uqbench.metrics.scoring import headline, score_run
from uqbench.metrics.settings import DeclaredScores, MetricSettings
from uqbench.results.folder import RunFolder
from uqbench.results.record import RunKey
from uqbench.results.store import Store


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--methods", type=int, default=20)
    parser.add_argument("--seeds", type=int, default=10)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        real, copies = Store(Path(temporary, "real")), Store(Path(temporary, "copies"))
        sweep = "-m method=softmax,ddu dataset=mnist trainer.epochs=1 figures=false"
        uqbench(*sweep.split(), "wandb.mode=disabled", f"output_dir={real.root}")
        random, originals = np.random.default_rng(0), real.folders()
        for number in range(args.methods):
            name = f"method{number}" if number else "softmax"
            for seed in range(args.seeds):
                key = RunKey("mnist", "mlp", name, f"{number:08}", seed)
                copy_with_noise(originals[number % 2], copies.folder(key), key, random)

        started = time.perf_counter()
        uqbench("report", str(copies.root))
        seconds = time.perf_counter() - started
        megabytes = (copies.root / "report" / "index.html").stat().st_size / 1e6
    print(f"Report over {args.methods * args.seeds} runs: {seconds:.1f} s, {megabytes:.2f} MB")


def uqbench(*arguments: str) -> None:
    done = subprocess.run(
        [sys.executable, "-m", "uqbench", *arguments], capture_output=True, text=True
    )
    # A report that left runs out would be quick for the wrong reason.
    if done.returncode or "damaged" in done.stderr:
        sys.exit(done.stdout + done.stderr)


def copy_with_noise(
    original: RunFolder, copy: RunFolder, key: RunKey, random: np.random.Generator
) -> None:
    shutil.copytree(original.path, copy.path, ignore=shutil.ignore_patterns("model.pt"))
    record, predictions = original.record(), {}
    declared = DeclaredScores(record.ood_score, record.score_for_errors)
    for name in ("cal", "test", *record.ood_splits):
        split = original.predictions(name)
        logits = split.log_probs + 0.5 * random.normal(size=split.log_probs.shape)
        scores = {n: v * random.lognormal(0, 0.1, len(v)) for n, v in split.scores.items()}
        predictions[name] = replace(split, log_probs=log_softmax(logits, 1), scores=scores)
        copy.write_predictions(name, predictions[name])
    rows = score_run(predictions, "test", MetricSettings(**original.config()["metrics"]), {})
    copy.write_metrics(rows)
    changes = asdict(key) | {"metrics": headline(rows, "test", declared)}
    copy.write_record(record.model_copy(update=changes))


if __name__ == "__main__":
    main()
