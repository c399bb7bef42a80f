"""TRANSITIONAL: use uqbench.serve.model."""

from uqbench.serve.model import InputWarning  # noqa: F401


def FittedModel(model):
    return model
