"""The fastest way to do the two heavy operations, for each device."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

QUERY_BLOCK = 384  # its scores against 9,600 keys stay in the last-level cache
KEY_SAMPLE_STEP = 32
CUDA_HEAD_MULTIPLE = 8  # the fused kernels take no other head width, and the paper's is 66

_X86_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith("AVX")


def linear(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    if _X86_ONEDNN and x.is_cpu and weight.dtype == torch.float32 and _plain_inference():
        # float32 goes to MKL by default, which leaves a third of an AMD processor idle.
        return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")
    return F.linear(x, weight, bias)


def attend(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """Softmax attention over (batch, heads, tokens, head_width)."""
    if query.is_cuda:
        return attend_padded(query, key, value, CUDA_HEAD_MULTIPLE)
    # The CPU's fused kernel is slow in bfloat16, and MPS's holds every score at once.
    if not query.requires_grad and key.shape[-2] > QUERY_BLOCK and (query.dtype == torch.bfloat16 or query.is_mps):
        return attend_in_blocks(query, key, value)
    return F.scaled_dot_product_attention(query, key, value)


def attend_padded(query: Tensor, key: Tensor, value: Tensor, multiple: int) -> Tensor:
    """Attend with zero channels added up to a multiple, which changes no result."""
    width = query.shape[-1]
    query, key, value = (F.pad(part, (0, -width % multiple)) for part in (query, key, value))
    return F.scaled_dot_product_attention(query, key, value, scale=width**-0.5)[..., :width]


def attend_in_blocks(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """Attend by two plain matrix products and one exp2 per block of queries. It gives no gradients.

    Softmax's other passes ride on one spare channel. In the first product it subtracts about the row's maximum,
    which keeps the scores that matter near zero, where bfloat16 is precise. In the second it sums the row.
    """
    batch, heads, tokens, width = query.shape
    # Products in bfloat16 take channels in pairs. The keys added to round up their count have zero values.
    keys = key.new_zeros(width + 2, tokens + -tokens % 32)
    values, queries = key.new_zeros(keys.shape[::-1]), key.new_zeros(tokens, width + 2)
    keys[width, :tokens], values[:tokens, width] = -1, 1
    scores, sums = key.new_empty(QUERY_BLOCK, len(values)), torch.empty_like(queries)
    result = query.new_empty(batch, tokens, heads, width).transpose(1, 2)

    for item in range(batch):
        for head in range(heads):
            q, k, v = query[item, head], key[item, head], value[item, head]
            keys[:width, :tokens], values[:tokens, :width] = k.T, v
            queries[:, :width] = q * (math.log2(math.e) / math.sqrt(width))
            queries[:, width] = (queries[:, :width] @ k[::KEY_SAMPLE_STEP].T).amax(dim=1)
            for block, block_sums in zip(queries.split(QUERY_BLOCK), sums.split(QUERY_BLOCK), strict=True):
                torch.mm(torch.mm(block, keys, out=scores[: len(block)]).exp2_(), values, out=block_sums)
            torch.div(sums[:, :width], sums[:, width, None], out=result[item, head])
            # A key far above all the sampled ones overflows, and those rows are done again the careful way.
            (overflowed,) = (~sums.sum(dim=1).isfinite()).nonzero(as_tuple=True)
            if len(overflowed):
                again = F.scaled_dot_product_attention(q[None, None, overflowed], k[None, None], v[None, None])
                result[item, head, overflowed] = again[0, 0]
    return result


def _plain_inference() -> bool:
    return (
        not torch.compiler.is_compiling() and torch.is_inference_mode_enabled() and not torch.is_autocast_enabled("cpu")
    )
