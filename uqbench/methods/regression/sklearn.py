"""The path by which stored configs name a user's regressor. One class serves both tasks."""

from uqbench.methods.sklearn import Sklearn

__all__ = ["Sklearn"]
