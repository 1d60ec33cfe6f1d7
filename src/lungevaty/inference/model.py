"""A model, loaded and ready to score."""

import dataclasses
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from lungevaty.batch.inputs import PathLike
from lungevaty.batch.tasks import Task
from lungevaty.core.adaptation import Adaptation
from lungevaty.core.downloads import DEFAULT_MODEL
from lungevaty.core.errors import ModelError
from lungevaty.core.options import MaskScheme, Precision, SegmenterName
from lungevaty.core.prediction import OWN_MASK, Prediction, Provenance
from lungevaty.core.reasons import Caution
from lungevaty.core.scan import Scan
from lungevaty.core.version import __version__
from lungevaty.hardware.core_groups import keep_to_usable_cores
from lungevaty.hardware.device import dtype_name, pick_device, pick_dtype
from lungevaty.imaging.discovery import find_scans
from lungevaty.imaging.in_memory import Image, open_image
from lungevaty.imaging.volume_files import is_volume_file
from lungevaty.inference.patient_inputs import check_used, text_of, with_adapted_risks
from lungevaty.inference.steps import Prepared, prepare
from lungevaty.layers.kernels import plain_attention
from lungevaty.layers.transformer import Block
from lungevaty.models.families import family_as_calibrated
from lungevaty.models.folder import open_model
from lungevaty.models.network import NetworkOutput
from lungevaty.models.sources import ModelSource, locate
from lungevaty.models.stored import StoredModel
from lungevaty.segmentation.segmenter import ensure_weights, segmenter_settings
from lungevaty.store.seen_patients import patients_seen_by
from lungevaty.tables.prediction_rows import RISK_INPUTS


class Model:
    """One network or an ensemble, on one device. It may be called from several threads."""

    def __init__(
        self,
        stored: StoredModel,
        device: torch.device,
        dtype: torch.dtype,
        paths: Sequence[Path] = (),
        *,
        tuned: bool = True,
    ) -> None:
        self.card = stored.card
        self.model_hash = stored.model_hash
        self.device = device
        self.precision = dtype_name(dtype)
        self._dtype, self._tuned = dtype, tuned  # untuned, it is plain PyTorch in float32 on the CPU
        self._paths, self._seen = paths, patients_seen_by(paths)
        if device.type == "cuda" and dtype == torch.float32:
            torch.backends.cudnn.allow_tf32 = False  # convolutions would otherwise keep only ten bits
        keep_to_usable_cores()
        self.networks = stored.networks()
        for network in self.networks:
            network.eval().requires_grad_(False)
            if tuned:
                network.tune_for_inference(device, dtype)

    def predict(
        self,
        scan: "Scan | PathLike | Image",
        *,
        affine: ArrayLike | None = None,
        mask: PathLike | None = None,
        mask_scheme: MaskScheme | str = MaskScheme.BINARY,
        segmenter: SegmenterName | str | None = None,
        segmenter_weights: PathLike | None = None,
        clinical: Mapping[str, object] | None = None,
        priors: Sequence[Prediction] = (),
    ) -> Prediction:
        """Score one study, or raise ScanRefusedError.

        `scan` is a DICOM folder or zip, a volume file, a SimpleITK or nibabel image, or an array of HU with its
        `affine` in nibabel's convention. `clinical` holds the patient's values under the clinical table's column
        names, and `priors` the same patient's earlier predictions.
        """
        family, calibration = family_as_calibrated(self.card), self.card.calibration
        check_used(family, calibration, clinical=bool(clinical), priors=bool(priors))
        image = None if isinstance(scan, Scan | str | os.PathLike) and affine is None else open_image(scan, affine)
        if not isinstance(scan, Scan):
            scan = _with_headers(Path(scan)) if isinstance(scan, str | os.PathLike) else Scan("image")
        if mask is not None:
            scan = dataclasses.replace(scan, mask=Path(mask), mask_scheme=MaskScheme(mask_scheme))
        values = {name: "" if value is None else str(value) for name, value in (clinical or {}).items()}
        scan = dataclasses.replace(scan, extra={**scan.extra, **values})
        name = segmenter or self.card.segmenter
        settings = segmenter_settings(name, segmenter_weights, str(self.device), self.precision)
        if not scan.mask:
            ensure_weights(settings)
        task = Task(scan, "", text_of(values, family, next(iter(self._paths), Path(family.name))))
        prediction = self.score(prepare(self.card.recipe, settings, False, task, image))
        return (
            with_adapted_risks(prediction, calibration, priors) if isinstance(calibration, Adaptation) else prediction
        )

    def score(self, prepared: Prepared) -> Prediction:
        """Score what this model's recipe made of a scan. An adapted model's risks are those of the scores alone."""
        with self.inference():
            outputs = [network.score(prepared.input) for network in self.networks]
        scores = np.mean([output.scores for output in outputs], axis=0)
        if not (scores >= 0).all():
            raise ModelError("The model's scores are not numbers, so its weights must be damaged.")
        applies = {
            Caution.OTHER_SEGMENTER: prepared.segmenter not in (self.card.segmenter, OWN_MASK),
            Caution.SYNTHETIC_MODEL: self.card.synthetic,
        }
        seen = self._seen.cautions(prepared.scan.patient_id)
        calibration = self.card.calibration
        return Prediction(
            scan=prepared.scan,
            scores=tuple(scores.tolist()),
            risks=None if calibration is None else tuple(calibration.risks(scores).tolist()),
            warnings=(*prepared.input.warnings, *filter(applies.get, applies), *seen),
            provenance=Provenance(self.model_hash, str(prepared.segmenter), self.precision, __version__),
            attention=np.mean([output.attention for output in outputs], axis=0),
            attention_grid=outputs[0].attention_grid,
            embedding=np.concatenate([output.embedding for output in outputs]),
            message=prepared.message,
            columns={**prepared.columns, **({RISK_INPUTS: "score"} if isinstance(calibration, Adaptation) else {})},
        )

    def run(self, images: Tensor) -> list[NetworkOutput]:
        """Return each member's raw output for (batch, 1, superior, posterior, left)."""
        with self.inference():
            images = images.to(self.device)
            return [network(images) for network in self.networks]

    def compile(self) -> None:
        """On a GPU, fuse the small operations of each transformer block. The next scan takes much longer."""
        for network in self.networks:
            for block in network.modules():
                if isinstance(block, Block):
                    block.compile()

    @contextmanager
    def inference(self) -> Iterator[None]:
        """The context in which the networks run."""
        with (
            nullcontext() if self._tuned else plain_attention(),
            torch.inference_mode(),
            torch.autocast(self.device.type, torch.bfloat16, enabled=self._dtype == torch.bfloat16),
        ):
            yield


def load_model(
    path: ModelSource = DEFAULT_MODEL, *, device: str = "auto", precision: Precision | str = Precision.AUTO
) -> Model:
    """Load a model folder, published weights, or the model named "lungevaty" or "sybil". A list makes an ensemble."""
    chosen = pick_device(device)
    dtype, paths = pick_dtype(precision, chosen), locate(path)
    return Model(open_model(paths), chosen, dtype, paths)


def _with_headers(path: Path) -> Scan:
    """Return the one study at a path as `predict` would find it. Reading anything else says what is wrong with it."""
    found = None if is_volume_file(path.name) or not path.exists() else find_scans([path])
    if found and len(found.scans) == 1 and not found.refusals:
        return dataclasses.replace(found.scans[0], scan_id=path.name)
    return Scan(path.name, path)
