import pytest
import torch
import torch.nn.functional as F

from lungevaty.networks.kernels import attend_in_blocks, attend_padded, linear


@pytest.fixture
def qkv():
    return torch.randn(3, 2, 2, 801, 66, generator=torch.Generator().manual_seed(0))


def test_blocked_attention_equals_the_definition(qkv):
    torch.testing.assert_close(attend_in_blocks(*qkv), F.scaled_dot_product_attention(*qkv))


@pytest.mark.parametrize("offset", [-40.0, 0.0, 40.0])
def test_blocked_attention_survives_huge_scores_and_a_key_that_the_sample_misses(qkv, offset):
    query, key, value = qkv.double()
    key[..., 7, :] *= 4000
    query[..., 0], key[..., 0] = 400, offset
    torch.testing.assert_close(attend_in_blocks(query, key, value), F.scaled_dot_product_attention(query, key, value))


def test_padding_the_heads_changes_nothing(qkv):
    torch.testing.assert_close(attend_padded(*qkv, multiple=8), F.scaled_dot_product_attention(*qkv))


def test_the_inference_linear_equals_the_plain_one(qkv):
    x, weight, bias = qkv[0, 0, :, ::2], qkv[1, 0, 0] / 8, qkv[2, 0, 0, :, 0].contiguous()
    with torch.inference_mode():
        torch.testing.assert_close(linear(x, weight, bias), F.linear(x, weight, bias))
