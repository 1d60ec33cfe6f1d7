"""The built-in segmenter on a phantom, made harder in one way at a time."""

from dataclasses import replace

import numpy as np
import pytest

from lungevaty.core.anatomy import Lobe, Side
from lungevaty.core.errors import ScanRefusedError
from lungevaty.core.geometry import Grid, bounding_box
from lungevaty.core.options import MaskScheme
from lungevaty.core.reasons import Caution, Reason
from lungevaty.core.volume import Volume
from lungevaty.demo.cohort import SPACING_MM
from lungevaty.demo.phantom import Nodule, make_phantom
from lungevaty.imaging.regrid import regrid
from lungevaty.segmentation.checks import check_lungs
from lungevaty.segmentation.morphology import dilate
from lungevaty.segmentation.segmenter import MaskDetail, SegmenterSettings, find_lungs
from lungevaty.segmentation.torso import find_torso
from tests.support.lungs import (
    cut,
    dice,
    ellipsoid,
    faces_mm,
    lower_lobes,
    painted,
    with_frame,
    with_low_dose_noise,
    with_noise,
    worst_face_mm,
)

PHANTOM = make_phantom(2)
VOLUME, GRID = PHANTOM.volume, PHANTOM.volume.grid
SIDES = np.uint8([0, Side.LEFT, Side.LEFT, Side.RIGHT, Side.RIGHT, Side.RIGHT])[PHANTOM.lobes.labels]
LUNGS = SIDES > 0
BOX = bounding_box(LUNGS)
LEFT_MM, POSTERIOR_MM, SUPERIOR_MM = np.moveaxis(GRID.to_patient(np.moveaxis(np.indices(GRID.shape), 0, -1)), -1, 0)


def ball(superior_mm, posterior_mm, left_mm, radii_mm):
    return ellipsoid(GRID, GRID.to_indices((left_mm, posterior_mm, superior_mm)), np.array(radii_mm))


def found(volume):
    return find_lungs(volume, SegmenterSettings())


def refusal(volume):
    with pytest.raises(ScanRefusedError) as caught:
        found(volume)
    return caught.value


def assert_right(lungs, expected=SIDES, grid=GRID):
    assert worst_face_mm(lungs.labels, expected, grid) <= 5
    assert min(dice(lungs.labels == side, expected == side) for side in np.unique(expected)[1:]) >= 0.95


def in_field(radius_mm, padding_hu, left_mm=0):
    return painted(VOLUME, np.hypot(POSTERIOR_MM, LEFT_MM - left_mm) > radius_mm, padding_hu)


def with_foam_couch():
    """The back sinks into a foam of lung's density, in a closed shell."""
    air = (POSTERIOR_MM > 70) & (VOLUME.hu < -500) & ~LUNGS
    foam = (POSTERIOR_MM > 75) & (POSTERIOR_MM < 127) & (np.abs(LEFT_MM) < 168)
    return painted(painted(VOLUME, air, 100), air & foam, -870)


def with_gas_under_the_diaphragm():
    """A colon full of gas, behind a diaphragm one slice thick that has a hole in it."""
    under = ball(-110, 0, 72, (35, 35, 30)) & ~LUNGS
    colon = (under & ~np.roll(LUNGS, -1, axis=0)) | (under & ball(0, 0, 72, (np.inf, 4, 4)))
    return painted(VOLUME, colon, -990)


def with_solid_couch():
    """A thick board, which the patient touches at one end, and a tall gap of air above the rest of it."""
    board = (POSTERIOR_MM > 122) | ((POSTERIOR_MM > 90) & (SUPERIOR_MM > 140))
    return painted(VOLUME, board & (VOLUME.hu < -500), 150)


def with_arms_down():
    """Arms that touch the chest in front and the couch behind, round a pocket of air."""
    arms = (np.abs(LEFT_MM) > 164) | ((np.abs(LEFT_MM) > 120) & (np.abs(POSTERIOR_MM - 20) < 8))
    return painted(VOLUME, arms & (POSTERIOR_MM > 0) & (VOLUME.hu < -500) & ~LUNGS, 40)


APEX_MM, WIDTH_MM = SUPERIOR_MM[LUNGS].max(), LEFT_MM[LUNGS].max()
HARDER = {
    "as it is": lambda: VOLUME,
    "noise": lambda: with_noise(VOLUME, 60),
    "float values": lambda: replace(VOLUME, hu=VOLUME.hu + np.float32(0.25)),
    "padding of -2000": lambda: in_field(165, -2000),
    "padding of -3024 across the chest wall": lambda: in_field(150, -3024),
    "bright padding": lambda: in_field(165, 3071),
    "bright padding across the chest wall": lambda: in_field(150, 3071),
    "padding of zeros": lambda: in_field(150, 0),
    "padding of a value that tissue has": lambda: in_field(150, 77),
    "no noise at all": lambda: make_phantom(2, noise_hu=0).volume,
    "foam couch": with_foam_couch,
    "solid couch": with_solid_couch,
    "arms down": with_arms_down,
    "air that scatter has raised": lambda: painted(VOLUME, VOLUME.hu < -950, VOLUME.hu + 100),
    "emphysema everywhere": lambda: painted(VOLUME, LUNGS & (VOLUME.hu < -700), VOLUME.hu - 130),
    "bowel gas": with_gas_under_the_diaphragm,
    "tracheostomy": lambda: painted(VOLUME, ball(135, 0, 0, (8, np.inf, 8)) & (POSTERIOR_MM < -15), -1000),
    "open mouth": lambda: painted(VOLUME, (SUPERIOR_MM > 138) & (POSTERIOR_MM < 0) & (np.abs(LEFT_MM) < 30), -1000),
    "lungs that meet in front": lambda: painted(VOLUME, ball(30, -45, 0, (30, 10, 45)), -850),
    "tumour on the chest wall": lambda: painted(VOLUME, ball(-50, 0, WIDTH_MM, 35), 30),
    "tumour at the apex": lambda: painted(VOLUME, ball(APEX_MM, 0, 72, 35), 30),
    "consolidation": lambda: painted(VOLUME, ball(0, 30, -85, 35), 20),
    "ground glass": lambda: painted(VOLUME, LUNGS & (POSTERIOR_MM > 20) & (SUPERIOR_MM < 0), -420),
    "bullae": lambda: painted(VOLUME, LUNGS & (SUPERIOR_MM > 60), -995),
    "expiration": lambda: painted(VOLUME, LUNGS, np.maximum(VOLUME.hu, -600)),
}


@pytest.mark.parametrize("case", HARDER)
def test_both_lungs_are_found(case):
    lungs = found(HARDER[case]())
    assert_right(lungs)
    assert (lungs.scheme, lungs.warnings) == (MaskScheme.LUNGS, ())


@pytest.mark.parametrize(("noise_hu", "air_offset_hu"), [(150, 0), (150, 30), (250, 0)])
def test_low_dose_noise_leaves_the_box_in_place(noise_hu, air_offset_hu):
    phantom = make_phantom(2, spacing_mm=(2.5, 1.0, 1.0))
    lungs = found(with_low_dose_noise(phantom.volume, noise_hu, air_offset_hu))
    assert worst_face_mm(lungs.labels, phantom.lobes.labels, phantom.volume.grid) <= 6
    assert lungs.warnings == ()


@pytest.mark.parametrize(
    ("padding_hu", "frame_hu", "pixels"),
    [(-1024, 0, 1), (-1024, 0, 2), (-2000, 0, 20), (3071, 0, 20), (3071, -1024, 20)],
)
def test_a_frame_round_the_image_is_not_body(padding_hu, frame_hu, pixels):
    volume = with_frame(in_field(150, padding_hu), frame_hu, pixels)
    lungs = found(volume)
    assert faces_mm(lungs.labels, volume.grid) == pytest.approx(faces_mm(SIDES, GRID), abs=5)
    assert lungs.warnings == ()


@pytest.mark.parametrize("seed", range(25))
def test_the_demos_coarse_phantoms_keep_their_box(seed):
    cancer = Nodule(Lobe(seed % len(Lobe) + 1), radius_mm=22)
    phantom = make_phantom(seed, spacing_mm=SPACING_MM, nodules=[cancer])
    assert worst_face_mm(found(phantom.volume).labels, phantom.lobes.labels, phantom.volume.grid) <= 6


AIRLESS = {
    "both lower lobes": (lower_lobes(LUNGS), "Neither lung"),
    "the backs of both bases": (lower_lobes(LUNGS, spared=0.5), "Neither lung"),
    "a layer along the back": (LUNGS & (POSTERIOR_MM > 40), "Neither lung"),
    "the lower halves": (LUNGS & (SUPERIOR_MM < -20), "Neither lung"),
    "all but the top of one lung": ((SIDES == Side.LEFT) & (SUPERIOR_MM < 35), "The left lung"),
    "one lung and the other's lower lobe": ((SIDES == Side.LEFT) | lower_lobes(LUNGS), "Neither lung"),
}


@pytest.mark.parametrize("case", AIRLESS)
def test_airless_lung_that_hides_a_face_is_refused_but_a_mask_that_holds_it_is_not(case):
    airless, finding = AIRLESS[case]
    volume = painted(VOLUME, airless, 30)
    refused = refusal(volume)
    assert refused.reason is Reason.LUNGS_HIDDEN
    assert refused.message.startswith(finding)
    assert "--segmenter lungmask" in refused.message
    torso = find_torso(volume)
    assert check_lungs(regrid(SIDES, GRID, torso.grid, order=0), MaskScheme.LUNGS, torso) == ()


@pytest.mark.parametrize(("airless", "is_refused"), [(LUNGS, True), (SIDES == Side.LEFT, False), (False, False)])
def test_airless_apices_are_refused_but_one_clear_apex_fixes_the_top(airless, is_refused):
    ribs = dilate(LUNGS, (3, 0, 0)) & ~dilate(LUNGS, (1, 0, 0)) & (SUPERIOR_MM > APEX_MM - 40)
    volume = painted(painted(VOLUME, ribs, 500), airless & (SUPERIOR_MM > APEX_MM - 35), 30)
    if is_refused:
        assert refusal(volume).message.startswith("Neither lung holds air at its apex")
    else:
        assert worst_face_mm(found(volume).labels, LUNGS, GRID) <= 5


def test_coarse_pixels_do_not_put_the_lungs_at_the_edge():
    assert found(make_phantom(1, spacing_mm=(5.0, 7.0, 7.0)).volume).warnings == ()


def test_a_model_that_does_not_crop_is_given_airless_lungs():
    volume = painted(VOLUME, lower_lobes(LUNGS), 30)
    lungs = find_lungs(volume, SegmenterSettings(detail=MaskDetail.ROUGH))
    assert dice(lungs.labels, LUNGS & ~lower_lobes(LUNGS)) >= 0.95


def test_one_airless_base_is_refused_since_it_may_be_the_lower_one():
    refused = refusal(painted(VOLUME, lower_lobes(LUNGS, spared=0.6) & (SIDES == Side.LEFT), 30))
    assert (refused.reason, refused.message[:13]) == (Reason.LUNGS_HIDDEN, "The left lung")


@pytest.mark.parametrize("spacing_mm", [(5.0, 6.0, 6.0), (5.0, 1.0, 1.0), (0.7, 3.0, 3.0)])
def test_any_spacing_will_do(spacing_mm):
    phantom = make_phantom(3, spacing_mm=spacing_mm)
    lungs = found(phantom.volume)
    assert worst_face_mm(lungs.labels, phantom.lobes.labels, phantom.volume.grid) <= 5
    assert dice(lungs.labels, phantom.lobes.labels) >= 0.95


@pytest.mark.parametrize(
    ("place_mm", "share"),  # on the wall, only what lies within the rim of its dent can be told from the wall
    [((0, 0, -80), 0.99), ((-30, 0, WIDTH_MM - 10), 0.85), ((APEX_MM - 12, 0, 72), 0.5)],
)
def test_a_tumour_is_part_of_its_lung(place_mm, share):
    tumour = ball(*place_mm, 22) & LUNGS
    assert np.mean(found(painted(VOLUME, tumour, 30)).labels[tumour] == SIDES[tumour]) > share


def test_the_trachea_is_not_lung():
    assert not found(VOLUME).labels[(np.abs(LEFT_MM) < 10) & (SUPERIOR_MM > 40)].any()


def test_a_couch_in_front_as_when_prone_changes_nothing():
    assert_right(found(replace(VOLUME, hu=VOLUME.hu[:, ::-1])), SIDES[:, ::-1])


@pytest.mark.parametrize("side", Side)
def test_one_lung_is_found_with_a_warning(side):
    lungs = found(painted(VOLUME, LUNGS & (side != SIDES), 30))
    assert_right(lungs, SIDES * (side == SIDES))
    assert lungs.warnings == (Caution.ONE_LUNG,)


@pytest.mark.parametrize("padding_hu", [-1024, -2000, -3024, 3071])
def test_lungs_that_touch_the_field_of_view_are_found_with_a_warning(padding_hu):
    lungs = found(in_field(WIDTH_MM - 3, padding_hu))
    assert_right(lungs, SIDES * (np.hypot(POSTERIOR_MM, LEFT_MM) <= WIDTH_MM - 3))
    assert lungs.warnings == (Caution.LUNGS_AT_EDGE,)


@pytest.mark.parametrize(
    "box", [np.s_[: BOX[0].stop - 1, :, :], np.s_[BOX[0].start + 1 :, :, :], np.s_[:, :, BOX[2].start + 1 :]]
)
def test_lungs_that_touch_the_scans_edge_are_found_with_a_warning(box):
    volume = cut(VOLUME, box)
    lungs = found(volume)
    assert_right(lungs, SIDES[box], volume.grid)
    assert lungs.warnings == (Caution.LUNGS_AT_EDGE,)


@pytest.mark.parametrize(
    ("make", "where"),
    [
        (lambda: cut(VOLUME, np.s_[: BOX[0].stop - 12, :, :]), "top"),
        (lambda: cut(VOLUME, np.s_[BOX[0].start + 20 :, :, :]), "bottom"),
        (lambda: cut(VOLUME, np.s_[:, :, BOX[2].start + 12 : BOX[2].stop - 12]), "field of view"),
        (lambda: painted(VOLUME, SUPERIOR_MM > 60, -1024), "top"),
        (lambda: painted(VOLUME, SUPERIOR_MM > 60, 0), "top"),
        (lambda: in_field(100, -3024), "field of view"),
        (lambda: in_field(100, 3071), "field of view"),
        (lambda: in_field(125, -2000, left_mm=60), "field of view"),
    ],
)
def test_lungs_that_are_cut_off_are_refused(make, where):
    refused = refusal(make())
    assert (refused.reason, where in refused.message) == (Reason.LUNGS_CUT_OFF, True)


def head():
    skull = painted(painted(VOLUME, np.True_, -1000), ball(0, 0, 0, (115, 95, 75)), 40)
    sinuses = ball(-30, -60, 25, 18) | ball(-30, -60, -25, 18) | ball(-75, -20, 0, (40, 12, 15))
    return with_noise(painted(skull, sinuses, -990), 15)


def abdomen():
    colon = ball(0, -20, 85, (110, 30, 30)) | ball(0, -20, -85, (110, 30, 30)) | ball(80, -40, 0, (28, 28, 100))
    airways = (np.abs(LEFT_MM) < 80) & (np.abs(POSTERIOR_MM) < 40)
    return with_noise(painted(painted(VOLUME, LUNGS | airways, 30), colon, -985), 15)


@pytest.mark.parametrize(
    "make", [head, abdomen, lambda: painted(VOLUME, np.True_, -1000), lambda: painted(VOLUME, np.True_, 0)]
)
def test_a_scan_without_lungs_is_refused(make):
    assert refusal(make()).reason is Reason.NO_LUNGS


def test_lungs_of_an_impossible_size_are_refused():
    stretched = Volume(VOLUME.hu, Grid.canonical(GRID.shape, (5.0, 4.0, 4.0)))
    assert refusal(stretched).reason is Reason.IMPLAUSIBLE_LUNGS
