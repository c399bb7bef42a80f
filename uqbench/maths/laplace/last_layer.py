"""Posteriors over a linear head. They need only features, and no Jacobians."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import combinations

import torch
from torch import Tensor, nn

from uqbench.maths.chunks import chunks
from uqbench.maths.laplace.logits import LogitGaussian, RotatedGaussian
from uqbench.maths.laplace.posterior import AtPrecision, Posterior, decompose
from uqbench.maths.precision import fitted_buffer, precise

_VALUES_PER_CHUNK = 2**22
_NEGLIGIBLE = 1e-12


class FactoredHead(Posterior):
    """The structures diag and kron. Kron is diagonal once classes and features are rotated."""

    def __init__(self, kron: bool) -> None:
        super().__init__()
        self.kron = kron
        self.class_basis, self.feature_basis = fitted_buffer(), fitted_buffer()

    def fit(self, model: nn.Module, batches: Iterable[Tensor]) -> None:
        count, weight_term, class_term = 0, torch.tensor(0.0), torch.tensor(0.0)
        for features in batches:
            probs, features = precise(model(features)).softmax(1), precise(features)
            count += len(features)
            if self.kron:
                weight_term = weight_term + features.T @ features
                class_term = class_term + (probs.sum(0).diag() - probs.T @ probs)
            else:
                weight_term = weight_term + (probs * (1 - probs)).T @ features.square()
                class_term = class_term + (probs * (1 - probs)).sum(0)
        if self.kron:
            feature_values, self.feature_basis = decompose(weight_term / count)
            class_term, self.class_basis = decompose(class_term)
            weight_term = class_term.outer(feature_values)
        self.eigenvalues = _in_weight_order(weight_term, class_term, model)

    def linearise(self, model: nn.Module, inputs: Tensor) -> Iterator[AtPrecision]:
        for features in chunks(inputs, _VALUES_PER_CHUNK // 8 // _head(model).out_features):
            logits, features = precise(model(features)), precise(features)
            yield partial(
                self._gaussian,
                logits,
                (features @ self.feature_basis if self.kron else features) ** 2,
            )

    def rotate(self, model: nn.Module, coordinates: Tensor) -> Tensor:
        if not self.kron:
            return coordinates
        weight, bias = _weight_and_bias(coordinates, len(self.class_basis), len(self.feature_basis))
        weight = self.class_basis @ weight @ self.feature_basis.T
        return torch.cat([weight.flatten(), self.class_basis @ bias if len(bias) else bias])

    def _gaussian(self, logits: Tensor, squares: Tensor, precision: float) -> LogitGaussian:
        variances = 1 / (self.eigenvalues + precision)
        weight, bias = _weight_and_bias(variances, logits.shape[1], squares.shape[1])
        spectrum = squares @ weight.T + (bias if len(bias) else 0)
        return RotatedGaussian(logits, spectrum, self.class_basis if self.kron else None)


class FullHead(Posterior):
    """The exact Hessian, whose block (k, l) is sum_n (p_k [k = l] - p_k p_l) h h^T."""

    def __init__(self) -> None:
        super().__init__()
        self.basis = fitted_buffer()  # [C, D + 1, P]: eigenvectors, their rows grouped by class

    def fit(self, model: nn.Module, batches: Iterable[Tensor]) -> None:
        head = _head(model)
        classes, width = head.out_features, head.in_features + (head.bias is not None)
        blocks = precise(head.weight.new_zeros(classes, classes, width, width))
        for features in batches:
            probs, features = precise(model(features)).softmax(1), _extended(features, head)
            norms = features.square().sum(1)
            # Two unlikely classes add nothing that would survive rounding next to the rest.
            floor = _NEGLIGIBLE * (norms * (probs * (1 - probs)).sum(1)).mean() / classes**2
            for first, second in combinations(range(classes), 2):
                weights = probs[:, first] * probs[:, second]
                rows = (weights * norms > floor).nonzero()[:, 0]
                scaled = features[rows].mul_(weights[rows, None].sqrt())
                blocks[first, second].addmm_(scaled.T, scaled, alpha=-1)
        blocks = blocks + blocks.transpose(0, 1)
        # Each row of blocks sums to zero, which gives the diagonal without cancellation.
        blocks[range(classes), range(classes)] = -blocks.sum(1)
        self.eigenvalues, basis = decompose(blocks.transpose(1, 2).reshape(classes * width, -1))
        self.basis = basis.view(classes, width, -1)

    def linearise(self, model: nn.Module, inputs: Tensor) -> Iterator[AtPrecision]:
        classes, _, size = self.basis.shape
        for features in chunks(inputs, _VALUES_PER_CHUNK // (classes * size)):
            jacobians = (_extended(features, _head(model)) @ self.basis).transpose(0, 1)
            yield partial(self.dense_gaussian, precise(model(features)), jacobians)

    def rotate(self, model: nn.Module, coordinates: Tensor) -> Tensor:
        by_class = self.basis @ coordinates
        return _in_weight_order(by_class[:, : _head(model).in_features], by_class[:, -1], model)


def _head(model: nn.Module) -> nn.Linear:
    assert isinstance(model, nn.Linear)
    return model


def _extended(features: Tensor, head: nn.Linear) -> Tensor:
    """With a constant 1 for the bias."""
    return precise(features if head.bias is None else nn.functional.pad(features, (0, 1), value=1))


def _weight_and_bias(values: Tensor, classes: int, width: int) -> tuple[Tensor, Tensor]:
    return values[: classes * width].view(classes, width), values[classes * width :]


def _in_weight_order(weight: Tensor, bias: Tensor, model: nn.Module) -> Tensor:
    return weight.flatten() if _head(model).bias is None else torch.cat([weight.flatten(), bias])
