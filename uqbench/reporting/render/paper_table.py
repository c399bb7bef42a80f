"""Where `Layout` used to be."""

from uqbench.reporting.render.latex import Layout

__all__ = ["Layout"]
