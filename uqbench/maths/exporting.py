"""An exported graph cannot branch on values or on the batch size, so code asks before it does."""

import torch

# Before 2.7, torch does not tell exporting from compiling.
is_exporting = getattr(torch.compiler, "is_exporting", torch.compiler.is_compiling)
