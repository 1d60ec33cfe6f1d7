"""Anatomically informed attention guidance (AIAG): which scans guide the attention, and to which patches."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lungevaty.core.anatomy import Lobe
from lungevaty.core.errors import InputError
from lungevaty.core.geometry import Shape
from lungevaty.core.options import MaskScheme
from lungevaty.core.sample import Sample
from lungevaty.training.examples import Example

NODULE_BIT = 8  # above any region's number, so that one volume carries both masks through augmentation
_SIDE_OF_LOBE = np.array([0, *(lobe.side for lobe in Lobe)], np.uint8)


@dataclass(frozen=True)
class Guidance:
    nodule: bool = False
    region: Literal["lobe", "side", "none"] = "none"  # "lobe" falls back to the side for scans without a lobe
    weight: float = 1.0

    def __post_init__(self) -> None:
        if self.weight <= 0:
            raise ValueError("weight must be positive; `nodule` and `region` turn the terms off")


@dataclass(frozen=True)
class Guide:
    """What one scan tells the attention. False if nothing."""

    nodule: bool = False
    region: int = 0  # a Lobe or a Side
    by_lobe: bool = False

    def __bool__(self) -> bool:
        return self.nodule or bool(self.region)


def plan_guides(examples: Sequence[Example], guidance: Guidance) -> list[Guide]:
    """Return each scan's guide. Only cancers have one. Raise if a term that was asked for would have no scan."""
    guides = [_guide(example, guidance) if example.cancer else Guide() for example in examples]
    schemes = {example.entry.scheme for example in examples if example.cancer}
    if guidance.nodule and not any(guide.nodule for guide in guides):
        raise InputError(
            "guidance.nodule is on, but no training cancer has a nodule annotation in the cache. "
            "Fill the manifest's `nodules` column and preprocess again, or turn it off."
        )
    if guidance.region == "lobe" and MaskScheme.LOBES not in schemes:
        raise InputError(
            'guidance.region is "lobe", but the cache has no lobes for the training cancers. '
            'Preprocess with --segmenter lungmask-lobes or with lobe masks, or use "side".'
        )
    if guidance.region != "none" and not any(guide.region for guide in guides):
        cause = (
            "the cache's masks are binary and do not tell left from right"
            if schemes == {MaskScheme.BINARY}
            else "no training cancer has both a `lobe` or `side` in the manifest and a mask that shows it"
        )
        raise InputError(f'guidance.region is "{guidance.region}", but {cause}.')
    return guides


def guide_labels(sample: Sample, guide: Guide) -> NDArray[np.uint8]:
    """Return the regions, numbered as `guide.region` is, plus NODULE_BIT inside the nodule."""
    labels = sample.regions
    if sample.scheme == MaskScheme.LOBES and not guide.by_lobe:
        labels = _SIDE_OF_LOBE[labels]
    if guide.nodule and sample.nodules is not None:
        labels = labels | sample.nodules.view(np.uint8) * NODULE_BIT
    return labels


def patch_targets(labels: Tensor, attention_shape: Shape) -> tuple[Tensor, Tensor]:
    """Return each patch's share of the nodule and its most common non-zero region, both as (scans, patches).

    `labels` is (scans, 1, superior, posterior, left). Without a nodule the shares are 0, and so is an empty patch.
    """
    bins = _first_bins(labels.shape[2:], attention_shape, labels.device) + labels.flatten(1)
    counts = torch.zeros(len(labels), math.prod(attention_shape) * 2 * NODULE_BIT, device=labels.device)
    counts.scatter_add_(1, bins, counts.new_ones(()).expand_as(bins))  # bincount would wait for the GPU
    counts = counts.view(len(labels), -1, 2, NODULE_BIT)
    nodule, regions = counts[:, :, 1].sum(dim=-1), counts.sum(dim=2)
    regions[..., 0] = 0.5  # wins only over nothing at all
    return nodule / nodule.sum(dim=1, keepdim=True).clamp(min=1), regions.argmax(dim=-1)


def _guide(example: Example, guidance: Guidance) -> Guide:
    scan, scheme = example.scan, example.entry.scheme
    nodule = guidance.nodule and example.entry.has_nodules
    if guidance.region == "lobe" and scan.lobe and scheme == MaskScheme.LOBES:
        return Guide(nodule, scan.lobe, by_lobe=True)
    side = scan.lobe.side if scan.lobe else scan.side
    return Guide(nodule, side if side and guidance.region != "none" and scheme != MaskScheme.BINARY else 0)


@lru_cache(maxsize=1)
def _first_bins(shape: Shape, attention_shape: Shape, device: torch.device) -> Tensor:
    """Return, for each voxel, the first of the bins in which its patch counts labels."""
    first, second, third = (
        torch.arange(side, device=device) * cells // side for side, cells in zip(shape, attention_shape, strict=True)
    )
    patch = (first[:, None, None] * attention_shape[1] + second[:, None]) * attention_shape[2] + third
    return patch.flatten() * 2 * NODULE_BIT
