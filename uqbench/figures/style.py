"""What all figures share."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from matplotlib import rc_context

# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#D55E00", "#56B4E9", "#000000", "#999999")
_NATS = ("entropy", "information", "log_density", "log_kernel", "energy")


@contextmanager
def house_style(lays_out: bool = True) -> Iterator[None]:
    """A figure with any layout engine, even "none", is drawn twice for each file."""
    with (
        warnings.catch_warnings(),
        rc_context(
            {
                "axes.spines.right": False,
                "axes.spines.top": False,
                "axes.titlesize": 10,
                "figure.constrained_layout.use": lays_out,
                "font.size": 9,
                "legend.frameon": False,
                "savefig.dpi": 110,
                "text.parse_math": False,  # a user's name may hold a dollar sign
            }
        ),
    ):
        warnings.filterwarnings("ignore", "Glyph")  # of a user's name, in another script
        yield


def score_label(score: str) -> str:
    return f"{score} (nats)" if score.endswith(_NATS) else score
