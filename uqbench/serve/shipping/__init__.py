"""A run's model as a folder that needs only NumPy and onnxruntime."""
