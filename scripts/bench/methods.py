"""What tuning costs."""

from scripts.bench.measure import UQBENCH, alternate, measure, typical


def main() -> None:
    one = (*UQBENCH, "method=mahalanobis", "dataset=mnist")
    # Trials of the trainer would each train a network, which is no cost of this method.
    trials = ("tune.trials=16", "~trainer.search_space")
    costs = alternate({"one": lambda _: measure(*one), "tuned": lambda _: measure(*one, *trials)})
    single, tuned = map(typical, costs.values())
    ratio = tuned.seconds / single.seconds
    print(f"mahalanobis: {single}; with 16 trials: {tuned} ({ratio:.2f} times)", flush=True)


if __name__ == "__main__":
    main()
