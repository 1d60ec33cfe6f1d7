"""Which images of a study are scored. Every case must hold for a folder, and again through inspect's manifest."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pydicom
import pytest
from pydicom import uid

from lungevaty.batch.loading import read_with_lungs
from lungevaty.core.errors import ScanRefusedError
from lungevaty.core.reasons import Caution, Reason
from lungevaty.core.scan import Scan
from lungevaty.core.volume import Volume
from lungevaty.demo.phantom import make_phantom
from lungevaty.imaging.dicom.choice import outranks, standing
from lungevaty.imaging.dicom.series_reading import chosen_in, find_study
from lungevaty.imaging.dicom.wording import kind_of
from lungevaty.imaging.discovery import find_scans, scan_of, study_files
from lungevaty.imaging.volume_files import write_nifti
from lungevaty.segmentation.segmenter import SegmenterSettings
from lungevaty.tables.manifest import read_manifest, write_manifest
from tests.support.exports import (
    assert_same,
    breathed_out,
    chest,
    edit,
    export,
    merge_into_enhanced,
    moved,
    slices_of,
    transcode,
    zipped,
)

THIN = chest(0, (2.5, 6.0, 5.6))
STUDY = {"StudyInstanceUID": "1.2"}
ONE_SERIES = {**STUDY, "SeriesInstanceUID": "1.2.3"}


def outcome(path):
    """Return the one row's volume or refusal, having checked that the folder and its manifest agree on it."""

    def load(scan):
        try:
            return read_with_lungs(scan, SegmenterSettings())[0]
        except ScanRefusedError as refusal:
            return refusal

    found = find_scans([path])
    (row,) = [*found.scans, *found.refusals]
    write_manifest(manifest := path.parent / f"{path.name}-out" / "manifest.csv", [scan_of(row)])
    direct, listed = load(Scan("scan", path)), load(*read_manifest(manifest))
    if isinstance(direct, Volume):
        assert_same(listed, direct)
        assert (found.refusals, listed.warnings, listed.series_uid) == ([], direct.warnings, direct.series_uid)
    else:
        assert listed.reason == direct.reason
    assert listed.message == direct.message
    return listed


def assert_refused(path, reason, words=""):
    refusal = outcome(path)
    assert (getattr(refusal, "reason", None), words in refusal.message) == (reason, True), refusal.message


def assert_scored(path, expected, lesser=False):
    volume = outcome(path)
    assert_same(volume, expected)
    assert (Caution.LESSER_SERIES in volume.warnings) == lesser, volume.message
    return volume


def kind(image_type, rescale_type="", description="", derivation="", technique=""):
    values = image_type.replace("/", "\\"), technique, rescale_type, derivation, description
    return kind_of(*(value.encode() for value in values))


@pytest.mark.parametrize(
    "words",
    [
        ("DERIVED/SECONDARY/AXIAL/MIP",),
        ("ORIGINAL/PRIMARY/AXIAL/CT_SOM5 MIP",),
        ("DERIVED/SECONDARY/MPR/CSA MIP THIN/CSAPARALLEL",),
        ("derived/secondary/reformatted/MinIP",),
        ("DERIVED/SECONDARY/AXIAL/HELIX/MIN_IP",),
        ("DERIVED/PRIMARY/VOLUME/MAXIMUM",),
        ("DERIVED/SECONDARY/PJN",),
        ("DERIVED/PRIMARY/VOLUME/NONE", "HU", "", "", "MAX_IP"),
        ("DERIVED/SECONDARY/AXIAL", "", "Lung 5.0 MIP ax"),
        ("DERIVED/SECONDARY/PROCESSED", "", "t-MaxIP"),
        ("", "", "THINMIP_5"),
        ("ORIGINAL/PRIMARY/AXIAL", "", "", "Maximum intensity projection"),
    ],
    ids=str,
)
def test_the_words_for_a_projection(words):
    assert kind(*words).unfit[0] == Reason.PROJECTION


@pytest.mark.parametrize(
    "words",
    [
        *(("ORIGINAL/PRIMARY/AXIAL", unit) for unit in ("100ug/cm3", "mg/ml", "MGML", "Z_EFF", "10^-2 Z", "ED", "PCT")),
        *((f"DERIVED/PRIMARY/AXIAL/{label}", "HU") for label in ("GSI MD", "IODINE", "MAT_SPECIFIC", "DE_VNC")),
        *((f"ORIGINAL/PRIMARY/AXIAL/{label}",) for label in ("EFF_ATOMIC_NUM", "ELECTRON_DENSITY", "GSI EFFZ")),
        *(("DERIVED/SECONDARY/AXIAL", "HU", name) for name in ("Iodine(Water)", "Z Effective", "iodine no water")),
    ],
    ids=str,
)
def test_the_words_for_a_material_map(words):
    assert kind(*words).unfit[0] == Reason.NOT_HU


@pytest.mark.parametrize(
    "words",
    [
        *(
            ("ORIGINAL/PRIMARY/AXIAL", unit)
            for unit in ("", "HU", "hu ", "H.U.", "US", "Hounsfield Unit", "Houndsfield Unit")
        ),
        *((f"ORIGINAL/PRIMARY/AXIAL/{label}",) for label in ("CT_SOM5 SPI", "HELIX", "VMI", "GSI MONO", "ME70KEV")),
        ("DERIVED/SECONDARY/REFORMATTED/AVERAGE", "HU", "Ave-IP(10)"),
        ("DERIVED/PRIMARY/AXIAL/CT_SOM5 MPR", "", "Thorax with iodine contrast, MIPAV"),
        ("DERIVED/PRIMARY/AXIAL", "", "Chest", "Lossless JPEG compression, selection value 1, maximum ratio 2.3"),
        ("ORIGINAL/PRIMARY/AXIAL", "", "Chest + MIP 1.0 B60f"),
    ],
    ids=str,
)
def test_the_words_of_good_scans(words):
    assert not kind(*words).unfit


@pytest.mark.parametrize(
    ("tags", "reason"),
    [
        ({"ImageType": ["ORIGINAL", "PRIMARY", "AXIAL", "MIP"]}, Reason.PROJECTION),
        ({"RescaleType": "MGML"}, Reason.NOT_HU),
    ],
)
def test_projections_and_maps_are_never_scored_and_block_nothing(tmp_path, tags, reason):
    export(tmp_path / "other", THIN, **ONE_SERIES, **tags)
    assert_refused(tmp_path, reason)
    files = export(tmp_path / "good", **ONE_SERIES)  # even under one UID
    assert_scored(tmp_path, chest())
    files[30].unlink()
    assert_refused(tmp_path, Reason.MISSING_SLICES)


@pytest.mark.parametrize("squeeze", [1.12, 1.5])
def test_inspiration_comes_before_thinness_origin_and_number(tmp_path, squeeze):
    export(tmp_path / "out", breathed_out(THIN, squeeze), **STUDY, SeriesNumber=1)
    export(tmp_path / "in", **STUDY, SeriesNumber=2, ImageType=["DERIVED", "SECONDARY", "AXIAL"])
    assert_scored(tmp_path, chest())
    assert "expiration" in find_scans([tmp_path]).rejected[0].message


def test_inspiration_wins_on_a_moved_table_and_where_its_lungs_reach_the_scans_end(tmp_path):
    export(tmp_path / "out", moved(breathed_out(THIN, 1.4), 700), **STUDY, SeriesNumber=1)
    export(tmp_path / "in", slices_of(THIN, slice(32, None)), **STUDY, SeriesNumber=2)
    (scan,) = find_scans([tmp_path]).scans
    assert scan.path.name == "in"


def test_noise_and_gas_in_the_bowel_are_not_a_fuller_breath(tmp_path):
    gassy = chest().hu[:1].copy()
    gassy[:, 14:26, 22:40] = -1000
    hu = np.concatenate([np.repeat(gassy, 60, axis=0), chest().hu])
    export(tmp_path / "trunk", Volume(hu, chest().grid.subgrid(hu.shape, (-60, 0, 0))), **STUDY)
    noisy = np.maximum(THIN.hu + np.random.default_rng(0).normal(0, 120, THIN.hu.shape), -1024)
    export(tmp_path / "sharp", replace(THIN, hu=noisy), **STUDY)
    assert [scan.path.name for scan in find_scans([tmp_path]).scans] == ["sharp"]


def test_a_field_of_view_that_grazes_the_lungs_is_not_an_emptier_breath(tmp_path):
    columns = np.flatnonzero(make_phantom(0, spacing_mm=(2.5, 6.0, 5.6)).lobes.labels.any(axis=(0, 1)))
    hu = THIN.hu[:, :, columns[0] : columns[-1] + 1]
    export(tmp_path / "tight", Volume(hu, THIN.grid.subgrid(hu.shape, (0, 0, columns[0]))), **STUDY)
    export(tmp_path / "wide", **STUDY)
    assert [scan.path.name for scan in find_scans([tmp_path]).scans] == ["tight"]


def count_on(image, index):
    image.InstanceNumber = 1000 - index


@pytest.mark.parametrize("offset_mm", [0, 0.8, 2.5])
@pytest.mark.parametrize(
    ("tags", "change"),
    [({"AcquisitionNumber": 2}, None), ({"AcquisitionTime": "120030"}, None), ({}, count_on)],
    ids=["numbered", "timed", "counted"],
)
def test_two_breath_holds_in_one_series_are_never_interleaved(tmp_path, offset_mm, tags, change):
    export(tmp_path / "a", moved(breathed_out(chest()), offset_mm), **ONE_SERIES)
    files = export(tmp_path / "b", **ONE_SERIES, **tags)
    edit(
        files,
        lambda image, index: setattr(image, "SOPInstanceUID", f"1.9.{index}") or (change and change(image, index)),
    )
    assert_scored(tmp_path, chest())


def test_breath_holds_that_no_header_tells_apart_are_refused_by_their_pixels(tmp_path):
    hu = THIN.hu.copy()
    hu[1::2] = breathed_out(THIN).hu[1::2]
    export(tmp_path / "series", replace(THIN, hu=hu))
    assert_refused(tmp_path / "series", Reason.INTERLEAVED)
    write_nifti(tmp_path / "converted.nii", hu, THIN.grid)
    assert_refused(tmp_path / "converted.nii", Reason.INTERLEAVED)


@pytest.mark.parametrize("tags", [{"AcquisitionNumber": 2}, {"PixelSpacing": [7, 7]}], ids=str)
def test_a_longer_phase_over_the_abdomen_in_the_same_series(tmp_path, tags):
    hu = np.concatenate([np.repeat(THIN.hu[:1], 100, axis=0), THIN.hu[:30]])
    export(tmp_path / "portal", Volume(hu, THIN.grid.subgrid(hu.shape, (-100, 0, 0))), **ONE_SERIES, **tags)
    export(tmp_path / "arterial", **ONE_SERIES)
    assert_scored(tmp_path, chest())


@pytest.mark.parametrize("slices_each", [1, 4, 30])
def test_acquisitions_that_follow_on_are_one_stack(tmp_path, slices_each):
    def number(image, index):
        image.AcquisitionNumber, image.AcquisitionTime = index // slices_each, f"1200{index // slices_each:02}"

    edit(export(tmp_path)[::-1], number)
    assert_scored(tmp_path, chest())


def test_a_few_slices_at_expiration_that_are_only_numbered_later_are_left_out(tmp_path):
    extra = export(tmp_path / "out", moved(slices_of(breathed_out(chest()), slice(20, 50, 10)), 2), **ONE_SERIES)
    edit(extra, lambda image, index: image.update({"InstanceNumber": 61 + index, "SOPInstanceUID": f"1.9.{index}"}))
    export(tmp_path / "in", **ONE_SERIES)
    assert_scored(tmp_path, chest())


def test_two_acquisitions_in_one_enhanced_file(tmp_path):
    files = export(tmp_path / "out", breathed_out(chest())) + export(tmp_path / "in")
    assert_scored(merge_into_enhanced(files, tmp_path / "both.dcm"), chest())


@pytest.mark.parametrize("lost", [[1], [117], [2, 3, 4, 5, 116, 118]], ids=str)
def test_slices_lost_clear_of_the_lungs_change_nothing_in_them(tmp_path, lost):
    files = export(tmp_path, THIN)
    for index in lost:
        files[index].unlink()
    volume = outcome(tmp_path)
    assert (volume.grid.matches(THIN.grid), volume.warnings, "clear of the lungs" in volume.message) == (True, (), True)
    np.testing.assert_array_equal(np.delete(volume.hu, lost, axis=0), np.delete(THIN.hu, lost, axis=0))


def test_a_slice_lost_at_the_lungs_edge_or_in_the_crops_margin_is_refused(tmp_path):
    export(tmp_path / "clean", THIN)
    lungs = read_with_lungs(Scan("scan", tmp_path / "clean"), SegmenterSettings())[1]
    bottom, top = np.flatnonzero(lungs.labels.any(axis=(1, 2)))[[0, -1]]
    for index in (bottom - 1, top, top + 1):
        export(tmp_path / str(index), THIN)[index].unlink()
        assert_refused(tmp_path / str(index), Reason.MISSING_SLICES, f"{THIN.grid.to_patient([index - 1, 0, 0])[2]:g}")


@pytest.mark.parametrize(("step_mm", "number"), [(7.5, 1), (4.1, 2)])
def test_a_coarser_step_below_the_lungs_neither_refuses_nor_blurs(tmp_path, step_mm, number):
    hu = np.repeat(THIN.hu[:1], 25, axis=0)
    below = THIN.grid.subgrid(hu.shape, (-25 * step_mm / 2.5, 0, 0), (step_mm / 2.5, 1, 1))
    export(tmp_path / "abdomen", Volume(hu, below), **ONE_SERIES, AcquisitionNumber=number)
    export(tmp_path / "chest", THIN, **ONE_SERIES, AcquisitionNumber=1)
    volume = outcome(tmp_path)
    assert volume.warnings == ()
    np.testing.assert_array_equal(volume.hu[-len(THIN.hu) :], THIN.hu)


def test_a_coarser_step_through_the_lungs_is_refused(tmp_path):
    for index, file in enumerate(export(tmp_path, THIN)[:60]):
        if index % 3:
            file.unlink()
    assert_refused(tmp_path, Reason.THICK_SLICES, "7.5 mm")


def cut_short(files):
    files[51].write_bytes(files[51].read_bytes()[:-100])


def undecodable(files):
    transcode(files[51:52], uid.JPEGLSLossless)
    cut_short(files)


DAMAGE = {
    "cut short": (cut_short, "0052.dcm"),
    "emptied": (lambda files: files[51].write_bytes(b""), "0052.dcm"),
    "all cut short": (lambda files: [file.write_bytes(file.read_bytes()[:2000]) for file in files], "0001.dcm"),
    "undecodable": (undecodable, "0052.dcm"),
    "broken off": (lambda files: [file.unlink() for file in files[70:]], "stops short"),
    "barely begun": (lambda files: [file.unlink() for file in files[:-15]], "stops short"),
    "a hole": (lambda files: files[51].unlink(), "missing between"),
    "no intercept": (lambda files: edit(files[51:52], RescaleIntercept=None), "RescaleIntercept"),
    "out of line": (lambda files: edit(files[51:52], ImagePositionPatient=[0, 0, -21.25]), "to one side"),
}


@pytest.mark.parametrize(("damage", "words"), DAMAGE.values(), ids=DAMAGE)
def test_a_lesser_series_is_scored_with_a_warning_that_names_the_damage(tmp_path, damage, words):
    export(tmp_path / "thick", **STUDY, SeriesInstanceUID="1.2.5", SeriesNumber=5)
    damage(export(tmp_path / "thin", THIN, **STUDY, SeriesNumber=3))
    volume = assert_scored(tmp_path, chest(), lesser=True)
    assert (volume.series_uid, "series 3" in volume.message, words in volume.message) == ("1.2.5", True, True)


def test_damage_is_told_only_if_it_changed_the_choice(tmp_path):
    export(tmp_path / "a" / "thin", THIN, **STUDY)
    cut_short(export(tmp_path / "a" / "thick", **STUDY))
    cut_short(export(tmp_path / "a" / "expiration", breathed_out(chest(0, (2.0, 6.0, 5.6))), **STUDY))
    assert_scored(tmp_path / "a", THIN)
    export(tmp_path / "b" / "expiration", breathed_out(THIN), **STUDY)
    export(tmp_path / "b" / "thick", **STUDY)[30].unlink()
    assert_scored(tmp_path / "b", breathed_out(THIN), lesser=True)
    export(tmp_path / "c" / "twin", **STUDY, SeriesNumber=2)
    export(tmp_path / "c" / "first", **STUDY, SeriesNumber=1)[30].unlink()
    assert_scored(tmp_path / "c", chest(), lesser=True)


def test_a_damaged_chest_beside_a_neck_is_refused_for_its_damage(tmp_path):
    cut_short(export(tmp_path / "chest", **STUDY))
    export(tmp_path / "neck", slices_of(THIN, slice(70, None)), **STUDY)
    assert_refused(tmp_path, Reason.UNREADABLE, "0052.dcm")


@pytest.mark.parametrize("layout", ["folders", "flat", "zip"])
def test_the_next_series_is_tried_from_a_manifest_whatever_the_layout(tmp_path, layout):
    undecodable(export(tmp_path / "in" / "thin", THIN, **STUDY, ConvolutionKernel="B60f"))
    export(tmp_path / "in" / "thick", **STUDY, ConvolutionKernel="B30f")
    if layout == "flat":
        for file in list((tmp_path / "in").glob("*/*")):
            file.rename(tmp_path / "in" / f"{file.parent.name}{file.name}")
    path = zipped(tmp_path / "in", tmp_path / "in.zip") if layout == "zip" else tmp_path / "in"
    volume = assert_scored(path, chest(), lesser=True)
    assert (volume.columns["kernel"], volume.columns["thickness_mm"]) == ("B30f", "5")


def test_no_series_stands_in_for_one_that_the_user_named_or_masked_or_for_another_patients(tmp_path):
    undecodable(export(tmp_path / "thin", THIN, **ONE_SERIES))
    others = export(tmp_path / "thick", **STUDY)
    (scan,) = find_scans([tmp_path]).scans
    write_nifti(tmp_path / "mask.nii", THIN.hu < -500, THIN.grid)
    masked, named = replace(scan, mask=tmp_path / "mask.nii"), Scan("scan", tmp_path, series_uid="1.2.3")
    for one in (masked, named, scan):
        if one is scan:
            edit(others, PatientID="someone else")
        with pytest.raises(ScanRefusedError, match=r"0052\.dcm"):
            read_with_lungs(one, SegmenterSettings())


def scatter(files, *keywords):
    def renew(image, index):
        image.update({keyword: uid.generate_uid(entropy_srcs=[str(files[index]), keyword]) for keyword in keywords})

    edit(files, renew)
    return files


@pytest.mark.parametrize("own_folders", [False, True])
@pytest.mark.parametrize("keywords", [["SeriesInstanceUID"], ["SeriesInstanceUID", "StudyInstanceUID"]], ids=str)
def test_slices_with_a_uid_each_make_one_row(tmp_path, keywords, own_folders):
    scout = export(tmp_path / "scout", slices_of(chest(), slice(1)), **STUDY, ImageType="LOCALIZER")
    for file in scatter(export(tmp_path / "axial", **STUDY) + scout, *keywords):
        if own_folders:
            (folder := tmp_path / pydicom.dcmread(file).SeriesInstanceUID).mkdir()
            file.rename(folder / "1.dcm")
    assert "UIDs of its own" in assert_scored(tmp_path, chest()).message


def test_scattered_slices_of_two_patients_or_visits_are_never_mixed(tmp_path):
    visits = {
        "a": ("A", 0, ""),
        "b": ("B", 1, ""),
        "a again": ("A", 2, ""),
        "c": ("C", 3, "1200"),
        "d": ("D", 4, "1200"),
    }
    for name, (patient, seed, time) in visits.items():
        scatter(
            export(tmp_path / name, chest(seed), PatientID=patient, StudyTime=time),
            "SeriesInstanceUID",
            "StudyInstanceUID",
        )
    scans = find_scans([tmp_path]).scans
    assert {scan.path.name: scan.patient_id for scan in scans} == {name: one[0] for name, one in visits.items()}
    assert len({scan.scan_id for scan in scans}) == len(visits)


@pytest.mark.parametrize("trouble", ["two scans", "a hole", "a patient each"])
def test_scattered_slices_that_are_not_one_even_stack_make_one_refusal(tmp_path, trouble):
    files = scatter(export(tmp_path / "in"), "SeriesInstanceUID", "StudyInstanceUID")
    if trouble == "two scans":
        for file in scatter(export(tmp_path / "other", chest(1)), "SeriesInstanceUID", "StudyInstanceUID"):
            shutil.move(file, tmp_path / "in" / f"other-{file.name}")
    elif trouble == "a hole":
        files[1].unlink()
    else:
        scatter(files, "PatientID")
    assert_refused(tmp_path / "in", Reason.SCATTERED_SLICES, "anonymisers")


def test_series_that_arrive_apart_are_compared_by_the_same_rule(tmp_path):
    best_first = {"thin": THIN, "thick": chest(), "out": breathed_out(THIN), "top": slices_of(THIN, slice(60, None))}
    for name, volume in best_first.items():
        export(tmp_path / name, volume, **STUDY)
    stacks = [chosen_in(find_study(Scan(name, tmp_path / name))).stacks[0] for name in best_first]
    standings = json.loads(json.dumps(list(map(standing, stacks))))
    assert [[outranks(one, other) for other in standings] for one in standings] == np.triu(np.ones((4, 4)), 1).tolist()
    (scan,) = find_scans([tmp_path]).scans
    assert study_files([tmp_path]) == {scan.scan_id: sorted(map(str, tmp_path.glob("*/*")))}
