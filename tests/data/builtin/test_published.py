"""The small public sets, and the presets that carry published figures."""

import hashlib
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pandas as pd
import pytest
import torch

from tests.support import QUICK, experiment, task
from uqbench import UserError
from uqbench.data.builtin import downloads, published


@pytest.fixture
def files(real_data):
    if not (real_data / "published" / "clinc150.json").exists():
        pytest.skip("set UQBENCH_DATA to a folder that holds published/")


def test_a_file_is_fetched_checked_and_kept(tmp_path, monkeypatch):
    (tmp_path / "a.txt").write_text("1 2")
    source = published.PublishedFile("a.txt", "a.txt", hashlib.sha256(b"1 2").hexdigest())
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)
    ) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(published, "_HOST", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setattr(downloads, "_RETRIES", 0)
        with pytest.raises(UserError, match=r"missing, and dataset\.download is false"):
            source.fetch(tmp_path / "data", download=False)
        assert source.fetch(tmp_path / "data", download=True).read_text() == "1 2"
        (tmp_path / "a.txt").write_text("1 3")
        assert source.fetch(tmp_path / "data", download=True).read_text() == "1 2"
        with pytest.raises(UserError, match="does not match the known hash"):
            source.fetch(tmp_path / "other", download=True)
        server.shutdown()


def test_clinc150_keeps_its_official_splits(files):
    tested, chosen_on = (
        experiment("dataset=clinc150", f"evaluate={split}").data() for split in ("test", "val")
    )
    sizes = {name: len(split) for name, split in tested.splits.items()}
    assert sizes == {
        "train": 15000,
        "val": 2100,
        "cal": 900,
        "test": 4500,
        "ood_out_of_scope": 1000,
    }
    assert "test" not in chosen_on.splits
    assert len(chosen_on.splits["ood_out_of_scope"]) == 100


def test_segment_follows_the_paper(files):
    preset = experiment("experiment=paper_postnet_segment", "method=dropout", "method.samples=7")
    sizes = {name: len(split) for name, split in preset.data().splits.items() if len(split)}
    assert sizes == {"train": 1188, "val": 396, "test": 396, "ood_holdout": 330}
    inputs = preset.data().splits["train"].inputs
    assert (inputs.shape[1], inputs.min(), inputs.max()) == (18, 0, 1)
    assert (preset.method.rate, preset.method.samples) == (
        0.25,
        7,
    )  # the preset's, and the command's


def test_published_figures_stand_beside_ours(cli, files):
    said = cli(
        "experiment=paper_postnet_segment",
        "method=dropout,softmax",
        "dataset.split_seed=0,1",
        "trainer.epochs=1",
    ).out
    ours = pd.read_csv("outputs/results.csv").query("method == 'dropout'").accuracy.mean()
    (line,) = (line for line in said.splitlines() if "0.9525" in line)
    assert line.split()[:3] == ["dropout", "accuracy", f"{ours:.4f}"]
    for name in ("index.html", "leaderboard.md", "leaderboard.csv"):
        assert "0.4311" in Path("outputs/report", name).read_text()


def test_the_uci_preset_scores_one_gaussian(cli, files):
    said = cli("experiment=paper_ensembles_uci", "dataset=yacht", "dataset.split_seed=0,1").out
    assert "1.18" in said
    assert pd.read_csv("outputs/results.csv").nll.mean() < 1.8
    assert experiment("experiment=paper_ensembles_uci", *QUICK[1:]).method.base.beta == 0


def test_the_ddu_preset_has_its_authors_network():
    preset = experiment(
        "experiment=paper_ddu_cifar10", "backbone.depth=10", "backbone.widen=2", "seed=3"
    )
    network = preset.backbone.build(task((3, 8, 8)))
    assert {m.momentum for m in network.modules() if isinstance(m, torch.nn.BatchNorm2d)} == {0.01}
    assert [m.p for m in network.modules() if isinstance(m, torch.nn.Dropout)] == [0.3] * 3
    assert [type(layer).__name__ for layer in network.encoder][1:4] == ["Residual"] * 3
    assert (preset.dataset.split_seed, preset.dataset.deviations) == (3, (0.2023, 0.1994, 0.2010))
