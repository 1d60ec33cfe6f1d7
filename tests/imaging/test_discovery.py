import shutil
from dataclasses import replace

import numpy as np
import pytest

from lungevaty.core.errors import InputError
from lungevaty.core.reasons import Reason
from lungevaty.imaging.dicom import series_reading, studies
from lungevaty.imaging.discovery import find_scans, locate_series
from lungevaty.imaging.files import files_on_disk
from lungevaty.imaging.reading import read_scan
from lungevaty.imaging.volume_files import write_nifti
from tests.support.exports import assert_same, chest, export, refusal_of, slices_of, stored_as, zipped

THIN = chest(0, (2.5, 6.0, 5.6))
DERIVED = ["DERIVED", "SECONDARY", "AXIAL"]


def study_of(folder, **series):
    """Write each name=(volume, tags) as a series of one study. Return the chosen name, and the others' rejections."""
    for name, (volume, tags) in series.items():
        export(folder / name, volume, StudyInstanceUID="1.2", **tags)
    found = find_scans([folder])
    (scan,) = found.scans
    assert not found.refusals
    assert {one.scan_id for one in found.rejected} == {scan.scan_id}
    return scan.path.name, {one.path.name: one for one in found.rejected}


def test_one_series_is_chosen_and_the_others_are_listed_with_reasons(tmp_path):
    chosen, others = study_of(
        tmp_path,
        coronal=(stored_as(chest(), (1, 0, 2)), {}),
        scout=(slices_of(chest(), slice(2)), {"ImageType": ["ORIGINAL", "PRIMARY", "LOCALIZER"]}),
        derived=(chest(), {"ImageType": DERIVED, "SeriesNumber": 1}),
        thick=(chest(), {"SeriesNumber": 2}),
        thin_later=(THIN, {"SeriesNumber": 10}),
        thin=(THIN, {"SeriesNumber": 9}),
    )
    assert chosen == "thin"
    assert (others["coronal"].reason, others["scout"].reason) == (Reason.NOT_AXIAL, Reason.LOCALIZER)
    for name, words in {"derived": "derived", "thick": "thinner", "thin_later": "SeriesNumber"}.items():
        assert (others[name].reason, words in others[name].message) == (Reason.NOT_CHOSEN, True)


def test_original_comes_before_thin(tmp_path):
    assert study_of(tmp_path, thin=(THIN, {"ImageType": DERIVED}), thick=(chest(), {}))[0] == "thick"


def test_the_last_tie_breaks_are_contrast_and_the_uid(tmp_path):
    chosen, _ = study_of(
        tmp_path,
        a=(chest(), {"SeriesInstanceUID": "1.1", "ContrastBolusAgent": "IV"}),
        b=(chest(), {"SeriesInstanceUID": "1.3"}),
        c=(chest(), {"SeriesInstanceUID": "1.2"}),
    )
    assert chosen == "c"


def abdomen():
    """Longer than the chest, and below it."""
    hu = np.repeat(THIN.hu[:1], 130, axis=0)
    return replace(THIN, hu=hu, grid=THIN.grid.subgrid(hu.shape, (-128, 0, 0)))


def heart():
    hu = THIN.hu[:, 8:-8, 16:-16]
    return replace(THIN, hu=hu, grid=THIN.grid.subgrid(hu.shape, (0, 8, 16)))


@pytest.mark.parametrize(
    "part", [slices_of(THIN, slice(50, None)), abdomen(), heart()], ids=["top", "abdomen", "heart"]
)
def test_the_whole_chest_comes_before_original_and_thin(tmp_path, part):
    chosen, others = study_of(tmp_path, part=(part, {}), whole=(chest(), {"ImageType": DERIVED}))
    assert (chosen, "more of the lungs" in others["part"].message) == ("whole", True)


def test_a_thin_chest_comes_before_a_longer_thick_scan(tmp_path):
    hu = np.concatenate([np.repeat(chest().hu[:1], 20, axis=0), chest().hu])
    trunk = replace(chest(), hu=hu, grid=chest().grid.subgrid(hu.shape, (-20, 0, 0)))
    assert study_of(tmp_path, trunk=(trunk, {}), thin=(THIN, {}))[0] == "thin"


def test_patients_are_never_mixed(tmp_path):
    shared = {"StudyInstanceUID": "1.2", "SeriesInstanceUID": "1.2.3"}  # as careless anonymisers leave them
    people = [
        {"PatientID": "007", **shared},
        {"PatientID": "7", **shared},
        {"PatientID": "", "PatientName": "Curie^Marie", **shared},
        {"PatientID": "", "PatientName": "Meitner^Lise", **shared},
        {"PatientID": "", "StudyInstanceUID": ""},
        {"PatientID": "Zoë", "PatientName": "Zoë", "StudyDate": "20190403"},
    ]
    for seed, tags in enumerate(people):
        export(tmp_path / f"{seed}" / "DICOM", chest(seed), **tags)
    scans = sorted(find_scans([tmp_path]).scans, key=lambda scan: scan.path)
    assert [scan.patient_id for scan in scans] == [tags["PatientID"] for tags in people]
    assert len({scan.scan_id for scan in scans}) == len(people)
    assert all(int(scan.scan_id.removeprefix("ct-"), 16) for scan in scans)
    assert scans[-1].extra["scan_date"] == "2019-04-03"
    for seed, scan in enumerate(scans):
        assert_same(read_scan(scan), chest(seed))


def test_an_id_stays_when_its_study_moves_or_gains_neighbours(tmp_path):
    export(tmp_path / "a")
    (first,) = find_scans([tmp_path]).scans
    export(tmp_path / "a" / "new", PatientID="Z")
    assert find_scans([zipped(tmp_path / "a", tmp_path / "b.zip")]).scans[0].scan_id == first.scan_id


@pytest.mark.parametrize("pack", [False, True], ids=["folder", "zip"])
def test_a_scan_in_a_flat_dump_reads_only_its_own_files(tmp_path, monkeypatch, pack):
    monkeypatch.setattr(studies, "_HEADERS_IN_MEMORY", 7)
    (dump := tmp_path / "dump").mkdir()
    for seed in range(3):
        for file in export(tmp_path / "one", chest(seed), PatientID=str(seed)):
            file.rename(dump / f"{file.stem}-{seed}")
    dump = zipped(dump, tmp_path / "dump.zip") if pack else dump
    scans = find_scans([dump]).scans
    opened, read_header = [], series_reading.read_header
    monkeypatch.setattr(series_reading, "read_header", lambda file: opened.append(file) or read_header(file))
    assert_same(read_scan(scans[1]), chest(1))
    assert (len(scans), len(opened)) == (3, 60)
    assert files_on_disk(scans[1]) == ([dump] if pack else sorted(dump.glob("*-1")))


def test_a_series_split_over_zips_and_inputs_that_overlap(tmp_path):
    files = export(tmp_path / "first")
    (tmp_path / "second").mkdir()
    for file in files[40:]:
        file.rename(tmp_path / "second" / file.name)
    (tmp_path / "tree").mkdir()
    for name in ("first", "second"):
        zipped(tmp_path / name, tmp_path / "tree" / f"{name}.zip")
    found = find_scans([tmp_path / "tree" / "first.zip", tmp_path / "tree", tmp_path / "tree"])
    assert (len(found.scans), found.refusals) == (1, [])
    assert_same(read_scan(found.scans[0]))


def test_files_named_one_by_one_do_not_bring_in_their_folder(tmp_path):
    (scan,) = find_scans(export(tmp_path)[:50]).scans
    assert_same(read_scan(scan), slices_of(chest(), slice(50)))


def test_masks_and_maps_are_passed_over(tmp_path):
    grid, hu = chest().grid, chest().hu
    for folder in ("a", "b"):
        (tmp_path / folder).mkdir()
        write_nifti(tmp_path / folder / "ct.nii.gz", hu, grid)
    (tmp_path / "link.nii.gz").symlink_to("a/ct.nii.gz")
    write_nifti(tmp_path / "organs.nii.gz", np.digitize(hu, [-500, 300]).astype(np.uint8) * 50, grid)
    write_nifti(tmp_path / "attention.nii", np.random.default_rng(0).random(hu.shape, np.float32), grid)
    write_nifti(tmp_path / "empty.nii", hu * 0, grid)
    found = find_scans([tmp_path])
    assert len({scan.scan_id for scan in found.scans}) == len(found.scans) == 2
    assert ([one.reason for one in found.rejected], found.refusals) == ([Reason.MASK_FILE] * 3, [])
    assert [one.reason for one in find_scans([tmp_path / "organs.nii.gz"]).refusals] == [Reason.MASK_FILE]


def test_whatever_may_be_a_study_gets_a_refusal_that_reading_repeats(tmp_path):
    tree = tmp_path / "tree"
    export(tree / "mr", slices_of(chest(), slice(3)), Modality="MR")
    export(tree / "holed" / "scout", slices_of(chest(), slice(1)), StudyInstanceUID="1.2", ImageType="LOCALIZER")
    export(tree / "holed" / "axial", StudyInstanceUID="1.2")[30].unlink()
    for file in export(tree / "wrecked", slices_of(chest(), slice(3))):
        file.write_bytes(file.read_bytes()[:300])
    (tree / "broken.zip").write_text("not a zip")
    (tree / "broken.nii").write_text("not an image")
    (tree / "old.tar.gz").touch()
    (tmp_path / "niftis").mkdir()
    shutil.copy(tree / "broken.nii", tmp_path / "niftis" / "inner.nii")
    zipped(tmp_path / "niftis", tree / "niftis.zip")
    (tmp_path / "nothing").mkdir()
    found = find_scans([tree, tmp_path / "nothing"])
    assert {one.scan.path.name: one.reason for one in found.refusals} == {
        "mr": Reason.NOT_CT,
        "axial": Reason.MISSING_SLICES,
        "0001.dcm": Reason.UNREADABLE,
        "broken.zip": Reason.UNREADABLE,
        "broken.nii": Reason.UNREADABLE,
        "inner.nii": Reason.PACKED,
        "nothing": Reason.NO_SCAN,
    }
    assert all(refusal_of(one.scan).message == one.message for one in found.refusals)
    assert {one.path.name: one.reason for one in found.rejected}["old.tar.gz"] == Reason.PACKED


def test_a_mistyped_input_is_an_error(tmp_path):
    with pytest.raises(InputError, match="typo"):
        find_scans([tmp_path / "typo"])


def test_series_are_located_by_uid_without_a_choice(tmp_path):
    for seed in (1, 2):
        export(tmp_path / str(seed), chest(seed), StudyInstanceUID="1.2", SeriesInstanceUID=f"1.2.{seed}")
    located = locate_series([tmp_path])
    assert {uid: scan.path.name for uid, scan in located.items()} == {"1.2.1": "1", "1.2.2": "2"}
    assert_same(read_scan(located["1.2.2"]), chest(2))
