"""Steps after training that several methods take, with what they note and warn of."""

import math

from uqbench.core.method import Context, Trained
from uqbench.maths.gaussians import Jitter
from uqbench.maths.search import TEMPERATURES, TOLERANCE, best_temperature

_LARGE_JITTER = 1e-2  # of the mean variance


def fit_temperature(ctx: Context, trained: Trained) -> float:
    features, labels = trained.features("val")
    temperature = best_temperature(trained.network().head(features).detach(), labels)
    ctx.note(temperature=temperature)
    fix = "The validation split probably has too few errors, or too few hits: raise dataset.val."
    warn_at_edge(ctx, "temperature", temperature, TEMPERATURES, fix)
    return temperature


def warn_at_edge(
    ctx: Context, name: str, value: float, limits: tuple[float, float], fix: str
) -> None:
    if any(math.isclose(value, limit, rel_tol=10 * TOLERANCE) for limit in limits):
        ctx.warn(
            f"The tuned {name}, {value:.3g}, is at the edge of its range "
            f"[{limits[0]:g}, {limits[1]:g}]. {fix}"
        )


def report_jitter(ctx: Context, jitter: Jitter) -> None:
    ctx.note(jitter=jitter.absolute, relative_jitter=jitter.relative)
    if jitter.relative >= _LARGE_JITTER:
        ctx.warn(
            f"The jitter is {jitter.relative:g} of the mean variance, so it shapes the score as "
            "much as the data do. Try a smaller method.jitter, fewer features or more data."
        )
