# The built-in sets of images that a processor trains on in minutes, each with its own OOD sets.
- {dataset: digits}
- {dataset: mnist}
- {dataset: fashion_mnist}
- {dataset: ambiguous_mnist}
