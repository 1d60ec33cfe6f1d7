import pytest
import torch

from lungevaty.layers.kernels import spans_of
from lungevaty.layers.rotary import rotary_table
from lungevaty.layers.transformer import Transformer, tune_linear_layers


@pytest.mark.parametrize("tokens_at_once", [7, 20, 1200])
@torch.no_grad()
def test_a_tuned_transformer_gives_the_plain_one_s_output_and_leaves_its_input_alone(tokens_at_once, monkeypatch):
    monkeypatch.setattr("lungevaty.layers.transformer.TOKEN_BLOCK", tokens_at_once)
    torch.manual_seed(0)
    network, rotary, x = Transformer(24, 2, 2), rotary_table((3, 4, 5), 12), torch.randn(2, 61, 24)
    for parameter in network.parameters():
        parameter.normal_(std=0.3)
    expected, given = network(x, rotary), x.clone()
    tune_linear_layers(network, torch.float32)
    torch.testing.assert_close(network(given, rotary), expected)
    assert torch.equal(given, x)


@pytest.mark.parametrize(("count", "sizes"), [(1, [1]), (16, [16]), (33, [16, 17]), (40, [16, 16, 8])])
def test_spans_cover_every_row_once(count, sizes):
    rows = [list(range(count))[span] for span in spans_of(count, 16)]
    assert list(map(len, rows)) == sizes
    assert [row for span in rows for row in span] == list(range(count))
