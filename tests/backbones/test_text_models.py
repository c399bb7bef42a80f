"""A model's files are followed as sentence-transformers follows them, or refused."""

import json
import shutil
import threading
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest
import torch
from torch.nn.functional import normalize

from tests.support import experiment
from uqbench import UserError
from uqbench.backbones.embedding_config import read_embedding_config
from uqbench.backbones.transformer import TransformerEncoder, fetch_transformer

transformers = pytest.importorskip("transformers")
WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "query", "a", "b"]
POOLING = "1_Pooling/config.json"
PROMPT = {"prompts": {"q": "query query "}, "default_prompt_name": "q"}
TEXT = ("dataset=table", "dataset.path=t.csv", "dataset.label=intent", "dataset.text=message")


def write(folder, name, content):
    (file := folder / name).parent.mkdir(exist_ok=True, parents=True)
    if isinstance(content, dict) and file.exists():
        content = json.loads(file.read_text()) | content
    file.write_text(json.dumps(content))


def with_modules(folder, *kinds):
    paths = {"Transformer": ""} | {kind: f"{index}_{kind}" for index, kind in enumerate(kinds, 1)}
    modules = [
        {"path": path, "type": f"sentence_transformers.models.{kind}"}
        for kind, path in paths.items()
    ]
    write(folder, "modules.json", modules)


@pytest.fixture
def folder(tmp_path):
    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "max_position_embeddings": 8192}
    config = transformers.BertConfig(
        vocab_size=len(WORDS), num_hidden_layers=1, num_attention_heads=2, **sizes
    )
    transformers.BertModel(config).save_pretrained(folder := tmp_path / "model")
    (folder / "vocab.txt").write_text("\n".join(WORDS))
    with_modules(folder, "Pooling")
    write(folder, POOLING, {"pooling_mode_mean_tokens": True})
    return folder


def embedded(name, text):
    encoder = TransformerEncoder(fetch_transformer(str(name), None))
    return encoder.embed([text], torch.device("cpu")).vectors[0]


@torch.no_grad()
def states(folder, text):
    ids = torch.tensor([[WORDS.index(word) for word in f"[CLS] {text} [SEP]".split()]])
    return transformers.BertModel.from_pretrained(folder)(ids).last_hidden_state[0]


def assert_along(embedding, direction):
    np.testing.assert_allclose(embedding, normalize(direction, dim=0), atol=1e-5)


@pytest.mark.parametrize(("is_pooled", "first"), [(True, 0), (False, 3)])
def test_the_default_prompt_leads_each_text(folder, is_pooled, first):
    write(folder, "config_sentence_transformers.json", PROMPT)
    write(folder, POOLING, {"include_prompt": is_pooled})
    assert_along(embedded(folder, "a b"), states(folder, "query query a b")[first:].mean(0))


@pytest.mark.parametrize("settings", [{}, {"max_seq_length": 8192}])
def test_a_long_text_is_read_up_to_the_models_own_limit(folder, settings):
    write(folder, "sentence_bert_config.json", settings)
    text = "a " * 600 + "b " * 600
    assert_along(embedded(folder, text), states(folder, text).mean(0))


def test_pooling_and_dense_layers_are_followed_and_an_edit_in_them_counts(folder):
    backbone = experiment(*TEXT, f"backbone.name={folder}").backbone
    with_modules(folder, "Pooling", "Dense")
    write(folder, "2_Dense/config.json", {"activation_function": "torch.nn.Tanh"})
    torch.save(
        {"linear.weight": (weight := torch.randn(3, 8))}, folder / "2_Dense/pytorch_model.bin"
    )
    before = backbone.text_encoder_identity("")
    write(folder, POOLING, {"pooling_mode_mean_tokens": False, "pooling_mode_cls_token": True})
    assert backbone.text_encoder_identity("") != before
    assert_along(embedded(folder, "a b"), (weight @ states(folder, "a b")[0]).tanh())


@pytest.mark.parametrize(
    ("file", "edit", "words"),
    [
        ("config.json", {"auto_map": {"AutoModel": "own.Model"}}, "code of its own"),
        ("config.json", {"num_hidden_layers": 2}, "lack encoder.layer.1"),
        (POOLING, {"pooling_mode_weightedmean_tokens": True}, "needs the pooling"),
    ],
)
def test_a_model_that_would_be_misread_is_refused(folder, file, edit, words):
    write(folder, file, edit)
    with pytest.raises(UserError, match=words):
        embedded(folder, "a")


@pytest.fixture
def snapshot(folder, tmp_path, monkeypatch):
    """The hub's cache, holding a/b without its sentence-transformers files."""
    repository, commit = tmp_path / "hub/models--a--b", "0" * 40
    ignored = shutil.ignore_patterns("modules.json", "1_Pooling")
    shutil.copytree(folder, repository / "snapshots" / commit, ignore=ignored)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(commit)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    return repository / ".no_exist" / commit


def test_offline_a_file_counts_as_absent_only_if_the_hub_has_said_so(folder, snapshot, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    write(snapshot, "tokenizer_config.json", "")
    with pytest.raises(UserError, match=r"modules\.json is not cached"):
        embedded("a/b", "a")
    write(snapshot, "modules.json", "")
    assert_along(embedded("a/b", "a"), states(folder, "a").mean(0))


@pytest.mark.parametrize("status", [404, 403])
def test_only_a_mirrors_404_means_that_a_file_is_absent(snapshot, monkeypatch, status):
    import huggingface_hub

    class Mirror(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_error(status)

    with HTTPServer(("127.0.0.1", 0), Mirror) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        here = f"http://127.0.0.1:{server.server_port}"
        download = partial(huggingface_hub.hf_hub_download, endpoint=here)
        monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
        try:
            if status == 404:
                assert read_embedding_config("a/b").poolings == ["mean"]
            else:
                with pytest.raises(ConnectionError):
                    read_embedding_config("a/b")
        finally:
            server.shutdown()
