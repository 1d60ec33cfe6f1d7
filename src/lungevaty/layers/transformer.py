"""A pre-norm transformer: EVA-02's with rotary positions and SwiGLU, or the plain one with GELU."""

from collections.abc import Sequence
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from lungevaty.layers.kernels import attend, attend_with_one_query, linear, packed, spans_of
from lungevaty.layers.rotary import rotate

INITIAL_STD = 0.02
TOKEN_BLOCK = 1200  # its activations stay in the last-level cache


class Linear(nn.Linear):
    def reset_parameters(self) -> None:
        nn.init.normal_(self.weight, std=INITIAL_STD)
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias)

    def tune_for_inference(self, dtype: torch.dtype) -> None:
        self.to(dtype)
        self.weight = nn.Parameter(packed(self.weight.detach(), TOKEN_BLOCK), requires_grad=False)


def tune_linear_layers(network: nn.Module, dtype: torch.dtype) -> None:
    for layer in network.modules():
        if isinstance(layer, Linear):
            layer.tune_for_inference(dtype)


class SelfAttention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.qkv = Linear(width, 3 * width, bias=False)
        self.query_bias = nn.Parameter(torch.zeros(width))  # keys have none
        self.value_bias = nn.Parameter(torch.zeros(width))
        self.out = Linear(width, width)

    def forward(self, x: Tensor) -> Tensor:
        return self.out(self.mix(self.project(x)))

    def project(self, x: Tensor, rotary: Tensor | None = None) -> Sequence[Tensor]:
        """Return the query, key and value, each (batch, tokens, heads, head_width)."""
        bias = torch.cat([self.query_bias, torch.zeros_like(self.query_bias), self.value_bias])
        query, key, value = linear(x, self.qkv.weight, bias).unflatten(-1, (3, self.heads, -1)).unbind(2)
        return (query, key, value) if rotary is None else (rotate(query, rotary), rotate(key, rotary), value)

    def mix(self, projected: Sequence[Tensor]) -> Tensor:
        return attend(*(part.transpose(1, 2) for part in projected)).transpose(1, 2).flatten(2)

    def first_token(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Map (tokens, width) to the first token's output and its mean attention, without rotary positions."""
        to_query, to_key, to_value = self.qkv.weight.chunk(3)
        query = F.linear(x[0], to_query, self.query_bias).view(self.heads, -1)
        mixed, log_attention = attend_with_one_query(query, x, to_key, to_value)
        return self.out(mixed + self.value_bias), log_attention.exp().mean(dim=0)


class GeluMlp(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.widen = Linear(width, 4 * width)
        self.out = Linear(4 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        return self.out(F.gelu(self.widen(x)))


class SwiGLU(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        hidden = width * 8 // 3
        self.gate_and_value = Linear(width, 2 * hidden)
        self.norm = nn.LayerNorm(hidden)
        self.out = Linear(hidden, width)

    def forward(self, x: Tensor) -> Tensor:
        gate, value = self.gate_and_value(x).chunk(2, dim=-1)
        return self.out(self.norm(F.silu(gate) * value))


class Block(nn.Module):
    def __init__(self, width: int, heads: int, mlp: type[SwiGLU | GeluMlp], epsilon: float) -> None:
        super().__init__()
        self.attention_norm = nn.LayerNorm(width, epsilon)
        self.attention = SelfAttention(width, heads)
        self.mlp_norm = nn.LayerNorm(width, epsilon)
        self.mlp = mlp(width)

    def forward(self, x: Tensor, rotary: Tensor | None = None) -> Tensor:
        projected = self.attention.project(self.attention_norm(x), rotary)
        return self._with_mlp(x + self.attention.out(self.attention.mix(projected)))

    def forward_in_place(self, x: Tensor, rotary: Tensor | None, projected: Tensor) -> None:
        """Do what `forward` does, some tokens at a time. `projected` is room for their queries, keys and values."""
        spans = spans_of(x.shape[1], TOKEN_BLOCK)
        for span in spans:
            table = None if rotary is None else rotary[..., span, :, :]
            for index, part in enumerate(self.attention.project(self.attention_norm(x[:, span]), table)):
                projected[index, :, span] = part
        mixed = self.attention.mix(projected.unbind())
        for span in spans:
            x[:, span] = self._with_mlp(x[:, span] + self.attention.out(mixed[:, span]))

    def first_token(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Map (tokens, width) to the first row of what `forward` gives, and that token's attention."""
        mixed, attention = self.attention.first_token(self.attention_norm(x))
        return self._with_mlp(x[0] + mixed), attention

    def _with_mlp(self, x: Tensor) -> Tensor:
        return x + self.mlp(self.mlp_norm(x))


class Transformer(nn.Module):
    def __init__(
        self, width: int, depth: int, heads: int, mlp: type[SwiGLU | GeluMlp] = SwiGLU, epsilon: float = 1e-5
    ) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(Block(width, heads, mlp, epsilon) for _ in range(depth))
        self.norm = nn.LayerNorm(width, epsilon)
        self.checkpointing = False  # recompute each block in the backward pass, to save memory

    def forward(self, x: Tensor, rotary: Tensor | None = None) -> Tensor:
        """Map (batch, tokens, width) to the same, given the tokens' rows of the rotary table."""
        return self.norm(self.through_blocks(x, rotary))

    def through_blocks(self, x: Tensor, rotary: Tensor | None = None, stop: int | None = None) -> Tensor:
        """Run `blocks[:stop]`, without the last norm."""
        blocks = cast(list[Block], list(self.blocks)[:stop])
        if blocks and (weight := blocks[0].attention.qkv.weight).is_mkldnn:
            # Tuned for a CPU, where the system would zero each large new tensor page by page.
            x, projected = x.clone(), x.new_empty(3, *x.shape, dtype=weight.dtype)
            for block in blocks:
                block.forward_in_place(x, rotary, projected.unflatten(-1, (block.attention.heads, -1)))
            return x
        for block in blocks:
            x = checkpoint(block, x, rotary, use_reentrant=False) if self.checkpointing else block(x, rotary)
        return x
