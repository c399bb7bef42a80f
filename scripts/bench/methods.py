"""Sweeps beside the first release, with the same training, and what tuning costs."""

from pathlib import Path

from scripts.bench.measure import (
    RELEASE,
    ROOT,
    UQBENCH,
    alternate,
    first_release,
    measure,
    typical,
)


def beside(release: Path, title: str, *overrides: str) -> None:
    sides = {
        name: lambda _, source=source: measure(*UQBENCH, *overrides, source=source)
        for name, source in (("now", ROOT), ("then", release))
    }
    now, then = map(typical, alternate(sides).values())
    ratio = then.seconds / now.seconds
    print(f"{title}: {now}; release {RELEASE}: {then} ({ratio:.2f} times)", flush=True)
    for row in now.rows if "-m" in overrides else ():
        seconds = (f"{float(row[f'{step}_seconds']):.1f}" for step in ("train", "fit", "predict"))
        print(f"  {row['method']}: {' + '.join(seconds)} s")


def tuning() -> None:
    one = (*UQBENCH, "method=mahalanobis", "dataset=mnist")
    # Trials of the trainer would each train a network, which is no cost of this method.
    trials = ("tune.trials=16", "~trainer.search_space")
    costs = alternate({"one": lambda _: measure(*one), "tuned": lambda _: measure(*one, *trials)})
    single, tuned = map(typical, costs.values())
    ratio = tuned.seconds / single.seconds
    print(f"mahalanobis: {single}; with 16 trials: {tuned} ({ratio:.2f} times)", flush=True)


def main() -> None:
    with first_release() as release:
        methods = ",".join(sorted(file.stem for file in release.glob("conf/method/*.yaml")))
        beside(release, "six methods on digits", "experiment=quickstart")
        beside(release, "its methods on MNIST", "-m", f"method={methods}", "dataset=mnist")
    tuning()


if __name__ == "__main__":
    main()
