"""lungmask's U-Net (Hofmanninger et al. 2020), loaded once in each process and arranged for speed."""

import functools
import logging
import warnings
import zipfile
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor, nn

from lungevaty.core.anatomy import Lobe, Side
from lungevaty.core.errors import ModelError
from lungevaty.core.options import SegmenterName
from lungevaty.hardware.capacity import own_device
from lungevaty.hardware.device import pick_device, pick_dtype
from lungevaty.hardware.legacy_checkpoint import read_legacy_checkpoint
from lungevaty.hardware.shared_gpu import call_on_gpu
from lungevaty.layers.winograd import use_winograd
from lungevaty.segmentation.interface import SegmenterSettings
from lungevaty.segmentation.lungmask_weights import weights_file

_MODEL_AND_LABELS = {
    SegmenterName.LUNGMASK: ("R231", len(Side)),
    SegmenterName.LUNGMASK_LOBES: ("LTRCLobes", len(Lobe)),
}
_WINDOW_HU = (-1024, 600)
_BATCH_ON_GPU = 8


class Unet:
    """Labels slices on this worker's device. On a GPU, workers share one copy of the network."""

    def __init__(self, settings: SegmenterSettings) -> None:
        self._settings, self._device = settings, pick_device(own_device(settings.device))
        self.on_gpu = self._device.type != "cpu"

    @property
    def batch(self) -> int:
        return _BATCH_ON_GPU if self.on_gpu else 1

    def __call__(self, hu: NDArray[Any]) -> NDArray[np.uint8]:
        """Map (slices, 256, 256) to as many labels."""
        call = functools.partial(self._labels, hu)
        return call_on_gpu(str(self._device), call) if self.on_gpu else call()

    def _labels(self, hu: NDArray[Any]) -> NDArray[np.uint8]:
        (low, high), device, settings = _WINDOW_HU, self._device, self._settings
        dtype = _dtype(settings.precision, device)
        network = load_unet(settings.name, settings.weights, device, dtype)
        images = (torch.from_numpy(hu)[:, None].to(device, torch.float32) - low) / (high - low)
        with torch.inference_mode():
            return network(images.to(dtype)).max(dim=1).indices.byte().cpu().numpy()


_dtype = functools.cache(pick_dtype)  # which may warn


def import_lungmask() -> ModuleType:
    with warnings.catch_warnings():  # importing it would silence every UserWarning in the process
        import lungmask
    logging.getLogger("lungmask").setLevel(logging.ERROR)  # it logs to standard output
    return lungmask


@functools.cache
def load_unet(name: SegmenterName, weights: Path | None, device: torch.device, dtype: torch.dtype) -> nn.Module:
    """Return a network from (slices, 1, 256, 256) to each label's logit."""
    model, labels = _MODEL_AND_LABELS[name]
    lungmask = import_lungmask()
    weights = weights_file(name, weights)
    state = _read_weights(weights)
    try:
        classes, width = state["last.weight"].shape[:2]
        with torch.device("meta"):
            unet = lungmask.resunet.UNet(
                n_classes=classes, wf=width.bit_length() - 1, padding=True, batch_norm=True, up_mode="upsample"
            )
        unet.load_state_dict(state, assign=True)
    except (AttributeError, IndexError, KeyError, RuntimeError, TypeError, ValueError) as error:
        raise ModelError(f"{weights} does not hold the weights of lungmask's U-Net.") from error
    if classes - 1 != labels:
        raise ModelError(f"--segmenter {name} needs {model}'s {labels} labels, but {weights} has {classes - 1}.")
    return _tuned(unet.float().eval().requires_grad_(False), device, dtype)


def _read_weights(path: Path) -> Any:
    try:
        if not zipfile.is_zipfile(path):
            return read_legacy_checkpoint(path.read_bytes())
        return torch.load(path, "cpu", weights_only=True)
    except Exception as error:  # a damaged pickle can raise nearly anything
        raise ModelError(f"{path} is damaged, or holds more than plain PyTorch weights.") from error


def _tuned(unet: Any, device: torch.device, dtype: torch.dtype) -> nn.Module:
    """Change how the network computes, not what. Its batch norms follow ReLUs, so they fold into no convolution."""
    network = _Layers(unet)
    for layer in network.modules():
        if isinstance(layer, nn.ReLU):
            layer.inplace = True
        elif isinstance(layer, nn.Conv2d):
            layer.to(dtype)
    network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    if device.type == "cpu" and dtype == torch.float32:
        use_winograd(network)
    return network


class _Layers(nn.Module):
    """The layers that lungmask's U-Net uses. Each activation is freed after its last use, so memory is reused."""

    def __init__(self, unet: Any) -> None:
        super().__init__()
        self.first, *down = (level.block for level in unet.down_path)
        self.down = nn.ModuleList(down)
        # A 1 x 1 convolution commutes with upsampling, and costs a quarter before it.
        self.up = nn.ModuleList(level.up[::-1] for level in unet.up_path)
        self.merge = nn.ModuleList(level.conv_block.block for level in unet.up_path)
        self.last = unet.last

    def forward(self, x: Tensor) -> Tensor:
        levels = [self.first(x)]
        for down in self.down:
            levels.append(down(F.avg_pool2d(levels[-1], 2)))
        x = levels.pop()
        for up, merge in zip(self.up, self.merge, strict=True):
            x = torch.cat([up(x), levels.pop()], dim=1)
            for layer in merge.children():
                x = layer(x)
        return self.last(x)
