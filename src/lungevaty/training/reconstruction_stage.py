"""Pretraining's task: fill in the patches that the encoder was not shown."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageOps
from torch import Tensor

from lungevaty.core.errors import InputError
from lungevaty.layers.patches import to_patches
from lungevaty.models.lungevaty.architecture import PrimusArchitecture
from lungevaty.models.lungevaty.autoencoder import MaskedAutoencoder
from lungevaty.store.cache import SampleCache
from lungevaty.training.augmentation import augment, draw
from lungevaty.training.config import PretrainConfig
from lungevaty.training.examples import Example, is_synthetic
from lungevaty.training.loader import Batch, stacked
from lungevaty.training.losses import reconstruction_loss
from lungevaty.training.processes import Processes
from lungevaty.training.sampling import scan_random, shuffled_batch
from lungevaty.training.stage import EpochReport, Stage, seeded_init

PICTURE_WIDTH_PIXELS, CAPTION_HEIGHT_PIXELS = 720, 16


class ReconstructionStage(Stage):
    config: PretrainConfig
    network: MaskedAutoencoder

    def __init__(
        self, config: PretrainConfig, cache: SampleCache, examples: Sequence[Example], processes: Processes
    ) -> None:
        architecture = config.architecture or PrimusArchitecture()
        if not isinstance(architecture, PrimusArchitecture):
            raise InputError("Only the Primus network can be pretrained. Sybil's starts from Kinetics or from scratch.")
        with seeded_init(config.seed):
            network = MaskedAutoencoder(architecture, config.decoder, cache.input_shape)
        self.architecture = architecture
        self.weights = {"reconstruction": 1.0}
        self.visible_patches = round(network.patches * (1 - config.masked_fraction))
        if not 0 < self.visible_patches < network.patches:
            raise InputError(f"masked_fraction must hide some of the {network.patches} patches, and leave some.")
        super().__init__(config, network, cache, examples, processes)

    def prepare(self, step: int, places: range) -> Batch:
        seed, device = self.config.seed, self.processes.device
        rows = shuffled_batch(seed, step, len(self.examples), self.config.schedule.batch)[places]
        randoms = [scan_random(seed, step, place) for place in places]
        tensors = {
            "images": stacked([self.cache.load(self.examples[row].scan.scan_id).image[None] for row in rows], device),
            "order": stacked([random.permutation(self.network.patches) for random in randoms], device),
        }
        return Batch(tensors, [draw(self.config.augmentation, random) for random in randoms])

    def losses(self, forward: Callable[..., Any], batch: Batch) -> dict[str, Tensor]:
        images = augment(batch.tensors["images"], batch.draws)
        visible, hidden = batch.tensors["order"].tensor_split([self.visible_patches], dim=1)
        actual = to_patches(images, self.architecture.patch).take_along_dim(hidden[..., None], dim=1)
        loss = reconstruction_loss(forward(images, visible, hidden), actual)
        return {"reconstruction": loss / self.config.schedule.batch}

    def end_epoch(self, epoch: int) -> EpochReport:
        """Draw the run's first scan, what the encoder sees of it and the reconstruction."""
        if not self.processes.is_first:
            return EpochReport()
        first = {name: tensor.to(self.processes.device) for name, tensor in self.prepare(0, range(1)).tensors.items()}
        image, (visible, hidden) = first["images"], first["order"].tensor_split([self.visible_patches], dim=1)
        with self.processes.autocast():
            predicted = self.network(image, visible, hidden)[0].float()
        voxels = to_patches(torch.arange(image.numel(), device=image.device).view_as(image), self.architecture.patch)
        views = image.flatten().repeat(3, 1)
        views[1, voxels[0, hidden[0]]], views[2, voxels[0, hidden[0]]] = -1, predicted
        return EpochReport(picture=_picture(views.view(3, *image.shape[2:]), is_synthetic(self.examples)))


def _picture(volumes: Tensor, synthetic: bool) -> NDArray[np.uint8]:
    """Lay three volumes side by side, each as its middle axial slice above its middle coronal one."""
    axial, coronal = volumes[:, volumes.shape[1] // 2], volumes[:, :, volumes.shape[2] // 2].flip(1)
    panels = torch.cat([axial, coronal], dim=1).transpose(0, 1).flatten(1)
    slices = Image.fromarray(((panels.clamp(-1, 1) + 1) * 127.5).to("cpu", torch.uint8).numpy())
    slices = ImageOps.scale(slices, PICTURE_WIDTH_PIXELS / slices.width, Image.Resampling.NEAREST)
    picture = ImageOps.expand(slices, (0, CAPTION_HEIGHT_PIXELS, 0, 0), fill=255)
    for column, caption in enumerate(["Synthetic scan" if synthetic else "Scan", "Seen", "Reconstructed"]):
        ImageDraw.Draw(picture).text((column * picture.width // 3 + 4, 2), caption, fill=0)
    return np.array(picture)
