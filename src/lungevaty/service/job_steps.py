"""What worker processes do for a job, before and after the network. Only they open a stranger's files."""

import hashlib
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from lungevaty.batch.tasks import digest
from lungevaty.core.errors import ScanRefusedError
from lungevaty.core.prediction import Refusal
from lungevaty.core.reasons import Caution
from lungevaty.core.scan import Scan
from lungevaty.imaging.dicom.choice import standing
from lungevaty.imaging.dicom.pixels import read_slices
from lungevaty.imaging.dicom.series_reading import chosen_in, find_study
from lungevaty.imaging.volume_files import is_volume_file
from lungevaty.inference.steps import Scored
from lungevaty.reports.pictures import summary_picture
from lungevaty.reports.record import write_record
from lungevaty.service.ark_attention import save_attention
from lungevaty.service.dicom_results import images_behind
from lungevaty.service.intake import flush_tree
from lungevaty.service.job import ATTENTION, EMBEDDING, PICTURE, RECORD, Basis, Job, Origin
from lungevaty.service.sorting import closing_archives, only_study


class Survey(NamedTuple):
    study: Scan | Refusal | None  # None if nothing has come that could replace the job's score
    basis: Basis | None = None
    earlier: Basis | None = None  # what the job's score was made from


def warm_up() -> None:
    """Make a new worker import this module, so that the first job does not wait for that."""


def tidily(work: Callable[[Any], Any], value: Any) -> Any:
    """Do a step, and leave no file open. Warnings about malformed headers would put their values in the log."""
    with closing_archives(), warnings.catch_warnings(action="ignore"):
        return work(value)


def ignoring_task(work: Callable[[], Any], _: object) -> Any:
    return work()


def survey(job: Job, reports: Sequence[Path]) -> Survey:
    """Find what to score. `reports` are the structured reports that were made for the job so far."""
    study = only_study(job)
    basis = basis_of(job, study) if isinstance(study, Scan) else None
    if not (job.result and job.result.is_scored):
        return Survey(study, basis)
    own_series = Scan(job.labels.scan_id, job.images, job.labels.patient_id, job.row["series_uid"])
    earlier = job.result.basis or _basis_in_format_1(job, own_series, reports)
    if isinstance(study, Refusal):
        return Survey(study)
    if earlier is None:
        return Survey(study if Caution.THICK_SLICES in job.row["warnings"] else None, basis)
    if basis is None or basis.supersedes(earlier):  # in the first case, another series may step in
        return Survey(study, basis, earlier)
    # A series that is only as good replaces nothing, and must not hide that the scored one has changed.
    basis = basis_of(job, own_series) if study.series_uid != own_series.series_uid else None
    if basis and basis.supersedes(earlier):
        return Survey(replace(own_series, extra={name: job.row.get(name, "") for name in study.extra}), basis, earlier)
    return Survey(None)


def basis_of(job: Job, scan: Scan) -> Basis | None:
    """Return None for a volume file, and for a series that cannot be read."""
    if is_volume_file(str(scan.path)):
        return None
    try:
        stack = chosen_in(find_study(scan)).stacks[0]
        basis = Basis(stack.series.uid, len(stack.slices), standing(stack))
        if not job.is_dicom:  # an upload's images never change
            return basis
        voxels = hashlib.sha256(np.ascontiguousarray(read_slices(stack.slices)).data)
    except ScanRefusedError:
        return None
    voxels.update(stack.grid.affine.tobytes())
    return replace(basis, uids=digest([one.header.instance_uid for one in stack.slices]), voxels=voxels.hexdigest())


def _basis_in_format_1(job: Job, series: Scan, reports: Sequence[Path]) -> Basis | None:
    """It was not recorded, but can be worked out while the images are here. Whether they have changed is unknown."""
    held = basis_of(job, series)
    is_whole = held and reports and held.images >= len(images_behind(reports[-1]))
    return replace(held, voxels="") if held and is_whole else None


def save_outputs(job: Job, scored: Scored) -> None:
    """Keep what the job's pages, risks and DICOM picture are made from, so that the network need never run again."""
    folder, prediction = job.result_folder, scored.prediction
    folder.mkdir(parents=True)
    np.save(folder / EMBEDDING, prediction.embedding)
    if job.origin is Origin.ARK:
        save_attention(folder / ATTENTION, prediction, scored.scan_grid)
    if scored.overview:
        write_record(folder / RECORD, prediction, scored.overview)
        if job.is_dicom:
            Image.fromarray(summary_picture(prediction, scored.overview)).save(folder / PICTURE, compress_level=1)
    flush_tree(folder)
