"""The fastest way to do the two heavy operations, for each device."""

import itertools
import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch
import torch.nn.functional as F
from torch import Tensor

from lungevaty.hardware.private_operators import can_pack, pack, packed_linear

QUERY_BLOCK = 384  # its scores against 9,600 keys stay in the last-level cache
KEY_SAMPLE_STEP = 128
SHIFT_PAST_SAMPLE = 50.0
# Above the range, the sigmoid departs from exp by more than float32 rounds. Below it, weights that matter underflow.
TRUSTED_SUMS = (math.exp(-60), math.exp(-17))
CUDA_HEAD_MULTIPLE = 8  # the fused kernels take no other head width, and the paper's is 66

_CPU_VECTORS = torch.backends.cpu.get_cpu_capability() if torch.backends.mkldnn.is_available() else ""


_PLAIN = ContextVar("plain", default=False)


@contextmanager
def plain_attention() -> Iterator[None]:
    """Attend with PyTorch's own kernel inside, as a reference for ours."""
    token = _PLAIN.set(True)
    try:
        yield
    finally:
        _PLAIN.reset(token)


def packed(weight: Tensor, rows: int) -> Tensor:
    """Lay a weight out for `linear` on about this many rows at a time. It then gives no gradients.

    PyTorch's own products redo that on every call, and in float32 go to MKL, which leaves an AMD processor half idle.
    """
    gains = _CPU_VECTORS == "AVX512" or (_CPU_VECTORS.startswith("AVX") and weight.dtype == torch.float32)
    return pack(weight, rows) if weight.is_cpu and gains and can_pack(weight.dtype) else weight


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None, *, sigmoid: bool = False) -> Tensor:
    if weight.is_mkldnn:
        x, bias = x.to(weight.dtype), bias if bias is None else bias.to(weight.dtype)
        return packed_linear(x, weight, bias, sigmoid)
    product = F.linear(x, weight, bias)
    return product.sigmoid_() if sigmoid else product


def attend(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """Softmax attention over (batch, heads, tokens, head_width)."""
    if query.is_cuda:
        return attend_padded(query, key, value, CUDA_HEAD_MULTIPLE)
    if not query.requires_grad and key.shape[-2] > QUERY_BLOCK:
        if query.is_mps:  # whose kernel holds every score at once
            return attend_in_turns(query, key, value)
        # The CPU's fused kernel keeps up only on AVX2.
        if _CPU_VECTORS == "AVX512" and not torch.compiler.is_compiling() and not _PLAIN.get():
            return attend_in_blocks(query, key, value)
    return F.scaled_dot_product_attention(query, key, value)


def attend_with_one_query(query: Tensor, tokens: Tensor, to_key: Tensor, to_value: Tensor) -> tuple[Tensor, Tensor]:
    """Map a query (heads, head_width) and tokens (..., tokens, width) to (..., width) and the log attention.

    Projecting the query back, and the weighted sum forward, spares projecting every token twice.
    """
    probe = torch.einsum("hd,hdw->hw", query, to_key.unflatten(0, query.shape)) / query.shape[-1] ** 0.5
    log_attention = (tokens @ probe.T).mT.log_softmax(dim=-1)
    mixed = torch.einsum("...hw,hdw->...hd", log_attention.exp() @ tokens, to_value.unflatten(0, query.shape))
    return mixed.flatten(-2), log_attention


def attend_padded(query: Tensor, key: Tensor, value: Tensor, multiple: int) -> Tensor:
    """Attend with zero channels added up to a multiple, which changes no result."""
    width = query.shape[-1]
    query, key, value = (F.pad(part, (0, -width % multiple)) for part in (query, key, value))
    return F.scaled_dot_product_attention(query, key, value, scale=width**-0.5)[..., :width]


def attend_in_turns(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """Attend with a block of queries at a time, without ever waiting for the device."""
    return torch.cat([F.scaled_dot_product_attention(block, key, value) for block in query.split(QUERY_BLOCK, -2)], -2)


def attend_in_blocks(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """Attend by two matrix products per block of queries, with no other pass over the scores. It gives no gradients.

    Far below zero the sigmoid equals exp, and oneDNN applies it inside the first product, before rounding. A spare
    channel takes the scores there, by subtracting more than the row's maximum. In the second product it sums the row.
    """
    batch, heads, tokens, width = query.shape
    # Products in bfloat16 take channels in pairs. The keys added to round up their count have zero values.
    keys = key.new_zeros(tokens + -tokens % 32, width + 2)
    values, (queries, sums) = torch.zeros_like(keys), key.new_zeros(2, tokens, width + 2)
    keys[:tokens, width], values[:tokens, width] = -1, 1
    result = query.new_empty(batch, tokens, heads, width).transpose(1, 2)

    for item, head in itertools.product(range(batch), range(heads)):
        q, k, v = query[item, head], key[item, head], value[item, head]
        queries[:, :width], keys[:tokens, :width], values[:tokens, :width] = q * width**-0.5, k, v
        sampled_scores = k[::KEY_SAMPLE_STEP] @ queries[:, :width].T
        queries[:, width] = sampled_scores.amax(dim=0) + SHIFT_PAST_SAMPLE
        first, second = packed(keys, QUERY_BLOCK), packed(values.T, QUERY_BLOCK)
        for rows in spans_of(tokens, QUERY_BLOCK):
            sums[rows] = linear(linear(queries[rows], first, sigmoid=True), second)
        totals = sums[:, width]
        torch.div(sums[:, :width], totals[:, None], out=result[item, head])
        # A key far above all the sampled ones spoils its row, which is done again the careful way.
        (spoilt,) = (totals != totals.clamp(*TRUSTED_SUMS)).nonzero(as_tuple=True)
        if len(spoilt):
            again = F.scaled_dot_product_attention(q[None, None, spoilt], k[None, None], v[None, None])
            result[item, head, spoilt] = again[0, 0]
    return result


def spans_of(count: int, size: int) -> list[slice]:
    """Cut `count` rows into spans of that size. A few left over, as the class token is, join the last."""
    starts = range(0, max(1, count - size // 8), size)
    return [slice(start, stop) for start, stop in itertools.pairwise([*starts, count])]
