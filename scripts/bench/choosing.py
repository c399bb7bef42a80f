"""`uqbench choose` on German credit: its time, and its winners beside each single method.

It needs tables/german-credit.csv in $UQBENCH_DATA. SPLITS=1 times it alone.
"""

import json
import os
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

import yaml

from scripts.bench.measure import ROOT, UQBENCH, measure


def main() -> None:
    file = Path(os.environ["UQBENCH_DATA"], "tables", "german-credit.csv").resolve()
    table = ("dataset=table", f"dataset.path={file}", "dataset.label=class")
    splits, winners = range(int(os.environ.get("SPLITS", "5"))), []
    for split in splits:
        with TemporaryDirectory() as folder:
            cost = measure(
                *UQBENCH, "choose", *table, f"dataset.split_seed={split}", folder=Path(folder)
            )
            choice = json.loads(Path(folder, "outputs/chosen/choice.json").read_text())
        winners.append(choice["test"]["nll"])
        print(f"split {split}: {cost}, {choice['method']}, test NLL {winners[-1]:.4f}", flush=True)

    methods = yaml.safe_load((ROOT / "conf/choose.yaml").read_text())["candidates"]["probabilities"]
    grid = f"method={','.join(methods)}", f"dataset.split_seed={','.join(map(str, splits))}"
    rows = measure(*UQBENCH, "-m", *table, *grid, "figures=false").rows
    means = {m: fmean(float(row["nll"]) for row in rows if row["method"] == m) for m in methods}
    print(f"mean test NLL of the winners: {fmean(winners):.4f}")
    print("of each method's defaults:", ", ".join(f"{m} {nll:.4f}" for m, nll in means.items()))


if __name__ == "__main__":
    main()
