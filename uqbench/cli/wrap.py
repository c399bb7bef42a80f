"""`uqbench wrap TABLE --label COLUMN --predictions A,B` makes a run of a model's predictions."""

from argparse import ArgumentParser

from uqbench.config.overrides import key_of


def main(arguments: list[str]) -> int:
    """Wrap the predictions that the arguments name, and return the exit status."""
    parser = ArgumentParser(
        prog="uqbench wrap",
        description="Calibrate another model's predictions, give them sets or intervals and flags, "
        "and store that as a run. uqbench report compares the models that share their rows.",
    )
    parser.add_argument("table", metavar="TABLE", help="rows that the model was not fitted to")
    parser.add_argument(
        "overrides", nargs="*", metavar="OVERRIDE", help="such as metrics.alpha=0.05"
    )
    answer = parser.add_mutually_exclusive_group(required=True)
    answer.add_argument("--label", metavar="COLUMN", help="holds the true class")
    answer.add_argument("--target", metavar="COLUMN", help="holds the true number")
    parser.add_argument(
        "--predictions",
        required=True,
        metavar="A,B",
        help="a column of probabilities for each class, named after it, or the predicted number",
    )
    parser.add_argument("--name", help="the model's name on the leaderboard (default: the file's)")
    args = parser.parse_intermixed_args(arguments)
    from uqbench.api.wrapping import wrap  # torch, which --help need not wait for

    overrides = list(args.overrides)
    if "output_dir" not in map(key_of, overrides):
        overrides.append("output_dir=outputs")
    wrap(
        None,
        *overrides,
        data=args.table,
        label=args.label,
        target=args.target,
        predictions=args.predictions.split(","),
        name=args.name,
    )
    return 0
