"""Posteriors over weights anywhere in a network."""

from collections.abc import Iterable, Iterator
from functools import partial

import torch
from torch import Tensor, nn

from uqbench.maths.laplace.jacobians import Block, factored_jacobians
from uqbench.maths.laplace.logits import DenseGaussian, LogitGaussian
from uqbench.maths.laplace.posterior import (
    AtPrecision,
    Posterior,
    covered_parameters,
    decompose,
    flat_weights,
)
from uqbench.maths.precision import fitted_buffer


class Layerwise(Posterior):
    """The structures kron and diag over all layers, each an independent block."""

    def __init__(self, kron: bool) -> None:
        super().__init__()
        self.kron = kron
        # Every block's eigenvectors, flattened and joined.
        self.input_bases, self.output_bases = fitted_buffer(), fitted_buffer()

    def fit(self, model: nn.Module, batches: Iterable[Tensor]) -> None:
        count, sums = 0, list[Tensor]()
        for logits, blocks in (c for inputs in batches for c in factored_jacobians(model, inputs)):
            probs = logits.softmax(1)
            terms = [term for block in blocks for term in self._terms(block.whitened(probs))]
            sums = (
                [total.add_(term) for total, term in zip(sums, terms, strict=True)]
                if sums
                else terms
            )
            count += len(logits)
        if self.kron:
            inputs, outputs = (
                [decompose(a / count) for a in sums[::2]],
                list(map(decompose, sums[1::2])),
            )
            self.input_bases = torch.cat([basis.flatten() for _, basis in inputs])
            self.output_bases = torch.cat([basis.flatten() for _, basis in outputs])
            sums = [b.outer(a) for (a, _), (b, _) in zip(inputs, outputs, strict=True)]
        self.eigenvalues = torch.cat([values.flatten() for values in sums])

    def linearise(self, model: nn.Module, inputs: Tensor) -> Iterator[AtPrecision]:
        shapes = _shapes(model)
        for logits, blocks in factored_jacobians(model, inputs):
            if self.kron:
                pairs = zip(blocks, self._bases(shapes), strict=True)
                blocks = [Block(block.inputs @ u, block.gradients @ q) for block, (q, u) in pairs]
            yield partial(self._gaussian, logits, blocks, _matrices(self.eigenvalues, shapes))

    def rotate(self, model: nn.Module, coordinates: Tensor) -> Tensor:
        if not self.kron:
            return coordinates
        pairs = zip(
            _matrices(coordinates, _shapes(model)), self._bases(_shapes(model)), strict=True
        )
        return torch.cat([(q @ matrix @ u.T).flatten() for matrix, (q, u) in pairs])

    def _terms(self, block: Block) -> list[Tensor]:
        positions = block.inputs.shape[1]
        if self.kron:
            inputs, gradients = block.inputs.flatten(0, 1), block.gradients.flatten(0, 2)
            return [inputs.T @ inputs / positions, gradients.T @ gradients]
        if positions == 1:
            return [block.gradients.square().sum((1, 2)).T @ block.inputs[:, 0].square()]
        return [block.jacobian().square_().sum((0, 1))]

    def _bases(self, shapes: list[tuple[int, int]]) -> Iterator[tuple[Tensor, Tensor]]:
        outputs = _matrices(self.output_bases, [(rows, rows) for rows, _ in shapes])
        inputs = _matrices(self.input_bases, [(columns, columns) for _, columns in shapes])
        return zip(outputs, inputs, strict=True)

    @staticmethod
    def _gaussian(
        logits: Tensor, blocks: list[Block], eigenvalues: list[Tensor], precision: float
    ) -> LogitGaussian:
        covariance = logits.new_zeros(*logits.shape, logits.shape[1])
        for block, values in zip(blocks, eigenvalues, strict=True):
            variances = 1 / (values + precision)
            if block.inputs.shape[1] == 1:
                rows, weights = block.gradients[:, :, 0], block.inputs.square() @ variances.T
            else:
                rows, weights = block.jacobian().flatten(2), variances.flatten()
            covariance += rows * weights @ rows.mT
        return DenseGaussian(logits, covariance)


class Selected(Posterior):
    """The structures full and diag over the weights at `indices` of `flat_weights(model)`."""

    def __init__(self, full: bool) -> None:
        super().__init__()
        self.full = full
        self.indices: Tensor = nn.Buffer(torch.empty(0, dtype=torch.int64))  # increasing
        self.basis = fitted_buffer()

    def fit(self, model: nn.Module, batches: Iterable[Tensor]) -> None:
        size = len(self.indices)
        curvature = flat_weights(model).new_zeros((size, size) if self.full else size)
        for inputs in batches:
            for logits, blocks in factored_jacobians(model, inputs, size):
                probs = logits.softmax(1)
                rows = self._jacobian([block.whitened(probs) for block in blocks]).flatten(0, 1)
                if self.full:
                    curvature.addmm_(rows.T, rows)
                else:
                    curvature += rows.square().sum(0)
        if self.full:
            self.eigenvalues, self.basis = decompose(curvature)
        else:
            self.eigenvalues = curvature

    def linearise(self, model: nn.Module, inputs: Tensor) -> Iterator[AtPrecision]:
        for logits, blocks in factored_jacobians(model, inputs, len(self.indices)):
            jacobians = self._jacobian(blocks)
            yield partial(
                self.dense_gaussian, logits, jacobians @ self.basis if self.full else jacobians
            )

    def rotate(self, model: nn.Module, coordinates: Tensor) -> Tensor:
        change = torch.zeros_like(flat_weights(model))
        change[self.indices.to(change.device)] = (
            self.basis @ coordinates if self.full else coordinates
        )
        return change

    def weights(self, model: nn.Module) -> Tensor:
        weights = flat_weights(model)
        return weights[self.indices.to(weights.device)]

    def _jacobian(self, blocks: list[Block]) -> Tensor:
        """The chosen columns [N, C, P], without forming the others."""
        columns, first, indices = [], 0, self.indices.to(blocks[0].inputs.device)
        for inputs, gradients in blocks:
            width, last = inputs.shape[2], first + inputs.shape[2] * gradients.shape[3]
            local = indices[(indices >= first) & (indices < last)] - first
            columns.append(
                (gradients[..., local // width] * inputs[:, None, :, local % width]).sum(2)
            )
            first = last
        return torch.cat(columns, 2)


def _shapes(model: nn.Module) -> list[tuple[int, int]]:
    return [(len(p), p[0].numel()) for p in covered_parameters(model).values()]


def _matrices(values: Tensor, shapes: list[tuple[int, int]]) -> list[Tensor]:
    parts = values.split([rows * columns for rows, columns in shapes])
    return [part.view(shape) for part, shape in zip(parts, shapes, strict=True)]
