"""The fastest way to do the two heavy operations, for each device."""

import torch.nn.functional as F
from torch import Tensor


def linear(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return F.linear(x, weight, bias)


def attend(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """Softmax attention over (batch, heads, tokens, head_width)."""
    return F.scaled_dot_product_attention(query, key, value)
