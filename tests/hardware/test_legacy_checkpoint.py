import io
import pickle
from contextlib import suppress

import pytest
import torch
from torch import nn

from lungevaty.core.options import SegmenterName
from lungevaty.hardware.legacy_checkpoint import read_legacy_checkpoint
from lungevaty.segmentation.lungmask_network import load_unet
from tests.support.unet import lung_finding_unet


def legacy(content):
    torch.save(content, file := io.BytesIO(), _use_new_zipfile_serialization=False)
    return file.getvalue()


def test_every_tensor_comes_back_as_it_was_saved():
    whole = torch.arange(24.0).view(4, 6)
    views = {"part": whole[1:, 2:5], "turned": whole.T, "none": torch.ones(0), "parameter": nn.Parameter(whole)}
    kinds = {str(dtype): whole.to(dtype) for dtype in (torch.float16, torch.bfloat16, torch.float64, torch.bool)}
    content = {"model": nn.BatchNorm2d(3).state_dict(), "epoch": 7, **views, **kinds}
    torch.testing.assert_close(read_legacy_checkpoint(legacy(content)), content, rtol=0, atol=0)


def test_weights_that_were_saved_from_a_gpu_load_on_the_cpu():
    content = legacy(torch.ones(3))
    from_gpu = content.replace(b"X\x03\0\0\0cpu", b"X\x06\0\0\0cuda:0")
    assert from_gpu != content
    assert read_legacy_checkpoint(from_gpu).tolist() == [1, 1, 1]


def test_no_file_that_was_cut_short_loads():
    content, loaded = legacy(nn.Linear(3, 2).state_dict()), []
    for end in range(len(content)):
        with suppress(EOFError, pickle.UnpicklingError):
            loaded.append(read_legacy_checkpoint(content[:end]))
    assert loaded == []


def test_a_file_that_holds_more_than_tensors_is_refused():
    with pytest.raises(pickle.UnpicklingError, match=r"asks for torch\.nn\.modules\.linear\.Linear"):
        read_legacy_checkpoint(legacy(nn.Linear(3, 2)))


def test_lungmask_s_weights_load_in_the_format_in_which_they_were_published(tmp_path):
    state = lung_finding_unet(log2_width=2).state_dict()
    (tmp_path / "old.pth").write_bytes(legacy(state))
    torch.save(state, tmp_path / "new.pth")
    old, new = (
        load_unet(SegmenterName.LUNGMASK, tmp_path / name, torch.device("cpu"), torch.float32).state_dict()
        for name in ("old.pth", "new.pth")
    )
    torch.testing.assert_close(old, new, rtol=0, atol=0)
