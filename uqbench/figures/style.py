"""The colours and the Matplotlib settings that all figures share."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from matplotlib import rc_context

# Okabe and Ito's palette, which colour-blind readers can tell apart.
BLUE = "#0072B2"
ORANGE = "#E69F00"
GREEN = "#009E73"
PURPLE = "#CC79A7"
VERMILION = "#D55E00"
SKY_BLUE = "#56B4E9"
BLACK = "#000000"
GREY = "#999999"
COLOURS = (BLUE, ORANGE, GREEN, PURPLE, VERMILION, SKY_BLUE, BLACK, GREY)

_SCORES_IN_NATS = ("entropy", "information", "log_density", "log_kernel", "energy")  # as suffixes


@contextmanager
def house_style() -> Iterator[None]:
    """Draw with uqbench's settings, and leave the user's own as they were."""
    settings = rc_context(
        {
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
    )
    with warnings.catch_warnings(), settings:
        warnings.filterwarnings("ignore", "Glyph")  # the font may lack the script of a user's name
        yield


def score_label(score: str) -> str:
    """Return a score's name, with its unit if it has one."""
    return f"{score} (nats)" if score.endswith(_SCORES_IN_NATS) else score
