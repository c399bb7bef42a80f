"""The warnings that several methods give after fitting."""

import math
import re
from collections.abc import Iterable

from torch import nn
from torch.nn.utils.parametrize import is_parametrized

from uqbench.core.method import Context
from uqbench.core.network import Network
from uqbench.maths.search import TOLERANCE
from uqbench.system.notice import Notice
from uqbench.system.wording import listed

_WRAPPER_PREFIX = re.compile(r"^(encoder\.)?(module\b\.?)?")  # which the user did not name
_MAX_LISTED_LAYERS = 5


def warn_if_at_edge(
    ctx: Context, name: str, value: float, limits: tuple[float, float], fix: str
) -> None:
    """Warn if a search ended at a limit of its range, since the optimum then lies beyond it."""
    if any(math.isclose(value, limit, rel_tol=10 * TOLERANCE) for limit in limits):
        low, high = limits
        template = (
            "The tuned {name}, {value:.3g}, is at the edge of its range [{low:g}, {high:g}]. {fix}"
        )
        ctx.warn(
            Notice("tuned_at_edge", template, name=name, value=value, low=low, high=high, fix=fix)
        )


def warn_of_uncovered_layers(
    ctx: Context, network: nn.Module, covered: Iterable[nn.Module], effect: str
) -> None:
    """Name the layers with weight matrices that are not among `covered`, after saying `effect`."""
    covered_modules = {module for layer in covered for module in layer.modules()}
    uncovered = []
    for path, layer in network.named_modules():
        has_matrix = any(weights.ndim > 1 for weights in layer.parameters(recurse=False))
        if has_matrix and layer not in covered_modules:
            name = _WRAPPER_PREFIX.sub("", path) or "the network itself"
            uncovered.append(f"{name} ({type(layer).__name__})")
    if uncovered:
        layers = listed(uncovered, _MAX_LISTED_LAYERS)
        ctx.warn(Notice("uncovered_layers", "{effect}: {layers}.", effect=effect, layers=layers))


def warn_of_unbounded_layers(ctx: Context, network: Network) -> None:
    """Name the encoder's layers that the spectral bound does not cover."""
    bounded = [layer for layer in network.encoder.modules() if is_parametrized(layer)]
    effect = "The spectral bound covers linear and convolutional layers, but not these"
    warn_of_uncovered_layers(ctx, network.encoder, bounded, effect)
