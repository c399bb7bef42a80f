import pytest


@pytest.fixture(autouse=True)
def _without_figure_files(monkeypatch):
    """Skip the PDF and PNG files, which are slow. The shared `folder` is made first, with them."""
    monkeypatch.setattr("uqbench.reporting.render.folder.save_plot", lambda *_: None)
