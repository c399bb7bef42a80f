"""The Laplace approximation with the generalised Gauss-Newton matrix G, in float64.

G = sum_n J_n^T (diag p_n - p_n p_n^T) J_n, where p_n are the probabilities of the example n, and
J_n is the Jacobian of its logits by the weights. The structures are those of Daxberger et al.
(2021): full, diag, and kron, which approximates each layer's block by a Kronecker product.

In shapes, N counts the examples, C the classes, D the features and P the weights.
"""
