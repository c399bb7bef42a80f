"""The Laplace approximation with the generalised Gauss-Newton matrix G, in float64."""
