"""`uqbench ship RUN_DIR --out DIR`: a model that runs without torch or uqbench."""

import shlex
from pathlib import Path

from uqbench.cli.stored_model import load_model, model_parser
from uqbench.system.terminal import say, warn


def main(arguments: list[str]) -> int:
    """Ship the run that the arguments name, and return the exit status."""
    parser = model_parser(
        "ship",
        "Write a run's model as a folder with model.onnx and predict.py, which needs only NumPy "
        "and onnxruntime, for images Pillow, and for texts tokenizers. It is checked against the "
        "run first.",
        with_input=False,
    )
    parser.add_argument("--out", metavar="DIR", type=Path, required=True)
    parser.add_argument(
        "--with-rows",
        action="store_true",
        help="ship a model that holds training rows, such as knn, with those rows",
    )
    args = parser.parse_intermixed_args(arguments)
    from uqbench.serve.shipping.shipment import ship  # torch, which --help need not wait for

    model = load_model(args)
    shipped = ship(model, args.out.expanduser(), args.with_rows)
    for message in shipped.warnings:
        warn(message)
    say(f"Shipped {model.record.title} to {shipped.folder} ({shipped.size / 1e3:,.0f} kB).")
    if shipped.replaced:
        say(f"The earlier shipment is kept in {shipped.replaced}.")
    say(f"On {shipped.n_probes} made-up inputs, it agrees with the run to {shipped.max_error:.0e}.")
    script = shlex.quote(str(shipped.folder / "predict.py"))
    say(f"It needs: pip install {' '.join(shipped.packages)}")
    say(f"Use it with: python {script} INPUT --out FILE.csv")
    return 0
