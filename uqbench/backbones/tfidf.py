"""TF-IDF of words and their parts, reduced by a truncated SVD (Deerwester et al., 1990)."""

import unicodedata
from collections.abc import Sequence
from itertools import count
from typing import Any, Literal

import numpy as np
import torch

from uqbench.core.texts import TextEncoder
from uqbench.runtime.texts import TERMS, Embedded, TfIdf
from uqbench.system.errors import UserError

_MOST_TERMS = 10_000  # of each kind
_MOST_WIDTH = 384
_MOST_FITTED = 50_000


def fitted_state(training: Sequence[str]) -> dict[str, Any]:
    from scipy.sparse import hstack
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.utils.extmath import randomized_svd

    sample = training[:: len(training) // _MOST_FITTED + 1]
    texts = [unicodedata.normalize("NFC", text) for text in sample]
    state, parts = dict[str, Any](), []
    for kind, terms_of in TERMS.items():
        vectoriser = TfidfVectorizer(
            analyzer=terms_of, max_features=_MOST_TERMS, sublinear_tf=True, dtype=np.float32
        )
        try:
            parts.append(vectoriser.fit_transform(texts))
        except ValueError as error:
            raise UserError("The training texts hold no words. Check dataset.text.") from error
        state[kind] = vectoriser.get_feature_names_out().tolist(), torch.tensor(vectoriser.idf_)
    matrix = hstack(parts, "csr")
    width = max(min(_MOST_WIDTH, matrix.shape[0] // 4, matrix.shape[1]), 1)
    _, _, basis = randomized_svd(matrix, width, n_iter=2, random_state=0)
    return state | {"basis": torch.tensor(basis.T).half().contiguous(), "width": width}


def _form_of_accents(terms: list[str]) -> Literal["NFC", "NFD"]:
    """Models stored in formats 1 and 2 have their terms as the training texts spelled them."""
    composed = sum(not unicodedata.is_normalized("NFD", term) for term in terms)
    decomposed = sum(not unicodedata.is_normalized("NFC", term) for term in terms)
    return "NFD" if decomposed > composed else "NFC"


class Encoder(TextEncoder):
    def __init__(self, state: dict[str, Any]) -> None:
        places = count()
        rows = {kind: dict(zip(state[kind][0], places, strict=False)) for kind in TERMS}
        weights = np.concatenate([state[kind][1].numpy() for kind in TERMS])
        basis = state["basis"].float().numpy()
        self._terms = TfIdf(rows, weights, basis, accents=_form_of_accents(state["char_wb"][0]))
        self.width, self.parameters = basis.shape[1], basis.size

    def embed(self, texts: list[str], device: Any) -> Embedded:
        return self._terms.embed(texts)

    def portable(self) -> dict[str, Any]:
        return {"terms": self._terms}
