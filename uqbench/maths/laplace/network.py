"""Posteriors over weights anywhere in a network."""

from collections.abc import Iterable, Iterator
from functools import partial

import torch
from torch import Tensor, nn

from uqbench.maths.laplace.jacobians import Block, factored_jacobians
from uqbench.maths.laplace.logits import DenseGaussian, LogitGaussian
from uqbench.maths.laplace.posterior import (
    GaussianByPrior,
    Posterior,
    covered_parameters,
    decompose,
    flat_weights,
)
from uqbench.maths.precision import fitted_buffer


class Layerwise(Posterior):
    """A posterior over all layers with the structure diag or kron, each layer being independent.

    Kron (Ritter et al., 2018) takes a layer's block of G to be B (x) A, where A is the second
    moment of the layer's inputs, and B the curvature by its outputs.
    """

    def __init__(self, kron: bool) -> None:
        super().__init__()
        self.kron = kron
        # The eigenvectors of every A and of every B, flattened and joined.
        self.input_bases = fitted_buffer()
        self.output_bases = fitted_buffer()

    def fit(self, model: nn.Module, batches: Iterable[Tensor]) -> None:
        sums, n_examples = self._summed_terms(model, batches)
        if self.kron:
            input_factors = [decompose(total / n_examples) for total in sums[::2]]
            output_factors = [decompose(total) for total in sums[1::2]]
            self.input_bases = torch.cat([basis.flatten() for _, basis in input_factors])
            self.output_bases = torch.cat([basis.flatten() for _, basis in output_factors])
            pairs = zip(input_factors, output_factors, strict=True)
            eigenvalues = [of_outputs.outer(of_inputs) for (of_inputs, _), (of_outputs, _) in pairs]
        else:
            eigenvalues = sums
        self.eigenvalues = torch.cat([values.flatten() for values in eigenvalues])

    def linearise(self, model: nn.Module, inputs: Tensor) -> Iterator[GaussianByPrior]:
        shapes = _matrix_shapes(model)
        for logits, blocks in factored_jacobians(model, inputs):
            if self.kron:
                pairs = zip(blocks, self._bases(shapes), strict=True)
                blocks = [
                    Block(block.inputs @ input_basis, block.gradients @ output_basis)
                    for block, (output_basis, input_basis) in pairs
                ]
            yield partial(self._gaussian, logits, blocks, _unflatten(self.eigenvalues, shapes))

    def rotate(self, model: nn.Module, coordinates: Tensor) -> Tensor:
        if not self.kron:
            return coordinates
        shapes = _matrix_shapes(model)
        pairs = zip(_unflatten(coordinates, shapes), self._bases(shapes), strict=True)
        changes = [
            output_basis @ matrix @ input_basis.T for matrix, (output_basis, input_basis) in pairs
        ]
        return torch.cat([change.flatten() for change in changes])

    def _summed_terms(
        self, model: nn.Module, batches: Iterable[Tensor]
    ) -> tuple[list[Tensor], int]:
        """Return the `_terms` of all blocks, summed over the examples, and the number of those."""
        sums: list[Tensor] = []
        n_examples = 0
        for inputs in batches:
            for logits, blocks in factored_jacobians(model, inputs):
                probs = logits.softmax(1)
                terms = [term for block in blocks for term in self._terms(block.whitened(probs))]
                if n_examples:
                    for total, term in zip(sums, terms, strict=True):
                        total.add_(term)
                else:
                    sums = terms
                n_examples += len(logits)
        return sums, n_examples

    def _terms(self, block: Block) -> list[Tensor]:
        """Return what a whitened block adds to A and to B, or for diag to the diagonal of G."""
        if self.kron:
            inputs, gradients = block.inputs.flatten(0, 1), block.gradients.flatten(0, 2)
            return [inputs.T @ inputs / block.n_positions, gradients.T @ gradients]
        if block.n_positions == 1:
            return [block.gradients.square().sum((1, 2)).T @ block.inputs[:, 0].square()]
        return [block.jacobian().square_().sum((0, 1))]

    def _bases(self, shapes: list[tuple[int, int]]) -> Iterator[tuple[Tensor, Tensor]]:
        """Return the eigenvectors of each block's B and A."""
        outputs = _unflatten(self.output_bases, [(rows, rows) for rows, _ in shapes])
        inputs = _unflatten(self.input_bases, [(columns, columns) for _, columns in shapes])
        return zip(outputs, inputs, strict=True)

    @staticmethod
    def _gaussian(
        logits: Tensor, blocks: list[Block], eigenvalues: list[Tensor], precision: float
    ) -> LogitGaussian:
        """Return the Gaussian over the logits, from blocks in the eigenbasis of G."""
        covariance = logits.new_zeros(*logits.shape, logits.shape[1])
        for block, values in zip(blocks, eigenvalues, strict=True):
            variances = 1 / (values + precision)
            if block.n_positions == 1:  # its outputs are independent, so no Jacobian is formed
                rows = block.gradients[:, :, 0]
                weights = block.inputs.square() @ variances.T
            else:
                rows = block.jacobian().flatten(2)
                weights = variances.flatten()
            covariance += rows * weights @ rows.mT
        return DenseGaussian(logits, covariance)


class Selected(Posterior):
    """A posterior with the structure full or diag, over the `indices` of `flat_weights(model)`."""

    def __init__(self, full: bool) -> None:
        super().__init__()
        self.full = full
        self.indices: Tensor = nn.Buffer(torch.empty(0, dtype=torch.int64))  # [P], increasing
        self.basis = fitted_buffer()  # [P, P]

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

    def linearise(self, model: nn.Module, inputs: Tensor) -> Iterator[GaussianByPrior]:
        for logits, blocks in factored_jacobians(model, inputs, len(self.indices)):
            jacobians = self._jacobian(blocks)
            if self.full:
                jacobians = jacobians @ self.basis
            yield partial(self.dense_gaussian, logits, jacobians)

    def rotate(self, model: nn.Module, coordinates: Tensor) -> Tensor:
        if self.full:
            coordinates = self.basis @ coordinates
        change = torch.zeros_like(flat_weights(model))
        change[self.indices.to(change.device)] = coordinates
        return change

    def weights(self, model: nn.Module) -> Tensor:
        weights = flat_weights(model)
        return weights[self.indices.to(weights.device)]

    def _jacobian(self, blocks: list[Block]) -> Tensor:
        """Return the Jacobian [N, C, P] by the chosen weights, without forming other columns."""
        indices = self.indices.to(blocks[0].inputs.device)
        columns = []
        start = 0
        for block in blocks:
            stop = start + block.n_weights
            in_block = indices[(indices >= start) & (indices < stop)] - start
            n_inputs = block.inputs.shape[2]
            gradients = block.gradients[..., in_block // n_inputs]  # [N, C, T, chosen]
            inputs = block.inputs[:, None, :, in_block % n_inputs]  # [N, 1, T, chosen]
            columns.append((gradients * inputs).sum(2))
            start = stop
        return torch.cat(columns, 2)


def _matrix_shapes(model: nn.Module) -> list[tuple[int, int]]:
    """Return the shape (O, I) of each covered parameter, seen as a matrix."""
    return [(len(p), p[0].numel()) for p in covered_parameters(model).values()]


def _unflatten(values: Tensor, shapes: list[tuple[int, int]]) -> list[Tensor]:
    """Cut a vector into matrices of these shapes."""
    parts = values.split([rows * columns for rows, columns in shapes])
    return [part.view(shape) for part, shape in zip(parts, shapes, strict=True)]
