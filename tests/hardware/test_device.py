import pytest
import torch

from lungevaty.core.errors import InputError
from lungevaty.hardware.device import pick_device, pick_dtype


@pytest.mark.parametrize(("gpus", "mps", "best"), [(2, True, "cuda"), (0, True, "mps"), (0, False, "cpu")])
def test_the_best_device_present_is_picked(gpus, mps, best, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: gpus > 0)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)
    assert pick_device() == torch.device(best)
    with pytest.raises(InputError, match=f"no device 'cuda:2' here. Choose from: auto, {best}"):
        pick_device("cuda:2")


@pytest.mark.parametrize("precision", ["auto", "bfloat16", "float32"])
@pytest.mark.parametrize("instructions", [False, True])
def test_a_cpu_uses_bfloat16_only_if_it_has_the_instructions(precision, instructions, monkeypatch, caplog):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: instructions)
    monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: True)
    expected = torch.bfloat16 if instructions and precision != "float32" else torch.float32
    assert pick_dtype(precision, torch.device("cpu")) == expected
    assert ("Using float32" in caplog.text) == (precision == "bfloat16" and not instructions)
