"""TF-IDF of words and their parts, reduced by a truncated SVD (Deerwester et al., 1990)."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from uqbench.core.texts import Embedded, TextEncoder
from uqbench.system.errors import UserError

# Parts of words survive typos, and serve languages that put no spaces between words.
_TERMS = {"word": (1, 2), "char_wb": (2, 4)}
_MOST_TERMS = 10_000  # of each kind
_MOST_WIDTH = 384
_MOST_FITTED = 50_000


def fitted_state(training: Sequence[str]) -> dict[str, Any]:
    from scipy.sparse import hstack
    from sklearn.utils.extmath import randomized_svd

    texts, state, parts = training[:: len(training) // _MOST_FITTED + 1], dict[str, Any](), []
    for kind in _TERMS:
        vectoriser = _vectoriser(kind, max_features=_MOST_TERMS)
        try:
            parts.append(vectoriser.fit_transform(texts))
        except ValueError as error:
            raise UserError("The training texts hold no words. Check dataset.text.") from error
        state[kind] = vectoriser.get_feature_names_out().tolist(), torch.tensor(vectoriser.idf_)
    matrix = hstack(parts, "csr")
    width = max(min(_MOST_WIDTH, matrix.shape[0] // 4, matrix.shape[1]), 1)
    _, _, basis = randomized_svd(matrix, width, n_iter=2, random_state=0)
    return state | {"basis": torch.tensor(basis.T).half().contiguous(), "width": width}


class Encoder(TextEncoder):
    def __init__(self, state: dict[str, Any]) -> None:
        self._basis, self._vectorisers = state["basis"].float().numpy(), []
        for kind in _TERMS:
            terms, weights = state[kind]
            self._vectorisers.append(vectoriser := _vectoriser(kind, vocabulary=terms))
            vectoriser.idf_ = weights.numpy()
        self.width, self.parameters = self._basis.shape[1], self._basis.size

    def embed(self, texts: list[str], device: Any) -> Embedded:
        from scipy.sparse import hstack
        from sklearn.preprocessing import normalize

        matrix = hstack([vectoriser.transform(texts) for vectoriser in self._vectorisers], "csr")
        return Embedded(normalize(matrix @ self._basis), np.zeros(len(texts), bool))


def _vectoriser(kind: str, **settings: Any) -> Any:
    from sklearn.feature_extraction.text import TfidfVectorizer

    settings |= {"token_pattern": r"\w+" if kind == "word" else None, "sublinear_tf": True}
    return TfidfVectorizer(analyzer=kind, ngram_range=_TERMS[kind], dtype=np.float32, **settings)
