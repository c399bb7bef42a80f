import pytest


@pytest.fixture(autouse=True)
def _without_figure_files(monkeypatch):
    """They take most of a small report's time. The shared `folder` is made first, and has them."""
    monkeypatch.setattr("uqbench.reporting.render.folder.save_plot", lambda *_: None)
