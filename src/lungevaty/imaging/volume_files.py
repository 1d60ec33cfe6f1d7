"""NIfTI, NRRD and MetaImage files, whose arrays keep the file's own axis order."""

import gzip
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from io import BufferedIOBase
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lungevaty.core.errors import ScanRefusedError, raise_if_out_of_resources
from lungevaty.core.geometry import Grid
from lungevaty.core.reasons import Reason
from lungevaty.imaging.hounsfield import rescaled
from lungevaty.imaging.text_headers import ITK_SUFFIXES, check_header, is_nrrd, storage_of
from lungevaty.imaging.volume_geometry import SWAP_RAS_AND_LPS, check_forms_agree, itk_grid, nifti_grid, one_volume
from lungevaty.imaging.voxel_storage import Storage

NIFTI_SUFFIXES = (".nii", ".nii.gz")
_VOLUME_SUFFIXES = (*NIFTI_SUFFIXES, *ITK_SUFFIXES)
_CHUNK_BYTES = 2**22


@dataclass(frozen=True)
class VolumeFile:
    """A file whose header has been read, or an image in memory that stands in for one."""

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
    """Read the header of what should be a scan."""
    file, storage = _open(path)
    with refusing_damage(path.name):
        storage.check_may_be_scan()
    return file


def read_labels(path: Path) -> tuple[NDArray[Any], Grid]:
    """Return a mask's values, in the file's own dtype and axis order, and its grid."""
    file, _ = _open(path)
    return file.voxels(), file.grid


def write_nifti(path: Path, array: NDArray[Any], grid: Grid, description: str = "") -> None:
    """Write a .nii or .nii.gz file, whose header keeps the first 80 bytes of the description."""
    import nibabel

    affine = SWAP_RAS_AND_LPS @ grid.affine
    image = nibabel.Nifti1Image(array.view(np.uint8) if array.dtype == np.bool_ else array, affine)
    image.set_qform(affine, "scanner")
    image.set_sform(affine, "scanner")
    image.header.set_xyzt_units("mm")
    image.header["descrip"] = description.encode()
    image.to_filename(path)


def _open(path: Path) -> tuple[VolumeFile, Storage]:
    if not path.is_file():
        raise ScanRefusedError(Reason.NOT_FOUND, f"There is no file {path.name}.")
    if not is_volume_file(path.name):
        raise ScanRefusedError(Reason.UNREADABLE, f"{path.name} ends in none of {', '.join(_VOLUME_SUFFIXES)}.")
    with refusing_damage(path.name):
        file, storage = _open_nifti(path) if path.name.lower().endswith(NIFTI_SUFFIXES) else _open_with_itk(path)
        storage.check_declared()
    return file, storage


def _open_nifti(path: Path) -> tuple[VolumeFile, Storage]:
    from nibabel.spatialimages import HeaderDataError

    compressed = path.name.lower().endswith(".gz")

    def opened() -> BufferedIOBase:
        return gzip.open(path) if compressed else path.open("rb")

    try:
        with opened() as stream:
            header = _nifti_header(stream)
        dtype, (slope, intercept) = header.get_data_dtype(), header.get_slope_inter()
        shape = one_volume(path.name, header.get_data_shape(), dtype)
        with np.errstate(all="ignore"):
            grid = nifti_grid(path.name, shape, header, header.get_best_affine())
        check_forms_agree(path.name, header)
    except HeaderDataError as error:
        raise ValueError from error
    offset = max(header.get_data_offset(), header.single_vox_offset)
    storage = Storage(path.name, path, 0, compressed, prod(shape), offset + prod(shape) * dtype.itemsize)

    def load(first_slice_only: bool) -> NDArray[Any]:
        if not first_slice_only:
            storage.check_unpacks_if_in_doubt()
        sides = (*shape[:2], 1) if first_slice_only else shape
        with opened() as stream:
            stream.seek(offset)
            values = _read_exactly(stream, prod(sides) * dtype.itemsize).view(dtype).reshape(sides, order="F")
            stream.read(1)  # at the end, gzip compares its checksum
        return values if slope is None or (slope, intercept) == (1, 0) else rescaled(values, slope, intercept)

    return VolumeFile(grid, refusing_damage(path.name)(load)), storage


def _nifti_header(stream: BufferedIOBase) -> Any:
    """Read the fixed part alone: nibabel.load also reads the extensions, at whatever size they declare."""
    from nibabel import Nifti1Header, Nifti2Header

    start = stream.read(Nifti2Header.sizeof_hdr)
    for kind in (Nifti1Header, Nifti2Header):
        if kind.may_contain_header(start):
            return kind(start[: kind.sizeof_hdr])
    raise ValueError


def _read_exactly(stream: BufferedIOBase, count: int) -> NDArray[np.uint8]:
    content = np.empty(count, np.uint8)  # takes memory only as it is filled
    for start in range(0, count, _CHUNK_BYTES):
        chunk = content[start : start + _CHUNK_BYTES]
        if stream.readinto(chunk.data) < len(chunk):
            raise EOFError
    return content


def _open_with_itk(path: Path) -> tuple[VolumeFile, Storage]:
    import SimpleITK

    check_header(path)
    reader = SimpleITK.ImageFileReader()
    reader.SetImageIO("NrrdImageIO" if is_nrrd(path) else "MetaImageIO")
    reader.SetFileName(str(path))
    reader.ReadImageInformation()
    dtype = SimpleITK.GetArrayFromImage(SimpleITK.Image([1, 1], reader.GetPixelID())).dtype
    shape = one_volume(path.name, reader.GetSize(), dtype, reader.GetNumberOfComponents())
    storage = storage_of(path, prod(shape), dtype.itemsize)

    def load(first_slice_only: bool) -> NDArray[Any]:
        if is_nrrd(path) or first_slice_only:
            storage.check_unpacks_if_in_doubt()
        else:
            storage.check_unpacks()  # ITK reads a damaged compressed MetaImage as noise
        values = SimpleITK.GetArrayFromImage(reader.Execute()).T.reshape(shape, order="F")
        return values[:, :, :1] if first_slice_only else values

    return VolumeFile(itk_grid(path.name, shape, reader), refusing_damage(path.name)(load)), storage


@contextmanager
def refusing_damage(name: str) -> Iterator[None]:
    try:
        yield
    except PermissionError:
        raise ScanRefusedError(Reason.UNREADABLE, f"There is no permission to read {name}.") from None
    except (OSError, EOFError, ValueError, KeyError, OverflowError, RuntimeError, zlib.error) as error:
        raise_if_out_of_resources(error)
        raise ScanRefusedError(Reason.UNREADABLE, f"{name} is damaged or cut short.") from None
