"""M3FM (Niu et al. 2025): an image encoder and a text encoder, whose tokens a task encoder reads for a question."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor, nn

from lungevaty.core.geometry import Grid, Shape, Triple, spanning
from lungevaty.core.outcome import YEARS
from lungevaty.core.sample import NetworkInput
from lungevaty.imaging.regrid import regrid, upright
from lungevaty.layers.patches import patch_grid, to_patches
from lungevaty.layers.transformer import GeluMlp, Linear, Transformer, tune_linear_layers
from lungevaty.models.m3fm.roberta import Roberta
from lungevaty.models.network import Network, ScanOutput

if TYPE_CHECKING:
    from lungevaty.models.m3fm.architecture import M3fmArchitecture

PATCH, HEADS, REGISTERS = 16, 16, 3
QUESTION = (0, 510, 39733, 5, 10665, 1668, 810, 81, 411, 107, 4, 2)  # Predict the lung cancer risk over six years.
NO_INFORMATION = (0, 3084, 3186, 335, 577, 4, 2)  # No patient information available.
_FIRST_PATCH = 1 + REGISTERS + 1  # after the question, the registers and the class token
_ATTENTION_SUBDIVISIONS = 2  # the lungs' patches do not line up, so their maps meet on a finer grid


class LungOutput(NamedTuple):
    logits: Tensor  # (years,)
    attention: Tensor  # (tokens,): the question's in the last block, averaged over heads
    pooled: Tensor  # (width,)


def size_code(width: int, patch_mm: Tensor) -> Tensor:
    """Return the sines and cosines that tell the network a patch's size along slices, rows and columns."""
    in_plane = width // 6
    bands = width // 2 - 2 * in_plane, in_plane, in_plane
    angles = [size * 10_000.0 ** (-torch.arange(n).double() / n) for size, n in zip(patch_mm, bands, strict=True)]
    return torch.cat([wave for angle in angles for wave in (angle.sin(), angle.cos())]).float()


class M3fm(Network):
    def __init__(self, architecture: "M3fmArchitecture", input_shape: Shape) -> None:
        super().__init__()
        width, text_width = architecture.width, architecture.text_width
        self.grid = slices, rows, columns = patch_grid(input_shape, PATCH)
        self.embed = Linear(PATCH**3, width)
        self.slice_positions = nn.Parameter(torch.zeros(slices, width))
        self.plane_positions = nn.Parameter(torch.zeros(rows * columns, width))
        self.class_token = nn.Parameter(torch.zeros(1, width))
        self.image_encoder = Transformer(width, architecture.image_depth, HEADS, GeluMlp, epsilon=1e-6)
        self.from_image = Linear(width, width)
        self.text_encoder = Roberta(text_width, architecture.text_depth)
        self.from_text = nn.Linear(text_width, width)
        self.from_question = nn.Linear(text_width, width)
        self.registers = nn.Parameter(torch.zeros(1, REGISTERS, width))
        self.task_encoder = Transformer(width, architecture.task_depth, HEADS, GeluMlp, epsilon=1e-6)
        self.hidden = nn.Linear(width, width)
        self.hidden_norm = nn.LayerNorm(width, eps=1e-12)
        self.hazards = nn.Linear(width, YEARS + 1)  # the last is the base

    def tune_for_inference(self, device: torch.device, dtype: torch.dtype) -> None:
        self.to(device)
        for part in self.embed, self.image_encoder, self.from_image, self.task_encoder.blocks[:-1]:
            tune_linear_layers(part, dtype)

    def score(self, scan: NetworkInput) -> ScanOutput:
        """Keep the larger score of each year. The embedding is the right lung's and the left's, or one lung's twice."""
        assert scan.scan_spacing_mm
        question, text = self.encode_texts(scan.text.tokens if scan.text else NO_INFORMATION)
        lungs = [
            self(self.encode_image(torch.from_numpy(image), scan.scan_spacing_mm), question, text)
            for image in scan.images
        ]
        scores = torch.stack([lung.logits for lung in lungs]).amax(dim=0).cpu().double().sigmoid()
        patches = slice(_FIRST_PATCH, _FIRST_PATCH + int(np.prod(self.grid)))
        maps = [lung.attention[patches].reshape(self.grid).cpu().numpy() for lung in lungs]
        embedding = torch.cat([lungs[0].pooled, lungs[-1].pooled]).cpu().numpy()
        return ScanOutput(scores.numpy(), *_on_one_grid(maps, scan.grids), embedding)

    def encode_texts(self, tokens: tuple[int, ...]) -> tuple[Tensor, Tensor]:
        """Return the question's one token and the clinical text's, as (1, tokens, width)."""
        with torch.autocast(self.registers.device.type, enabled=False):
            return self.from_question(self.text_encoder(QUESTION)[:, :1]), self.from_text(self.text_encoder(tokens))

    def encode_image(self, image: Tensor, scan_spacing_mm: Triple) -> Tensor:
        """Map (slices, rows, columns) to (1, 1 + patches, width), the class token first."""
        device = self.registers.device
        positions = (self.slice_positions[:, None] + self.plane_positions).flatten(0, 1)
        patches = self.embed(to_patches(image.to(device)[None, None], PATCH)) + positions
        code = size_code(positions.shape[1], PATCH * torch.tensor(scan_spacing_mm, dtype=torch.float64))
        return self.image_encoder(torch.cat([self.class_token[None], patches], dim=1) + code.to(device))

    def forward(self, image_tokens: Tensor, question: Tensor, text: Tensor) -> LungOutput:
        x = torch.cat([question, self.registers, self.from_image(image_tokens).float(), text], dim=1)
        x, last = self.task_encoder.through_blocks(x, stop=-1), self.task_encoder.blocks[-1]
        # Only the question's token goes on from here. That costs next to nothing, so it keeps float32.
        with torch.autocast(x.device.type, enabled=False):
            token, attention = last.first_token(x[0])  # type: ignore[operator]
            pooled = self.task_encoder.norm(token)
            hazards = self.hazards(self.hidden_norm(F.gelu(self.hidden(pooled))))
            return LungOutput(hazards[-1] + hazards[:-1].cumsum(dim=0), attention, pooled)


def _on_one_grid(maps: list[NDArray[np.float32]], grids: tuple[Grid, ...]) -> tuple[NDArray[np.float32], Grid]:
    """Return the lungs' attention as one density, in which each lung's run has the same weight."""
    patch_grids = [grid.resized(weights.shape) for grid, weights in zip(grids, maps, strict=True)]
    finer = patch_grids[0].resized(tuple(np.multiply(patch_grids[0].shape, _ATTENTION_SUBDIVISIONS).tolist()))
    target = upright(spanning([finer, *patch_grids]))
    moved = [regrid(weights, grid, target, order=0) for weights, grid in zip(maps, patch_grids, strict=True)]
    return np.mean([weights / weights.sum() for weights in moved], axis=0), target
