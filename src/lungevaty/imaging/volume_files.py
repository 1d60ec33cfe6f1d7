"""NIfTI, NRRD and MetaImage files, whose arrays keep the file's own axis order."""

import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lungevaty.core.errors import ScanRefusedError
from lungevaty.core.geometry import Grid, Shape
from lungevaty.core.reasons import Reason
from lungevaty.imaging.hounsfield import rescaled
from lungevaty.imaging.limits import check_size
from lungevaty.imaging.text_headers import META_IMAGE_SUFFIXES, NRRD_SUFFIXES, check_unpacks, data_files, is_nrrd

_NIFTI_SUFFIXES = (".nii", ".nii.gz")
_VOLUME_SUFFIXES = (*_NIFTI_SUFFIXES, *NRRD_SUFFIXES, *META_IMAGE_SUFFIXES)

_SWAP_RAS_AND_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])
_NIFTI_UNIT_MM = {"meter": 1000.0, "micron": 0.001}


@dataclass(frozen=True)
class VolumeFile:
    """A file whose header has been read."""

    grid: Grid
    _load: Callable[[bool], NDArray[Any]]

    def voxels(self) -> NDArray[Any]:
        return self._load(False)

    def first_slice(self) -> NDArray[Any]:
        """Return one slice across the last axis, which in NIfTI costs far less than all of them."""
        return self._load(True)


def is_volume_file(name: str) -> bool:
    return name.lower().endswith(_VOLUME_SUFFIXES)


def open_volume_file(path: Path) -> VolumeFile:
    if not path.is_file():
        raise ScanRefusedError(Reason.NOT_FOUND, f"There is no file {path.name}.")
    if not is_volume_file(path.name):
        raise ScanRefusedError(Reason.UNREADABLE, f"{path.name} ends in none of {', '.join(_VOLUME_SUFFIXES)}.")
    with _refusing_damage(path):
        file = _open_nifti(path) if path.name.lower().endswith(_NIFTI_SUFFIXES) else _open_with_itk(path)
    if not np.isfinite(file.grid.affine).all() or file.grid.voxel_ml < 1e-12:
        raise ScanRefusedError(Reason.BAD_GEOMETRY, f"{path.name} gives its voxels no size or no position.")
    return file


def read_labels(path: Path) -> tuple[NDArray[Any], Grid]:
    """Return a mask's values, in the file's own dtype and axis order, and its grid."""
    file = open_volume_file(path)
    return file.voxels(), file.grid


def write_nifti(path: Path, array: NDArray[Any], grid: Grid, description: str = "") -> None:
    """Write a .nii or .nii.gz file, whose header keeps the first 80 bytes of the description."""
    import nibabel

    affine = _SWAP_RAS_AND_LPS @ grid.affine
    image = nibabel.Nifti1Image(array.view(np.uint8) if array.dtype == np.bool_ else array, affine)
    image.set_qform(affine, "scanner")
    image.set_sform(affine, "scanner")
    image.header.set_xyzt_units("mm")
    image.header["descrip"] = description.encode()
    image.to_filename(path)


def _open_nifti(path: Path) -> VolumeFile:
    import nibabel
    from nibabel.filebasedimages import ImageFileError
    from nibabel.openers import ImageOpener
    from nibabel.spatialimages import HeaderDataError

    try:
        image: Any = nibabel.load(path, mmap=False)
    except (ImageFileError, HeaderDataError) as error:
        raise ValueError from error
    shape = _one_volume(path, image.shape, channels=len(image.get_data_dtype()) or 1)
    if not image.header["sform_code"] and not image.header["qform_code"]:
        raise ScanRefusedError(
            Reason.BAD_GEOMETRY, f"{path.name} does not say how the patient lies: its qform and sform codes are both 0."
        )
    affine = _SWAP_RAS_AND_LPS @ image.affine
    affine[:3] *= _NIFTI_UNIT_MM.get(image.header.get_xyzt_units()[0], 1.0)
    # NIfTI stores 0.7 mm as 0.699999988, which is enough to change the size of a resampled axis.
    spacing_mm = Grid(shape, affine).spacing_mm
    written_mm = [float(str(size)) for size in spacing_mm.astype(np.float32)]
    affine[:3, :3] = affine[:3, :3] / np.where(spacing_mm > 0, spacing_mm, 1.0) * written_mm

    def load(first_slice_only: bool) -> NDArray[Any]:
        if first_slice_only:
            return image.dataobj.reshape(shape)[:, :, :1]
        with ImageOpener(str(path)) as stream:
            voxels = image.from_file_map({"image": nibabel.FileHolder(fileobj=stream.fobj)}, mmap=False).dataobj
            values = voxels.get_unscaled()
            stream.read(1)  # nibabel stops short of the end, where gzip compares its checksum
        if (voxels.slope, voxels.inter) != (1, 0):
            values = rescaled(values, float(voxels.slope), float(voxels.inter))
        return values.reshape(shape, order="F")

    return VolumeFile(Grid(shape, affine), _refusing_damage(path)(load))


def _open_with_itk(path: Path) -> VolumeFile:
    import SimpleITK

    for data in data_files(path):
        if not data.is_file():
            raise ScanRefusedError(Reason.NOT_FOUND, f"{path.name} keeps its voxels in {data.name}, which is missing.")
    reader = SimpleITK.ImageFileReader()
    reader.SetImageIO("NrrdImageIO" if is_nrrd(path) else "MetaImageIO")
    reader.SetFileName(str(path))
    reader.ReadImageInformation()
    shape = _one_volume(path, reader.GetSize(), reader.GetNumberOfComponents())
    directions = np.reshape(reader.GetDirection(), (reader.GetDimension(), -1))
    affine = np.eye(4)
    affine[:3, :3] = (directions * reader.GetSpacing())[:3, :3]
    affine[:3, 3] = reader.GetOrigin()[:3]

    def load(first_slice_only: bool) -> NDArray[Any]:
        if not first_slice_only:
            check_unpacks(path)
        values = SimpleITK.GetArrayFromImage(reader.Execute()).T.reshape(shape, order="F")
        return values[:, :, :1] if first_slice_only else values

    return VolumeFile(Grid(shape, affine), _refusing_damage(path)(load))


def _one_volume(path: Path, shape: Sequence[int], channels: int) -> Shape:
    check_size(path.name, shape)
    if len(shape) < 3 or min(shape) < 1:
        raise ScanRefusedError(Reason.TOO_FEW_SLICES, f"{path.name} holds one slice at most.")
    if channels > 1 or max(shape[3:], default=1) > 1:
        raise ScanRefusedError(Reason.NOT_CT, f"{path.name} holds colours or several volumes, not one value a voxel.")
    return int(shape[0]), int(shape[1]), int(shape[2])


@contextmanager
def _refusing_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except PermissionError:
        raise ScanRefusedError(Reason.UNREADABLE, f"There is no permission to read {path.name}.") from None
    except (OSError, EOFError, ValueError, KeyError, OverflowError, RuntimeError, zlib.error):
        raise ScanRefusedError(Reason.UNREADABLE, f"{path.name} is damaged or cut short.") from None
