"""What all figures share."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from matplotlib import rc_context

# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#D55E00", "#56B4E9", "#000000", "#999999")
_NATS = ("entropy", "information", "log_density", "log_kernel", "energy")
_STYLE: Any = {
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": 10,
    "figure.constrained_layout.use": False,  # a figure with a layout engine is drawn twice
    "font.size": 9,
    "legend.frameon": False,
    "legend.labelspacing": 0.4,
    "savefig.dpi": 110,
    "text.parse_math": False,  # a user's name may hold a dollar sign
}


@contextmanager
def house_style() -> Iterator[None]:
    with warnings.catch_warnings(), rc_context(_STYLE):
        warnings.filterwarnings("ignore", "Glyph")  # of a user's name, in another script
        yield


def score_label(score: str) -> str:
    return f"{score} (nats)" if score.endswith(_NATS) else score
