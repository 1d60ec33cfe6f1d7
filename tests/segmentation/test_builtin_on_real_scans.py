import functools

import numpy as np
import pytest

from lungevaty.core.anatomy import Side
from lungevaty.core.errors import ScanRefusedError
from lungevaty.core.geometry import bounding_box
from lungevaty.core.options import MaskScheme
from lungevaty.core.reasons import Reason
from lungevaty.core.scan import Scan
from lungevaty.imaging.reading import read_scan
from lungevaty.imaging.regrid import regrid
from lungevaty.segmentation.checks import check_lungs
from lungevaty.segmentation.morphology import dilate
from lungevaty.segmentation.segmenter import SegmenterSettings, find_lungs
from lungevaty.segmentation.torso import find_torso
from lungevaty.segmentation.user_mask import read_lung_mask
from tests.support.lungs import (
    dice,
    ellipsoid,
    faces_mm,
    lower_lobes,
    painted,
    with_frame,
    with_low_dose_noise,
    with_padding,
    worst_face_mm,
)

REFERENCES = {"lidc-0001": ("lobes.nii.gz", MaskScheme.LOBES), "lctsc-204": ("lungs.nii.gz", MaskScheme.LUNGS)}


@pytest.fixture(scope="module")
def with_reference(real_ct):
    @functools.lru_cache(1)
    def read(name):
        volume, (file, scheme) = read_scan(Scan(name, real_ct(name) / "dicom")), REFERENCES[name]
        labels = read_lung_mask(real_ct(name) / file, scheme, volume).labels
        return volume, np.uint8([0, 2, 2, 1, 1, 1])[labels] if scheme is MaskScheme.LOBES else labels

    return read


@pytest.mark.parametrize("noisy", [False, True])
@pytest.mark.parametrize("name", ["lctsc-204", "lidc-0001"])
def test_faces_lie_within_5_mm_and_dice_is_0_95(with_reference, name, noisy):
    volume, reference = with_reference(name)
    lungs = find_lungs(with_low_dose_noise(volume, 100) if noisy else volume, SegmenterSettings())
    assert worst_face_mm(lungs.labels, reference, volume.grid) <= 5
    assert dice(lungs.labels, reference) >= 0.95
    assert min(dice(lungs.labels == side.value, reference == side.value) for side in Side) > 0.93
    assert lungs.warnings == ()


@pytest.mark.parametrize("name", ["lidc-0001", "lctsc-204"])
def test_noise_and_padding_move_no_face_by_over_6_mm(with_reference, name):
    clean, _ = with_reference(name)
    expected = faces_mm(find_lungs(clean, SegmenterSettings()).labels, clean.grid)
    for volume in (
        with_low_dose_noise(clean, 150, air_offset_hu=30),
        with_low_dose_noise(clean, 250),
        with_frame(with_padding(clean, 3071), 0, pixels=64),
    ):
        lungs = find_lungs(volume, SegmenterSettings())
        assert faces_mm(lungs.labels, volume.grid) == pytest.approx(expected, abs=6)
        assert lungs.warnings == ()


@pytest.mark.parametrize("name", ["lctsc-204", "lidc-0001"])
def test_airless_lower_lobes_are_refused_unless_the_mask_holds_them(with_reference, name):
    clean, reference = with_reference(name)
    volume = painted(clean, lower_lobes(reference, spared=0.3), 30)
    with pytest.raises(ScanRefusedError, match="lungmask") as refusal:
        find_lungs(volume, SegmenterSettings())
    assert refusal.value.reason is Reason.LUNGS_HIDDEN
    torso = find_torso(volume)
    assert check_lungs(regrid(reference, volume.grid, torso.grid, order=0), MaskScheme.LUNGS, torso) == ()


def test_metal_behind_the_spine_is_not_taken_for_airless_lung(with_reference):
    volume, reference = with_reference("lidc-0001")
    _, rows, columns = bounding_box(reference)
    rods = ellipsoid(volume.grid, (0, rows.stop + 12, (columns.start + columns.stop) / 2), (np.inf, 14, 30))
    lungs = find_lungs(painted(volume, rods & (reference == 0), 3000), SegmenterSettings())
    assert worst_face_mm(lungs.labels, reference, volume.grid) <= 5


@pytest.mark.parametrize("disease", ["tumour on the ribs", "emphysema"])
def test_painted_disease_leaves_the_box_in_place(with_reference, disease):
    volume, reference = with_reference("lidc-0001")
    slices, rows, columns = bounding_box(reference)
    if disease == "emphysema":  # a mean of about -970 HU, as low as bowel gas
        volume = painted(volume, (reference == 1) & (volume.hu < -600), volume.hu // 4 - 750)
    else:
        tumour = ellipsoid(volume.grid, (slices.start + 45, rows.stop - 90, columns.start), 30)
        volume = painted(volume, tumour & (reference > 0), 30)
    assert worst_face_mm(find_lungs(volume, SegmenterSettings()).labels, reference, volume.grid) <= 5


@pytest.mark.parametrize("side", [1, 2])
def test_one_consolidated_lower_lobe_is_refused(with_reference, side):
    """Without the right one, the box of this scan's air ends 30 mm too high."""
    volume, reference = with_reference("lidc-0001")
    with pytest.raises(ScanRefusedError, match=r"lung holds no air at the back of its base.*lungmask"):
        find_lungs(painted(volume, lower_lobes(reference) & (reference == side), 30), SegmenterSettings())


@pytest.mark.parametrize("slope", [0, 0.8], ids=["apices", "upper lobes"])
@pytest.mark.parametrize("name", ["lctsc-204", "lidc-0001"])
def test_airless_tops_of_both_lungs_are_refused(with_reference, name, slope):
    volume, reference = with_reference(name)
    slices, rows, _ = bounding_box(reference)
    below_mm = (slices.stop - np.arange(len(reference)))[:, None, None] * volume.grid.spacing_mm[0]
    forwards_mm = (rows.stop - np.arange(reference.shape[1]))[:, None] * volume.grid.spacing_mm[1]
    with_rim = dilate(reference > 0, (1, 3, 3)) & (volume.hu < 0) | (reference > 0)
    with pytest.raises(ScanRefusedError, match=r"air at its apex.*lungmask"):
        find_lungs(painted(volume, with_rim & (below_mm < 35 + slope * forwards_mm), 30), SegmenterSettings())
