"""TF-IDF of words and their parts, reduced by a truncated SVD (Deerwester et al., 1990)."""

import unicodedata
from collections.abc import Sequence
from typing import Literal, TypedDict

import numpy as np
import torch
from torch import Tensor

from uqbench.core.texts import PortableEncoder, TextEncoder
from uqbench.runtime.text_embedding import ANALYZERS, Embedded, TfIdf
from uqbench.system.errors import UserError

_MAX_TERMS = 10_000  # of each kind
_MAX_WIDTH = 384
_MAX_FITTED_TEXTS = 50_000

Vocabulary = tuple[list[str], Tensor]  # the terms, and their inverse document frequencies


class TfIdfState(TypedDict):
    """All that a `TfIdfEncoder` is built from."""

    word: Vocabulary  # of words and pairs of them
    char_wb: Vocabulary  # of the n-grams of letters within words
    basis: Tensor  # [terms of both kinds, width], in float16
    width: int


def fit_tfidf(training_texts: Sequence[str]) -> TfIdfState:
    """Fit the vocabularies and the SVD to the texts, or to an evenly spaced sample of many."""
    from scipy.sparse import hstack
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.utils.extmath import randomized_svd

    sample = training_texts[:: len(training_texts) // _MAX_FITTED_TEXTS + 1]
    texts = [unicodedata.normalize("NFC", text) for text in sample]
    vocabularies: dict[str, Vocabulary] = {}
    matrices = []
    for kind, analyzer in ANALYZERS.items():
        vectoriser = TfidfVectorizer(
            analyzer=analyzer, max_features=_MAX_TERMS, sublinear_tf=True, dtype=np.float32
        )
        try:
            matrices.append(vectoriser.fit_transform(texts))
        except ValueError as error:
            raise UserError("The training texts hold no words. Check dataset.text.") from error
        terms = vectoriser.get_feature_names_out().tolist()
        vocabularies[kind] = terms, torch.tensor(vectoriser.idf_)
    matrix = hstack(matrices, "csr")
    n_texts, n_terms = matrix.shape
    width = max(min(_MAX_WIDTH, n_texts // 4, n_terms), 1)
    _, _, components = randomized_svd(matrix, width, n_iter=2, random_state=0)
    return TfIdfState(
        word=vocabularies["word"],
        char_wb=vocabularies["char_wb"],
        basis=torch.tensor(components.T).half().contiguous(),
        width=width,
    )


class TfIdfEncoder(TextEncoder):
    """A fitted TF-IDF encoder, which runs in NumPy on any device."""

    def __init__(self, state: TfIdfState) -> None:
        words, word_weights = state["word"]
        ngrams, ngram_weights = state["char_wb"]
        rows = {
            "word": {term: row for row, term in enumerate(words)},
            "char_wb": {term: row for row, term in enumerate(ngrams, len(words))},
        }
        weights = torch.cat([word_weights, ngram_weights]).numpy()
        basis = state["basis"].float().numpy()
        self._terms = TfIdf(rows, weights, basis, accents=_normal_form(ngrams))
        self.width = basis.shape[1]
        self.parameters = basis.size

    def embed(self, texts: list[str], device: torch.device) -> Embedded:
        return self._terms.embed(texts)

    def portable(self) -> PortableEncoder:
        return {"terms": self._terms}


def _normal_form(terms: list[str]) -> Literal["NFC", "NFD"]:
    """Return the Unicode form that most terms have, since formats 1 and 2 did not normalise."""
    composed = sum(not unicodedata.is_normalized("NFD", term) for term in terms)
    decomposed = sum(not unicodedata.is_normalized("NFC", term) for term in terms)
    return "NFD" if decomposed > composed else "NFC"
