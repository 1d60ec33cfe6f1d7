"""Augmentation in two parts: draw each scan's parameters on the host, then apply them to a batch on its device.

The ranges that the authors do not state are MONAI's defaults.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

HISTOGRAM_KNOTS = np.linspace(-1, 1, 10)
SHARPENING_SIGMA_VOXELS = 0.5, 1.0
SHARPENING_GAIN = 10.0, 30.0
BLUR_REACH_VOXELS = 4
BLUR_BLOCK_VOXELS = 16
CPU_GROUP_VOXELS = 2**20  # a GPU takes all scans at once; on a CPU, more would only cost page faults and cache misses

Parameters = TypeVar("Parameters")


@dataclass(frozen=True)
class Augmentation:
    """The chance of each change, and two sizes. The defaults are the authors'."""

    flip: float = 0.5  # of each axis
    rotation: float = 0.5
    histogram_shift: float = 0.75
    sharpening: float = 0.75
    noise: float = 0.5
    max_angle_rad: float = 0.2  # about each axis
    max_noise_std: float = 0.25

    def __post_init__(self) -> None:
        if not all(0 <= p <= 1 for p in (self.flip, self.rotation, self.histogram_shift, self.sharpening, self.noise)):
            raise ValueError("flip, rotation, histogram_shift, sharpening and noise are chances, from 0 to 1")
        if min(self.max_angle_rad, self.max_noise_std) < 0:
            raise ValueError("max_angle_rad and max_noise_std must not be negative")


@dataclass(frozen=True, eq=False)
class Draw:
    """What happens to one scan, in this order. None leaves a change out."""

    flipped_axes: tuple[int, ...] = ()
    angles_rad: NDArray[np.float64] | None = None
    levels: NDArray[np.float64] | None = None  # where HISTOGRAM_KNOTS go
    sharpening: tuple[NDArray[np.float64], float] | None = None  # sigmas (2 blurs, 3 axes) in voxels, and the gain
    noise: tuple[float, int] | None = None  # standard deviation and seed


def draw(settings: Augmentation, random: np.random.Generator) -> Draw:
    def happens(chance: float) -> bool:
        return random.random() < chance

    angle = settings.max_angle_rad
    return Draw(
        tuple(axis for axis in range(3) if happens(settings.flip)),
        random.uniform(-angle, angle, 3) if happens(settings.rotation) else None,
        _draw_levels(random) if happens(settings.histogram_shift) else None,
        _draw_sharpening(random) if happens(settings.sharpening) else None,
        (random.uniform(0, settings.max_noise_std), int(random.integers(2**63))) if happens(settings.noise) else None,
    )


def augment(images: Tensor, draws: Sequence[Draw]) -> Tensor:
    """Return changed copies of (scans, 1, superior, posterior, left), whose values run from -1 to 1."""
    images = move(images, draws)
    _change_some(images, [each.levels for each in draws], _shift_histogram)
    _change_some(images, [each.sharpening for each in draws], _sharpen)
    for image, each in zip(images, draws, strict=True):
        if each.noise:
            std, seed = each.noise
            source = torch.Generator(image.device).manual_seed(seed)
            image.add_(torch.empty_like(image).normal_(generator=source), alpha=std)
    return images


def move(volumes: Tensor, draws: Sequence[Draw]) -> Tensor:
    """Flip and rotate images, or integer labels, which then stay where their image went."""
    flips = ([axis + 1 for axis in each.flipped_axes] for each in draws)
    volumes = torch.stack([volume.flip(axes) if axes else volume for volume, axes in zip(volumes, flips, strict=True)])
    _change_some(volumes, [each.angles_rad for each in draws], _rotate)
    return volumes


def _draw_levels(random: np.random.Generator) -> NDArray[np.float64]:
    levels = HISTOGRAM_KNOTS.copy()
    for knot in range(1, len(levels) - 1):
        levels[knot] = random.uniform(levels[knot - 1], levels[knot + 1])
    return levels


def _draw_sharpening(random: np.random.Generator) -> tuple[NDArray[np.float64], float]:
    first = random.uniform(*SHARPENING_SIGMA_VOXELS, 3)
    return np.stack([first, random.uniform(SHARPENING_SIGMA_VOXELS[0], first)]), random.uniform(*SHARPENING_GAIN)


def _change_some(
    volumes: Tensor, parameters: Sequence[Parameters | None], change: Callable[[Tensor, list[Parameters]], Tensor]
) -> None:
    chosen = [(volume, each) for volume, each in zip(volumes, parameters, strict=True) if each is not None]
    size = max(1, CPU_GROUP_VOXELS // volumes[0].numel()) if volumes.is_cpu else len(volumes)
    for start in range(0, len(chosen), size):
        views, values = zip(*chosen[start : start + size], strict=True)
        group = torch.stack(views) if len(views) > 1 else views[0][None]
        for view, changed in zip(views, change(group, list(values)), strict=True):
            view.copy_(changed)


def _on_device_of(volumes: Tensor, values: ArrayLike) -> Tensor:
    return torch.from_numpy(np.asarray(values, np.float32)).to(volumes.device, non_blocking=volumes.is_cuda)


def _rotate(volumes: Tensor, angles_rad: list[NDArray[np.float64]]) -> Tensor:
    """Turn about the centre, in voxel units, repeating the edge."""
    shape = volumes.shape[2:]
    # grid_sample wants coordinates last axis first, from -1 to 1. A coordinate is a sum of one term per output axis.
    steps = _on_device_of(
        volumes, [(_rotation(angles) * 2 / np.array(shape)[:, None])[::-1].T for angles in angles_rad]
    )
    first, second, third = (
        (torch.arange(side, device=volumes.device)[:, None] - (side - 1) / 2) * steps[:, None, axis]
        for axis, side in enumerate(shape)
    )
    grid = first[:, :, None, None] + second[:, None, :, None] + third[:, None, None, :]
    mode = "bilinear" if volumes.is_floating_point() else "nearest"
    return F.grid_sample(volumes.float(), grid, mode, padding_mode="border", align_corners=False)


def _rotation(angles_rad: NDArray[np.float64]) -> NDArray[np.float64]:
    total = np.eye(3)
    for axis, angle in enumerate(angles_rad):
        cos, sin = np.cos(angle), np.sin(angle)
        total = total @ np.roll([[1, 0, 0], [0, cos, -sin], [0, sin, cos]], axis, axis=(0, 1))
    return total


def _shift_histogram(images: Tensor, levels: list[NDArray[np.float64]]) -> Tensor:
    """Map values through the straight lines from knot to knot."""
    pieces = len(HISTOGRAM_KNOTS) - 1
    slopes = np.diff(levels) / np.diff(HISTOGRAM_KNOTS)
    slope, offset = _on_device_of(images, [slopes, np.asarray(levels)[:, :-1] - slopes * HISTOGRAM_KNOTS[:-1]])
    values = images.flatten(1)
    piece = (values + 1).mul_(pieces / 2).clamp_(0, pieces - 1).long()
    return offset.gather(1, piece).addcmul_(slope.gather(1, piece), values).view_as(images)


def _sharpen(images: Tensor, sharpening: list[tuple[NDArray[np.float64], float]]) -> Tensor:
    """Blur, then add back many times what a second blur would take away."""
    sigmas = _on_device_of(images, [sigmas for sigmas, _ in sharpening])
    gain = _on_device_of(images, [gain for _, gain in sharpening]).view(-1, 1, 1, 1, 1)
    blurred = _blur(images, sigmas[:, 0])
    return _blur(blurred, sigmas[:, 1]).lerp_(blurred, 1 + gain)


def _blur(images: Tensor, sigmas: Tensor) -> Tensor:
    """Filter by products with a banded matrix, which are several times faster than convolutions with so few taps."""
    scans, _, *shape = images.shape
    blurred = images
    for axis, side in enumerate(shape):  # each round filters the first axis and moves it last
        weights, lines = _gaussian_rows(side, sigmas[:, axis]), blurred.view(scans, side, -1).mT
        blurred = lines.new_empty(lines.shape)
        for start in range(0, side, BLUR_BLOCK_VOXELS):
            block = slice(start, start + BLUR_BLOCK_VOXELS)
            near = slice(max(0, start - BLUR_REACH_VOXELS), block.stop + BLUR_REACH_VOXELS)
            torch.bmm(lines[..., near], weights[:, block, near].mT, out=blurred[..., block])
    return blurred.view_as(images)


def _gaussian_rows(side: int, sigma: Tensor) -> Tensor:
    index = torch.arange(side, device=sigma.device)
    distance, scale = (index[:, None] - index).abs(), sigma[:, None, None] * 2**0.5
    weight = (((distance + 0.5) / scale).erf() - ((distance - 0.5) / scale).erf()) * (distance <= BLUR_REACH_VOXELS)
    return weight / weight.sum(dim=-1, keepdim=True)
