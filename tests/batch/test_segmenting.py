import nibabel
import numpy as np
import pytest

from lungevaty.batch.loading import load_sample
from lungevaty.core.options import MaskScheme
from lungevaty.core.scan import Scan
from lungevaty.demo.phantom import make_phantom
from lungevaty.imaging.dicom_export import write_dicom_series
from lungevaty.imaging.volume_files import write_nifti
from lungevaty.models.lungevaty.recipe import Recipe
from lungevaty.segmentation.segmenter import SegmenterSettings
from tests.support.lungs import cut, dice, painted

SEGMENT = "segment", "--segmenter", "builtin"


@pytest.fixture(scope="module")
def phantom():
    return make_phantom(spacing_mm=(5.0, 4.0, 4.0))


def saved(volume, path):
    write_nifti(path, volume.hu, volume.grid)
    return path


def test_the_mask_has_the_scans_own_axes(phantom, run, tmp_path):
    def turned(array):
        write_nifti(tmp_path / "upright.nii", array, phantom.volume.grid)
        return nibabel.load(tmp_path / "upright.nii", mmap=False).as_reoriented([[1, -1], [2, 1], [0, -1]])

    scan = turned(phantom.volume.hu)
    scan.to_filename(tmp_path / "ct.nii")
    assert run(*SEGMENT, tmp_path / "ct.nii", "--out", tmp_path / "new" / "mask.nii.gz").status == 0
    mask = nibabel.load(tmp_path / "new" / "mask.nii.gz")
    np.testing.assert_allclose(mask.affine, scan.affine)
    assert dice(mask.get_fdata() == 1, turned(phantom.lobes.labels).get_fdata() > 2) > 0.99


def test_a_dicom_series_mask_gives_back_the_same_sample(phantom, run, tmp_path):
    write_dicom_series(tmp_path / "ct", phantom.volume)
    assert "--mask-scheme lungs" in run(*SEGMENT, tmp_path / "ct", "--out", tmp_path / "mask.nii.gz").err
    masked = Scan("ct", tmp_path / "ct", mask=tmp_path / "mask.nii.gz", mask_scheme=MaskScheme.LUNGS)
    given, found = (
        load_sample(scan, Recipe(input_shape=(16, 16, 16)), SegmenterSettings())
        for scan in (masked, Scan("ct", tmp_path / "ct"))
    )
    assert np.array_equal(given.image, found.image)
    assert np.array_equal(given.regions, found.regions)


def test_warnings_are_printed(phantom, run, tmp_path):
    scan = saved(painted(phantom.volume, phantom.lobes.labels > 2, 30), tmp_path / "ct.nii")
    assert "one aerated lung" in run(*SEGMENT, scan, "--out", tmp_path / "mask.nii").err


def test_a_refused_scan_gets_no_mask(phantom, run, tmp_path):
    scan = saved(cut(phantom.volume, np.s_[30:, :, :]), tmp_path / "ct.nii")
    finished = run(*SEGMENT, scan, "--out", tmp_path / "mask.nii")
    assert (finished.status, "lungs_cut_off" in finished.err) == (3, True)
    assert list(tmp_path.iterdir()) == [scan]


@pytest.mark.parametrize(
    ("scan", "out", "message"),
    [("ct.nii", "ct.nii", "the scan itself"), ("ct.nii", "mask.png", ".nii.gz"), ("typo", "mask.nii", "no scan at")],
)
def test_wrong_paths_are_an_error_and_the_scan_is_kept(phantom, run, tmp_path, scan, out, message):
    before = saved(phantom.volume, tmp_path / "ct.nii").read_bytes()
    finished = run(*SEGMENT, tmp_path / scan, "--out", tmp_path / out)
    assert (finished.status, message in finished.err) == (1, True)
    assert (tmp_path / "ct.nii").read_bytes() == before
