import re
from pathlib import Path

import pytest
import torch

import lungevaty
from lungevaty.hardware import private_operators
from lungevaty.hardware.device import pick_device, pick_dtype
from lungevaty.layers.kernels import attend_in_blocks, linear, packed


def gone(*_):
    raise AttributeError("no such operator")


@pytest.fixture(autouse=True)
def probed_afresh():
    private_operators.can_pack.cache_clear()
    yield
    private_operators.can_pack.cache_clear()


@pytest.mark.parametrize(
    ("name", "stand_in"), [("pack", gone), ("packed_linear", gone), ("packed_linear", lambda x, *_: x * 0)]
)
def test_an_operator_that_is_missing_or_changed_means_the_plain_path(name, stand_in, monkeypatch):
    monkeypatch.setattr(private_operators, name, stand_in)
    x, weight = torch.randn(2, 1, 1, 400, 8, generator=torch.Generator().manual_seed(0))
    assert packed(weight[0, 0], 4).is_mkldnn is False
    torch.testing.assert_close(linear(x, packed(weight[0, 0], 4)), x @ weight.mT)
    torch.testing.assert_close(
        attend_in_blocks(x, weight, x), (x @ weight.mT / 8**0.5).softmax(-1) @ x, atol=1e-4, rtol=0
    )


def test_without_the_check_for_bfloat16_a_cpu_uses_float32(monkeypatch):
    monkeypatch.delattr(torch.cpu, "_is_avx512_bf16_supported")
    assert pick_dtype("auto", torch.device("cpu")) == torch.float32


def test_no_other_file_calls_a_private_operator():
    package = Path(lungevaty.__file__).parent
    private = re.compile(r"torch\.ops\b|torch(\.\w+)*\._(?!_)\w")
    code = {file: re.sub(r'"[\w.]*"', "", file.read_text()) for file in package.rglob("*.py")}  # quoted names are data
    assert [file.name for file in code if private.search(code[file])] == ["private_operators.py"]


def test_gpus_that_the_driver_cannot_run_are_not_taken(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert pick_device("auto").type != "cuda"
