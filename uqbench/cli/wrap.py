"""`uqbench wrap TABLE --label COLUMN --predictions A,B`: a run from another model's predictions."""

from argparse import ArgumentParser


def main(arguments: list[str]) -> int:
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

    has_folder = any(word.startswith("output_dir=") for word in args.overrides)
    wrap(
        None,
        *args.overrides,
        *["output_dir=outputs"] * (not has_folder),
        data=args.table,
        label=args.label,
        target=args.target,
        predictions=args.predictions.split(","),
        name=args.name,
    )
    return 0
