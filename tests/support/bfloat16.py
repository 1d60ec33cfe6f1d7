"""The bfloat16 path, run on any processor."""

from contextlib import nullcontext

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from lungevaty.hardware.device import pick_dtype

_PRODUCTS = {"mm", "addmm", "bmm", "matmul", "linear", "conv3d", "convolution"}
_PRODUCTS |= {"scaled_dot_product_attention", "_scaled_dot_product_flash_attention_for_cpu"}


class _EmulatedProducts(TorchDispatchMode):
    """Multiply bfloat16 inputs in float32 and round the result, which is what the instructions do."""

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if func.overloadpacket.__name__ not in _PRODUCTS or args[0].dtype != torch.bfloat16:
            return func(*args, **kwargs)
        result = func.overloadpacket(*tree_map_only(torch.Tensor, torch.Tensor.float, args), **kwargs)
        return tree_map_only(torch.Tensor, torch.Tensor.bfloat16, result)


def bfloat16_products(device):
    """Use the device's bfloat16 instructions if it has them. PyTorch's own fallback is fifty times too slow."""
    return nullcontext() if pick_dtype("auto", device) == torch.bfloat16 else _EmulatedProducts()
