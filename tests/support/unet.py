"""Seeded weights for lungmask's U-Net, whose real ones the tests cannot have."""

import numpy as np
import torch
from torch import nn

from lungevaty.core.geometry import bounding_box
from lungevaty.imaging.resampling import sample_nearest
from lungevaty.models.lungevaty.recipe import Recipe
from lungevaty.segmentation.lungmask_network import Unet, import_lungmask, load_unet
from lungevaty.segmentation.lungmask_slices import Slices


def recipe_box(labels, grid):
    """The start and end of the mask on each axis, in the voxels that LungEvaty's recipe cuts its box from."""
    steps = Recipe().spacing_mm / grid.spacing_mm.round(6)
    positions = [np.arange(round((size - 1) / step) + 1) * step for size, step in zip(grid.shape, steps, strict=True)]
    return np.array([(side.start, side.stop) for side in bounding_box(sample_nearest(labels, positions))])


def seeded_unet(labels=2, log2_width=6):
    """Every weight and batch norm is random, so the output looks nothing like lungs."""
    with torch.random.fork_rng([]), torch.no_grad():
        torch.manual_seed(0)
        unet = import_lungmask().resunet.UNet(
            n_classes=labels + 1, wf=log2_width, padding=True, batch_norm=True, up_mode="upsample"
        )
        for layer in unet.modules():
            if isinstance(layer, nn.Conv2d):
                nn.init.kaiming_normal_(layer.weight)
            elif isinstance(layer, nn.BatchNorm2d):
                layer.weight.uniform_(0.5, 1).mul_(torch.randn(layer.num_features).sign())
                layer.bias.normal_(0, 0.1), layer.running_mean.normal_(0, 0.1), layer.running_var.uniform_(0.5, 2)
    return unet.eval().requires_grad_(False)


def lung_finding_unet(labels=2, log2_width=6):
    """A seeded U-Net with three channels wired to find lung's density and the picture's side.

    Lung on the picture's left gets the first label and other lung the last. The seeded channels move the edges.
    """
    unet = seeded_unet(labels, log2_width)
    first, last, skip = unet.down_path[0].block, unet.up_path[-1].conv_block.block, 2**log2_width
    # Channels 0 and 1 are how far the local mean lies above -950 HU and below -500 HU, in hundreds of HU.
    _wire(first, 0, 0, 0, torch.full((3, 3), 16.24 / 9), bias=-0.74)
    _wire(first, 0, 1, 0, torch.full((3, 3), -16.24 / 9), bias=5.24)
    _wire(first, 3, 0, 0, -_tap(1), bias=1.0)
    _wire(first, 3, 1, 1, -_tap(1), bias=1.0)
    # Lung is where both are above 1, and a wide enough patch of it outweighs the skin's thin edge.
    _wire(last, 0, 0, [skip, skip + 1], -_tap(1), bias=1.0)
    _wire(last, 3, 0, 0, torch.full((3, 3), 1 / 9), bias=0.0)
    # Channel 2 starts as 1, and each convolution shifts it to the right, which draws in zeros from the padding.
    for depth, block in enumerate([*unet.down_path, *(up.conv_block for up in unet.up_path)]):
        _wire(block.block, 0, 2, 2 if depth else 0, _tap(0) * bool(depth), bias=float(not depth))
        _wire(block.block, 3, 2, 2, _tap(0), bias=0.0)
    for up in unet.up_path:
        up.up[1].weight[2], up.up[1].bias[2] = 0, 0
        up.up[1].weight[2, 2] = 1
    weight, bias = unet.last.weight[:, :, 0, 0], unet.last.bias
    weight *= 0.01
    bias[:] = -10
    bias[0], bias[1], bias[-1] = 0.5, 0.0, -0.1
    weight[1, 0], weight[1, 2], weight[-1, 0], weight[-1, 2] = 1, -0.1, 1, 0.1
    weight[-1, 3:] = weight[1, 3:]
    return unet


def _tap(column):
    kernel = torch.zeros(3, 3)
    kernel[1, column] = 1
    return kernel


def _wire(block, position, channel, sources, kernel, bias):
    """Set one channel of a convolution, and let it through the batch norm that follows."""
    convolution, norm = block[position], block[position + 2]
    convolution.weight[channel], convolution.bias[channel] = 0, bias
    convolution.weight[channel, sources] = kernel
    norm.weight[channel], norm.bias[channel], norm.running_mean[channel], norm.running_var[channel] = 1, 0, 0, 1


def as_if_on_a_gpu(volume, settings):
    """In a worker, return the labels of every slice, and how many U-Nets that worker has loaded."""
    unet = Unet(settings)
    unet.on_gpu = True
    return Slices(volume, unet).every_slice(), load_unet.cache_info().currsize
