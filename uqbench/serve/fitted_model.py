"""TRANSITIONAL: use uqbench.serve.model."""

from uqbench.serve.model import InputWarning  # noqa: F401


def FittedModel(model):  # noqa: N802
    return model
