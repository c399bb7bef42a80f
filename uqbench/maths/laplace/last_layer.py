"""Posteriors over a linear head. They need only features, and no Jacobians."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import combinations

import torch
from torch import Tensor, nn

from uqbench.maths.exporting import chunks
from uqbench.maths.laplace.logits import LogitGaussian, RotatedGaussian
from uqbench.maths.laplace.posterior import GaussianByPrior, Posterior, decompose
from uqbench.maths.precision import as_float64, fitted_buffer

_VALUES_PER_CHUNK = 2**22
_NEGLIGIBLE = 1e-12


class FactoredHead(Posterior):
    """A posterior over the head with the structure diag or kron.

    Kron takes G = sum_n (diag p_n - p_n p_n^T) (x) mean_n h_n h_n^T, for features h_n. That is
    diagonal too, once classes and features are rotated to the eigenvectors of their factors.
    """

    def __init__(self, kron: bool) -> None:
        super().__init__()
        self.kron = kron
        self.class_basis = fitted_buffer()  # [C, C]
        self.feature_basis = fitted_buffer()  # [D, D]

    def fit(self, model: nn.Module, batches: Iterable[Tensor]) -> None:
        pairs = ((as_float64(model(batch)).softmax(1), as_float64(batch)) for batch in batches)
        of_weight, of_bias = self._fit_kron(pairs) if self.kron else self._fit_diag(pairs)
        self.eigenvalues = _join_weight_and_bias(of_weight, of_bias, model)

    def _fit_kron(self, pairs: Iterable[tuple[Tensor, Tensor]]) -> tuple[Tensor, Tensor]:
        """Set both bases, and return the eigenvalues of the weight [C, D] and the bias [C]."""
        n_examples = 0
        feature_factor = class_factor = torch.tensor(0.0)
        for probs, features in pairs:
            n_examples += len(features)
            feature_factor = feature_factor + features.T @ features
            class_factor = class_factor + (probs.sum(0).diag() - probs.T @ probs)
        feature_values, self.feature_basis = decompose(feature_factor / n_examples)
        class_values, self.class_basis = decompose(class_factor)
        return class_values.outer(feature_values), class_values

    def _fit_diag(self, pairs: Iterable[tuple[Tensor, Tensor]]) -> tuple[Tensor, Tensor]:
        """Return the diagonal of G for the weight [C, D] and the bias [C]."""
        of_weight = of_bias = torch.tensor(0.0)
        for probs, features in pairs:
            curvature = probs * (1 - probs)
            of_weight = of_weight + curvature.T @ features.square()
            of_bias = of_bias + curvature.sum(0)
        return of_weight, of_bias

    def linearise(self, model: nn.Module, inputs: Tensor) -> Iterator[GaussianByPrior]:
        for chunk in chunks(inputs, _VALUES_PER_CHUNK // 8 // _head(model).out_features):
            logits, features = as_float64(model(chunk)), as_float64(chunk)
            if self.kron:
                features = features @ self.feature_basis
            yield partial(self._gaussian, logits, features**2)

    def rotate(self, model: nn.Module, coordinates: Tensor) -> Tensor:
        if not self.kron:
            return coordinates
        shape = len(self.class_basis), len(self.feature_basis)
        weight, bias = _split_weight_and_bias(coordinates, *shape)
        weight = self.class_basis @ weight @ self.feature_basis.T
        if len(bias):
            bias = self.class_basis @ bias
        return torch.cat([weight.flatten(), bias])

    def _gaussian(self, logits: Tensor, squares: Tensor, precision: float) -> LogitGaussian:
        """Return the Gaussian over the logits, from the squares [N, D] of the rotated features."""
        variances = 1 / (self.eigenvalues + precision)
        weight, bias = _split_weight_and_bias(variances, logits.shape[1], squares.shape[1])
        spectrum = squares @ weight.T
        if len(bias):
            spectrum = spectrum + bias
        return RotatedGaussian(logits, spectrum, self.class_basis if self.kron else None)


class FullHead(Posterior):
    """A posterior over the head with the exact Hessian.

    Its block for the classes k and l is sum_n (p_k [k = l] - p_k p_l) h h^T, for features h.
    """

    def __init__(self) -> None:
        super().__init__()
        self.basis = fitted_buffer()  # [C, D + 1, P]: eigenvectors, their rows grouped by class

    def fit(self, model: nn.Module, batches: Iterable[Tensor]) -> None:
        head = _head(model)
        n_classes = head.out_features
        width = head.in_features if head.bias is None else head.in_features + 1
        blocks = as_float64(head.weight.new_zeros(n_classes, n_classes, width, width))
        for batch in batches:
            probs, features = as_float64(model(batch)).softmax(1), _with_bias_input(batch, head)
            norms = features.square().sum(1)
            # Two unlikely classes add nothing that would survive rounding next to the rest.
            floor = _NEGLIGIBLE * (norms * (probs * (1 - probs)).sum(1)).mean() / n_classes**2
            for first, second in combinations(range(n_classes), 2):
                weights = probs[:, first] * probs[:, second]
                rows = (weights * norms > floor).nonzero()[:, 0]
                scaled = features[rows].mul_(weights[rows, None].sqrt())
                blocks[first, second].addmm_(scaled.T, scaled, alpha=-1)
        blocks = blocks + blocks.transpose(0, 1)
        # Each row of blocks sums to zero, which gives the diagonal without cancellation.
        blocks[range(n_classes), range(n_classes)] = -blocks.sum(1)
        self.eigenvalues, basis = decompose(blocks.transpose(1, 2).reshape(n_classes * width, -1))
        self.basis = basis.view(n_classes, width, -1)

    def linearise(self, model: nn.Module, inputs: Tensor) -> Iterator[GaussianByPrior]:
        n_classes, _, n_weights = self.basis.shape
        for features in chunks(inputs, _VALUES_PER_CHUNK // (n_classes * n_weights)):
            jacobians = (_with_bias_input(features, _head(model)) @ self.basis).transpose(0, 1)
            yield partial(self.dense_gaussian, as_float64(model(features)), jacobians)

    def rotate(self, model: nn.Module, coordinates: Tensor) -> Tensor:
        by_class = self.basis @ coordinates
        weight, bias = by_class[:, : _head(model).in_features], by_class[:, -1]
        return _join_weight_and_bias(weight, bias, model)


def _head(model: nn.Module) -> nn.Linear:
    assert isinstance(model, nn.Linear)
    return model


def _with_bias_input(features: Tensor, head: nn.Linear) -> Tensor:
    """Return the features in float64, followed by a constant 1 if the head has a bias."""
    if head.bias is not None:
        features = nn.functional.pad(features, (0, 1), value=1)
    return as_float64(features)


def _split_weight_and_bias(values: Tensor, n_classes: int, width: int) -> tuple[Tensor, Tensor]:
    """Split values [P] into those of the weight [C, D], and those of the bias, if there is one."""
    return values[: n_classes * width].view(n_classes, width), values[n_classes * width :]


def _join_weight_and_bias(weight: Tensor, bias: Tensor, model: nn.Module) -> Tensor:
    return weight.flatten() if _head(model).bias is None else torch.cat([weight.flatten(), bias])
