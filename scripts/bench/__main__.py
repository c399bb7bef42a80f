"""All benchmarks, or those named: python -m scripts.bench [NAME ...]. Run nothing beside them."""

import subprocess
import sys

NAMES = (
    "runs",
    "training",
    "cifar",
    "scoring",
    "sweeps",
    "speed",
    "methods",
    "report",
    "table",
    "choosing",
    "best_model",
    "photos",
    "photo_serving",
    "dependence",
    "against_release",
    "in_python",
    "decisions",
    "wrong_labels",
    "picking",
    "shipping",
    "faults",
    "fuzz",
    "peers",
    "quality",  # last, since it may fail
)

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(NAMES):
        sys.exit(f"There is no benchmark {unknown.pop()}. Choose from: {', '.join(NAMES)}.")
    for name in sys.argv[1:] or NAMES:
        print(f"\n== {name}", flush=True)
        subprocess.run([sys.executable, "-m", f"scripts.bench.{name}"], check=True)
