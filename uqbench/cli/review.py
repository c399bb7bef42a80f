"""`uqbench review RUN_DIR --out FILE.csv` lists the examples that deserve a second look."""

from pathlib import Path
from typing import TYPE_CHECKING

from uqbench.cli.stored_model import load_model, model_parser
from uqbench.runtime.predictions_file import refuse_to_overwrite, write_predictions
from uqbench.system.errors import UserError
from uqbench.system.terminal import say, say_wrapped, warn
from uqbench.system.wording import counted

if TYPE_CHECKING:
    from uqbench.serve.review import Review

_MEANING = (
    "The first figure estimates the wrong labels on clear images, and in brackets is its 95% "
    "interval. A label is in doubt if the model disagrees with it, and may still be right."
)


def main(arguments: list[str]) -> int:
    description = "List the labels that are most likely to be wrong, near-copies and outliers."
    parser = model_parser("review", description, with_input=False, with_overrides=False)
    parser.add_argument("--out", metavar="FILE.csv", type=Path, required=True)
    parser.add_argument("--all", action="store_true", help="also list examples without a problem")
    args = parser.parse_args(arguments)

    # These import torch, which --help need not wait for.
    from uqbench.api.labelling import labelled_images
    from uqbench.reporting.render import review_page
    from uqbench.serve.review import COLUMNS, review_labels

    out = args.out.expanduser()
    page = out.with_name(out.name.removesuffix(".csv") + ".html")
    refuse_to_overwrite(out, Path(args.run_dir), "a review", lambda names: names == list(COLUMNS))
    model = load_model(args, with_overrides=False)
    has_images = model.task.modality == "image"
    if has_images:
        review_page.refuse_to_overwrite(page)

    review = review_labels(model)
    columns = review.listed(args.all)
    write_predictions(out, [columns], marks_bad_rows=False)
    for warning in review.warnings:
        warn(warning)
    summary = _summary(review, "target" if model.task.target else "label")
    for sentence in summary:
        say_wrapped(sentence)
    say(f"Wrote {counted(len(columns['input']), 'row')} to {out}, the most suspicious first.")
    if has_images:
        try:
            images = labelled_images(model)
        except UserError as error:
            warn(f"There is no page of thumbnails. {error}")
        else:
            text = " ".join([*summary, _MEANING])
            review_page.write(page, review.columns, review.has_conflict, images, text)
            say(f"Thumbnails: {page}")
            if n_gone := sum(images(name) is None for name in columns["input"]):
                warn(
                    f"The list has {counted(n_gone, 'image')} that moved or went since the run. "
                    "To review the labels as they are now, repeat the run's command first."
                )
    return 0


def _summary(review: "Review", noun: str) -> tuple[str, str]:
    """Return one sentence with the estimate, and one with the counts of the problems."""
    checked, (wrong, low, high) = counted(review.n_checked, noun), review.estimated_wrong
    estimate = f"Of {checked}, about {wrong:,} ({low:,} to {high:,}) are clearly wrong."
    copies = f"near-copies: {review.count('copy'):,}"
    if review.has_conflict.any():
        copies += f", of which {review.has_conflict.sum():,} differ in their {noun}s"
    return estimate, (
        f"{noun.capitalize()}s in doubt: {review.count('label'):,}; {copies}; "
        f"outliers: {review.count('outlier'):,}."
    )
