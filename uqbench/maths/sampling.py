"""Monte Carlo noise that is drawn once and saved with the model.

All inputs share it, so a prediction does not depend on the batch, the order or the process.
"""

from collections.abc import Iterable

import torch
from torch import Tensor
from torch.quasirandom import SobolEngine

from uqbench.maths.exporting import chunks

_VALUES_PER_CHUNK = 2**17
_MAX_SOBOL_DIMENSIONS = 256  # scrambling is slow beyond this, and gains little


def new_seed() -> Tensor:
    """Draw a seed from torch's random stream, as a tensor that a buffer can hold."""
    return torch.randint(2**62, ())


def normal_draws(samples: int, dimensions: int) -> Tensor:
    """Return standard normal draws [S, D] in float64.

    They come from scrambled Sobol points, whose averages err much less than those of random ones.
    """
    if dimensions > _MAX_SOBOL_DIMENSIONS:
        return torch.randn(samples, dimensions, dtype=torch.float64)
    engine = SobolEngine(dimensions, scramble=True, seed=int(new_seed()))
    return torch.special.ndtri(engine.draw(samples, dtype=torch.float64).clamp(1e-9, 1 - 1e-9))


def chunk_draws(draws: Tensor, logits: Tensor) -> Iterable[Tensor]:
    """Split the draws so that each chunk's sampled logits stay small."""
    return chunks(draws, _VALUES_PER_CHUNK // logits.numel())
