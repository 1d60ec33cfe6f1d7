import gzip

import nibabel
import numpy as np
import pytest
import SimpleITK

from lungevaty.core.geometry import Grid
from lungevaty.core.reasons import Reason
from lungevaty.core.scan import Scan
from lungevaty.imaging.files import files_on_disk
from lungevaty.imaging.volume_files import read_labels, write_nifti
from tests.support.exports import assert_same, chest, export, read, refusal_of, slices_of, stored_as

RAS = np.diag([-1.0, -1.0, 1.0, 1.0])


def save(path, values=None, affine=None, change=lambda image: None):
    values = chest().hu if values is None else values
    image = nibabel.Nifti1Image(values, RAS @ chest().grid.affine if affine is None else affine)
    change(image)
    image.to_filename(path)
    return path


@pytest.fixture(scope="module")
def by_itk(tmp_path_factory):
    """A prone series, as another reader sees it."""
    folder = tmp_path_factory.mktemp("prone")
    export(folder, stored_as(chest(), flips=(0, 1)))
    image = SimpleITK.ReadImage(SimpleITK.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder)))
    return image, read(folder)


@pytest.mark.parametrize("suffix", [".nii", ".nii.gz", ".nrrd", ".nhdr", ".mha", ".mhd"])
def test_what_itk_converts_reads_the_same_as_the_series(tmp_path, by_itk, suffix):
    image, series = by_itk
    SimpleITK.WriteImage(image, path := tmp_path / f"né 1.2{suffix}", useCompression=suffix in (".nrrd", ".mha"))
    volume = read(path)
    assert_same(volume)
    assert volume.stored_grid.matches(series.stored_grid)
    assert sorted(files_on_disk(Scan("scan", path))) == sorted(tmp_path.iterdir())


def test_any_axis_order_is_read_and_remembered(tmp_path):
    stored = stored_as(chest(), (1, 0, 2), (0, 1))
    volume = read(save(tmp_path / "CT.NII.GZ", stored.hu, RAS @ stored.grid.affine))
    assert_same(volume)
    assert volume.stored_grid.matches(stored.grid)


def test_scaled_float_and_four_dimensional_files(tmp_path):
    doubled = ((chest().hu + 1024) * 2).astype(np.uint16)
    assert_same(read(save(tmp_path / "a.nii", doubled, change=lambda image: image.header.set_slope_inter(0.5, -1024))))
    assert_same(read(save(tmp_path / "b.nii", chest().hu.astype(">f8"))))
    assert_same(read(save(tmp_path / "c.nii.gz", chest().hu[..., None])))


def test_spacing_is_the_decimal_that_was_written(tmp_path):
    affine = RAS @ Grid.canonical(chest().hu.shape, (2.3, 0.7, 0.68359375)).affine
    assert read(save(tmp_path / "x.nii", affine=affine)).grid.spacing_mm.tolist() == [2.3, 0.7, 0.68359375]


def test_metres(tmp_path):
    affine = np.diag([1e-3, 1e-3, 1e-3, 1]) @ RAS @ chest().grid.affine
    volume = read(save(tmp_path / "m.nii", affine=affine, change=lambda image: image.header.set_xyzt_units("meter")))
    assert volume.grid.matches(chest().grid)


def test_a_slightly_skewed_affine_is_not_resampled(tmp_path):
    affine = RAS @ chest().grid.affine
    affine[0, 0] = affine[2, 1] = 1e-4
    assert_same(read(save(tmp_path / "skew.nii", affine=affine)))


def test_what_is_written_is_read_back_by_us_and_by_itk(tmp_path):
    stored = stored_as(chest(), (2, 1, 0), (1,))
    write_nifti(tmp_path / "mask.nii.gz", stored.hu > 0, stored.grid, description="synthetic")
    labels, grid = read_labels(tmp_path / "mask.nii.gz")
    np.testing.assert_array_equal(labels, stored.hu > 0)
    assert grid.matches(stored.grid)
    point_mm = SimpleITK.ReadImage(tmp_path / "mask.nii.gz").TransformIndexToPhysicalPoint((3, 5, 7))
    np.testing.assert_allclose(point_mm, stored.grid.to_patient([3, 5, 7]), atol=1e-4)
    assert nibabel.load(tmp_path / "mask.nii.gz").header["descrip"] == b"synthetic"


@pytest.mark.parametrize(
    ("values", "reason"),
    [
        (chest().hu + 1024, Reason.NOT_HU),
        (((chest().hu + 1024) // 8).astype(np.uint8), Reason.NOT_HU),
        (np.where(chest().hu > 400, np.nan, chest().hu).astype(np.float32), Reason.NOT_HU),
        ((chest().hu > -500).astype(np.uint8), Reason.MASK_FILE),
        (np.stack([chest().hu] * 2, axis=-1), Reason.NOT_CT),
        (chest().hu[30], Reason.TOO_FEW_SLICES),
        (slices_of(chest(), slice(22)).hu, Reason.TOO_SHORT),
    ],
    ids=["no intercept", "8-bit", "NaN", "mask", "two volumes", "one slice", "short"],
)
def test_values_that_are_no_chest_ct(tmp_path, values, reason):
    assert refusal_of(save(tmp_path / "x.nii", values)).reason == reason


def test_a_file_with_no_orientation_is_not_guessed_at(tmp_path):
    path = save(tmp_path / "x.nii", change=lambda image: (image.set_sform(None, 0), image.set_qform(None, 0)))
    assert refusal_of(path).reason == Reason.BAD_GEOMETRY


@pytest.mark.parametrize("suffix", [".nii", ".nii.gz", ".nrrd", ".mha"])
@pytest.mark.parametrize("kept_bytes", [0, 100, 30_000])
def test_a_file_cut_short(tmp_path, by_itk, suffix, kept_bytes):
    SimpleITK.WriteImage(by_itk[0], path := tmp_path / f"cut{suffix}", useCompression=kept_bytes == 100)
    path.write_bytes(path.read_bytes()[:kept_bytes])
    refusal = refusal_of(path)
    assert (refusal.reason, path.name in refusal.message) == (Reason.UNREADABLE, True)


@pytest.mark.parametrize("suffix", [".nii.gz", ".nrrd", ".mha"])
def test_corrupted_compression_is_not_read_as_voxels(tmp_path, by_itk, suffix):
    SimpleITK.WriteImage(by_itk[0], path := tmp_path / f"bad{suffix}", useCompression=True)
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 0x10
    path.write_bytes(content)
    assert refusal_of(path).reason == Reason.UNREADABLE


def test_headers_that_declare_an_absurd_size(tmp_path):
    header = nibabel.load(save(tmp_path / "x.nii")).header
    header.set_data_shape((30_000, 30_000, 30_000))
    (tmp_path / "x.nii.gz").write_bytes(gzip.compress(header.binaryblock + bytes(1000)))
    (tmp_path / "x.mha").write_text(
        "NDims = 3\nDimSize = 8000 8000 8000\nElementType = MET_SHORT\nElementDataFile = LOCAL\n"
    )
    assert [refusal_of(tmp_path / name).reason for name in ("x.nii.gz", "x.mha")] == [Reason.TOO_LARGE] * 2


@pytest.mark.parametrize("suffix", [".mhd", ".nhdr"])
def test_detached_voxels_must_lie_beside_their_header(tmp_path, by_itk, suffix):
    SimpleITK.WriteImage(by_itk[0], header := tmp_path / f"ct{suffix}")
    (tmp_path / "upload").mkdir()
    moved = tmp_path / "upload" / header.name
    for elsewhere in ("../ct.raw", str(tmp_path / "ct.raw"), "LIST\n../ct.raw"):
        moved.write_text(header.read_text().replace("ct.raw", elsewhere))
        assert "beside it" in refusal_of(moved).message
        assert files_on_disk(Scan("scan", moved)) == [moved]
    moved.write_text(header.read_text())
    assert refusal_of(moved).reason == Reason.NOT_FOUND
