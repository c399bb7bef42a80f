"""Make a frozen model of timm quick on a processor."""

import torch
from torch import Tensor, nn

from uqbench.core.network import replace_modules
from uqbench.maths.exporting import is_exporting

_TYPICAL_ROWS = 2048  # of a product; it only guides the layout


class PackedLinear(nn.Module):
    """A linear layer without gradients. On a GPU and in an exported graph, it is the plain one.

    It runs on oneDNN, with its weights laid out for that once. PyTorch lays them out anew in each
    product, and gives float32 products to MKL, which takes twice as long on AMD's processors.
    """

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        self.weight, self.bias = layer.weight, layer.bias
        packed = torch.ops.mkldnn._reorder_linear_weight(layer.weight.detach(), _TYPICAL_ROWS)

        # A closure hides the packed weights, which can be neither copied nor traced.
        def product(inputs: Tensor, bias: Tensor | None) -> Tensor:
            return torch.ops.mkldnn._linear_pointwise(inputs, packed, bias, "none", [], "")

        self._product = product

    def forward(self, inputs: Tensor) -> Tensor:
        if is_exporting() or not inputs.is_cpu:
            return nn.functional.linear(inputs, self.weight, self.bias)
        return self._product(inputs, self.bias)


def accelerated(model: nn.Module, dtype: torch.dtype) -> nn.Module:
    """Return the model in `dtype`, with the layers that are quickest on this processor."""
    model.to(dtype)
    if dtype == torch.bfloat16:
        for module in model.modules():
            if hasattr(module, "fused_attn"):  # in bfloat16, it takes twice as long as products
                vars(module)["fused_attn"] = False
    if not _has_onednn(dtype):
        return model
    return replace_modules(
        model, lambda leaf: PackedLinear(leaf) if type(leaf) is nn.Linear else leaf
    )


def _has_onednn(dtype: torch.dtype) -> bool:
    capability = torch.backends.cpu.get_cpu_capability()
    if not torch.backends.mkldnn.is_available() or capability not in ("AVX2", "AVX512"):
        return False
    return dtype == torch.float32 or torch.ops.mkldnn._is_mkldnn_bf16_supported()
