"""Steps that several methods take around training, with what they note and warn of."""

import math
import re
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.parametrize import is_parametrized

from uqbench.core.method import Context, Predictor
from uqbench.core.network import Network
from uqbench.core.predictors import ScoredNetwork
from uqbench.core.regression import ranges_of
from uqbench.maths.precision import place
from uqbench.maths.search import TOLERANCE, best_temperature
from uqbench.system.wording import listed

_WRAPPERS = re.compile(r"^(encoder\.)?(module\b\.?)?")
_LARGE_JITTER = 1e-2  # of the mean variance
TEMPERATURE_DOUBT = 0.25


def warn_at_edge(
    ctx: Context, name: str, value: float, limits: tuple[float, float], fix: str
) -> None:
    if any(math.isclose(value, limit, rel_tol=10 * TOLERANCE) for limit in limits):
        ctx.warn(
            f"The tuned {name}, {value:.3g}, is at the edge of its range "
            f"[{limits[0]:g}, {limits[1]:g}]. {fix}"
        )


@torch.no_grad()
def fit_score(ctx: Context, score: Any, features: Tensor, labels: Tensor) -> None:
    if hasattr(score, "fit"):
        found = score.fit(features, ranges_of(labels) if ctx.task.target else labels) or {}
        ctx.note(**found)
        if (jitter := found.get("relative_jitter", 0)) >= _LARGE_JITTER:
            ctx.warn(
                f"The jitter is {jitter:g} of the mean variance, so it shapes the score as much "
                "as the data do. Try a smaller jitter, with shrinkage=auto."
            )


@torch.no_grad()
def calibrated(ctx: Context, network: Network) -> Predictor:
    """With a temperature that stays near 1 unless the validation split has clear evidence."""
    temperature = 1.0
    if ctx.blueprint.n_val:
        pairs = [(place(network, inputs.device)(inputs), own) for inputs, own in ctx.batches("val")]
        logits, labels = (torch.cat(parts) for parts in zip(*pairs, strict=True))
        temperature = best_temperature(logits, labels, TEMPERATURE_DOUBT)
    ctx.note(temperature=temperature)
    return ScoredNetwork(network, temperature)


def warn_of_uncovered(
    ctx: Context, network: nn.Module, covered: Iterable[nn.Module], effect: str
) -> None:
    """Name the layers with weight matrices that a method's treatment does not reach."""
    reached = {part for layer in covered for part in layer.modules()}
    others = [
        f"{_WRAPPERS.sub('', name) or 'the network itself'} ({type(layer).__name__})"
        for name, layer in network.named_modules()
        if layer not in reached and any(own.ndim > 1 for own in layer.parameters(recurse=False))
    ]
    if others:
        ctx.warn(f"{effect}: {listed(others, 5)}.")


def warn_of_unbounded(ctx: Context, network: Network) -> None:
    bounded = [layer for layer in network.encoder.modules() if is_parametrized(layer)]
    effect = "The spectral bound covers linear and convolutional layers, but not these"
    warn_of_uncovered(ctx, network.encoder, bounded, effect)
