"""A column of sentences: its encoders, and the models that are fitted to it."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import normalize

import uqbench
from tests.data.samples import requests, saved
from tests.support import experiment, only_run, runs
from uqbench.backbones import tfidf, transformer

REQUESTS = requests(300)
TABLE = ("dataset=table", "dataset.path=t.csv", "dataset.label=intent", "figures=false")
TEXT = (*TABLE, "dataset.text=message", "trainer.epochs=20", "trainer.lr=0.02")
TFIDF = (*TEXT, "backbone.name=tfidf")
MINI = "sentence-transformers/all-MiniLM-L6-v2"


@pytest.fixture(autouse=True)
def table(tmp_path):
    saved(tmp_path / "t.csv", REQUESTS)


@pytest.fixture(scope="module")
def state():
    pytest.importorskip("transformers")
    try:
        return transformer.fetch_transformer(MINI, None)
    except uqbench.UserError as error:
        pytest.skip(str(error))


@pytest.fixture
def tiny_encoder(tmp_path):
    """A BERT that knows the words that tell the intents apart, with one vector for each intent."""
    transformers = pytest.importorskip("transformers")
    used = REQUESTS.assign(word=REQUESTS.message.str.split()).explode("word", ignore_index=True)
    telling = used.drop_duplicates(["word", "intent"]).drop_duplicates("word", keep=False)
    telling = telling[telling.word.str.isalpha()]
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *telling.word]
    sizes = {"hidden_size": 32, "intermediate_size": 8, "num_attention_heads": 1}
    torch.manual_seed(0)
    model = transformers.BertModel(
        transformers.BertConfig(vocab_size=len(words), num_hidden_layers=1, **sizes)
    )
    with torch.no_grad():
        for weights in model.embeddings.parameters():
            weights.mul_(weights.ndim == 1)
        vectors = torch.randn(3, 32)[pd.factorize(telling.intent)[0]]
        model.embeddings.word_embeddings.weight[-len(telling) :] = vectors
    model.save_pretrained(folder := tmp_path / "tiny")
    (folder / "vocab.txt").write_text("\n".join(words))
    return folder


def test_a_dropped_column_of_text_points_to_the_option(cli, tmp_path):
    assert "set dataset.text=message" in cli(*TABLE, status=1).message
    saved(tmp_path / "t.csv", REQUESTS.assign(size=np.arange(300) % 7))
    assert (
        "free text (dataset.text would read it)" in cli("method=logistic", "method.c=1", *TABLE).out
    )
    assert "Use backbone=text" in cli(*TEXT, "backbone=mlp", status=1).message
    assert "add dataset.text=COLUMN" in cli(*TABLE, "backbone=text", status=1).message


def test_without_the_extra_tfidf_serves(monkeypatch):
    assert experiment(*TEXT).backbone.name == MINI
    monkeypatch.setattr("uqbench.config.implied.find_spec", lambda _: None)
    assert experiment(*TEXT).backbone.name == "tfidf"


def test_raw_text_is_predicted_in_every_form_from_a_copied_run(cli):
    cli("method=ddu", *TFIDF)
    assert only_run().record().metrics["accuracy"] > 0.95
    copy = shutil.copytree(only_run().path, "copy")
    shutil.rmtree("outputs")
    model, new = uqbench.load(copy), requests(60, seed=1)
    assert (model.predict(new).classes == new.intent).mean() > 0.95
    Path("new.txt").write_text("\n".join(new.message))
    for given in (list(new.message), new.message, new.to_dict("records"), "new.txt"):
        np.testing.assert_allclose(model.predict(given).probs, model.predict(new).probs, atol=1e-6)
    assert model.predict(["who won the quiz", ""]).is_ood.all()
    with pytest.raises(uqbench.UserError, match="put it in a list"):
        model.predict("book a flight")
    assert not model.drift(new).moved
    assert "the length of message" in model.drift(new.message * 2).moved
    with Path(copy, "encoder.bin").open("r+b") as file:
        file.seek(5000)
        file.write(b"damage")
    assert (
        "encoder.bin is damaged"
        in cli("predict", copy, "t.csv", "--out", "p.csv", status=1).message
    )


@pytest.mark.parametrize("is_pretrained", [False, True])
def test_a_shipped_text_model_agrees_without_torch(cli, tmp_path, request, is_pretrained):
    name = request.getfixturevalue("tiny_encoder") if is_pretrained else "tfidf"
    saved(tmp_path / "t.csv", REQUESTS.assign(size=np.arange(300) % 7))
    cli("method=softmax", *TEXT, f"backbone.name={name}")
    new = requests(40, seed=1).assign(size=3)
    new.loc[:2, "message"] = ["", "Über 東京?", "flight " * 600]
    saved(tmp_path / "new.csv", new)
    cli("ship", only_run().path, "--out", "shipped")
    cli("predict", only_run().path, "new.csv", "--out", "ours.csv")
    blocked = "dict.fromkeys(['torch', 'uqbench', 'transformers', 'sklearn', 'scipy', 'pandas'])"
    script = f"import runpy, sys; sys.modules |= {blocked}; "
    script += "runpy.run_path('shipped/predict.py', run_name='__main__')"
    subprocess.run([sys.executable, "-c", script, "new.csv", "--out", "theirs.csv"], check=True)
    pd.testing.assert_frame_equal(*map(pd.read_csv, ("ours.csv", "theirs.csv")), atol=1e-3)
    assert "please" not in Path("shipped/manifest.json").read_text()


def test_tfidf_is_that_of_scikit_learn():
    texts = [*REQUESTS.message, "a I Über-über  東京"]
    state = tfidf.fit_tfidf(texts)
    settings = {"word": {"ngram_range": (1, 2), "token_pattern": r"\w+"}}
    settings["char_wb"] = {"ngram_range": (2, 4)}
    parts = [
        TfidfVectorizer(analyzer=kind, sublinear_tf=True, **more).fit_transform(texts).toarray()
        for kind, more in settings.items()
    ]
    wanted = normalize(np.hstack(parts) @ state["basis"].float().numpy())
    np.testing.assert_allclose(
        tfidf.TfIdfEncoder(state).embed(texts, None).vectors, wanted, atol=1e-5
    )


def test_text_stands_beside_other_columns_and_serves_a_numeric_target(cli, evaluated, tmp_path):
    size = np.random.default_rng(0).normal(size=300)
    cost = size + 3 * (REQUESTS.intent == "food")
    file = saved(tmp_path / "t.csv", REQUESTS[["message"]].assign(size=size, cost=cost))
    data = ("dataset=table", f"dataset.path={file}", "dataset.target=cost", "dataset.text=message")
    training = ("backbone.name=tfidf", "trainer.epochs=100", "trainer.lr=0.02")
    result = evaluated("method=laplace", *data, *training)
    assert result.metrics["rmse"] < 0.5  # either part alone leaves 1 or more
    cli("export", "splits", *data)
    test = np.load("splits/test.npz")
    assert list(test["texts"]) == list(REQUESTS.message[test["ids"]])


def test_shift_corrupts_words_and_the_report_shows_texts_as_text(cli, tmp_path):
    saved(tmp_path / "t.csv", REQUESTS.assign(message=REQUESTS.message + " <b>now</b>"))
    cli("method=softmax", *TFIDF, "shift=true", "report=true", "examples=true")
    accuracy = {row.split: row.value for row in only_run().metrics() if row.metric == "accuracy"}
    assert accuracy["shift_dropped_words_5"] < accuracy["test"]
    nll = {row.split: row.value for row in only_run().metrics() if row.metric == "nll"}
    assert nll["shift_typos_5"] > nll["test"]
    page = Path("outputs/report/index.html").read_text()
    assert "&lt;b&gt;now&lt;/b&gt;</q>" in page


def test_tfidf_is_fitted_on_the_training_texts_alone(cli, monkeypatch):
    seen, fitted = [], tfidf.fit_tfidf
    monkeypatch.setattr(
        "uqbench.backbones.text.fit_tfidf", lambda texts: seen.append(texts) or fitted(texts)
    )
    cli("-m", "method=softmax,knn", "seed=0,1", *TFIDF, "trainer.epochs=1")
    (texts,) = seen
    assert len(texts) == 180
    assert not {*texts} & {*REQUESTS.message[runs()[0].predictions("test").ids]}


def test_the_encoder_matches_mean_pooling_by_transformers(state):
    from transformers import AutoModel, AutoTokenizer

    texts = ["Book a flight.", "Ünïcode, and a much longer sentence than the first", "", "a " * 400]
    tokens = AutoTokenizer.from_pretrained(MINI)(
        texts, padding=True, truncation=True, max_length=256, return_tensors="pt"
    )
    with torch.no_grad():
        states = AutoModel.from_pretrained(MINI)(**tokens).last_hidden_state
    wanted = torch.nn.functional.normalize((states * tokens.attention_mask[..., None]).sum(1))
    vectors, is_cut = transformer.TransformerEncoder(state).embed(texts, torch.device("cpu"))
    np.testing.assert_allclose(vectors, wanted, atol=1e-5)
    assert is_cut.tolist() == [False, False, False, True]


def test_each_text_is_encoded_once_for_all_folds_and_trials(cli, tiny_encoder, monkeypatch):
    seen, embed = [], transformer.TransformerEncoder.embed
    monkeypatch.setattr(
        transformer.TransformerEncoder, "embed", lambda *a: seen.extend(a[1]) or embed(*a)
    )
    monkeypatch.setattr("uqbench.engine.inference.InferenceModule.latency_ms", lambda *_: 1.0)
    said = cli(
        "-m",
        "method=softmax,logistic",
        *TEXT,
        "dataset.folds=2",
        "tune.trials=2",
        f"backbone.name={tiny_encoder}",
        "backbone.max_tokens=16",
    )
    assert sorted(seen) == sorted(set(REQUESTS.message))
    assert "only their beginnings are read" in said.err
    assert pd.read_csv("outputs/results.csv").accuracy.min() > 0.95
    assert len({(run.path / "encoder.bin").stat().st_ino for run in runs()}) == 1


def test_a_stored_encoder_names_no_code(state):
    settings = json.loads(state["config"]) | {
        "auto_map": {"AutoModel": "x.Y"},
        "attn_implementation": "a/b",
    }
    assert transformer.TransformerEncoder(state | {"config": json.dumps(settings)}).width == 384
