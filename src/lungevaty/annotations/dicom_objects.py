"""Structures in a DICOM Segmentation (SEG) or RT Structure Set (RTSTRUCT). Both are always in LPS."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydicom import dcmread, uid

from lungevaty.annotations.structures import POINT_MM, Part, Structure, bad_annotation, ball
from lungevaty.core.errors import LungEvatyError, raise_if_out_of_resources
from lungevaty.core.geometry import Grid
from lungevaty.core.volume import Volume
from lungevaty.imaging.dicom.attributes import quietly
from lungevaty.imaging.dicom.compressed import decoders
from lungevaty.imaging.dicom.header import Pixels
from lungevaty.imaging.limits import MAX_SLICE_MM, ROUNDING_MM, check_size

_CLOSED = ("CLOSED_PLANAR", "CLOSEDPLANAR_XOR")
_END_OF_FRAGMENTS = b"\xfe\xff\xdd\xe0\0\0\0\0"  # which pydicom strips
_UNDEFINED = 0xFFFFFFFF  # as a length
_FLAT_SLICES = 0.5  # how far a contour may lean out of the scan's slices


def read_dicom_structures(path: Path, volume: Volume) -> list[Structure]:
    with _refusing_damage(path):
        file = dcmread(path, force=True)  # planning systems often leave out the preamble
        last: Any = file.get_item(max(file.keys()))
        if (
            file.get("Modality") in ("SEG", "RTSTRUCT")
            and last.is_raw
            and len(last.value or b"") < last.length < _UNDEFINED
        ):
            raise EOFError  # which pydicom does not raise
        if file.get("Modality") == "SEG":
            _check_belongs(path, file, [file.get("FrameOfReferenceUID")], volume)
            return _segments(path, file)
        if file.get("Modality") == "RTSTRUCT":
            frames = [region.get("ReferencedFrameOfReferenceUID") for region in file.StructureSetROISequence]
            _check_belongs(path, file, frames, volume)
            return _regions(path, file, volume.grid)
    raise bad_annotation(f"{path.name} is not a mask, a table, a 3D Slicer file, JSON boxes, DICOM SEG or RTSTRUCT.")


def _check_belongs(path: Path, file: Any, frames: Sequence[str | None], volume: Volume) -> None:
    """Another reconstruction of the same acquisition will do. A volume file has no UID to compare."""
    if not volume.frame_of_reference_uid or not any(frames) or volume.frame_of_reference_uid in frames:
        return
    uids = {str(element.value) for element in file.iterall() if element.VR == "UI"}
    if not uids.intersection(filter(None, (volume.series_uid, *volume.slice_uids))):
        raise bad_annotation(f"{path.name} was drawn on another scan: its frame of reference is not this series'.")


def _segments(path: Path, file: Any) -> list[Structure]:
    frames = file.PerFrameFunctionalGroupsSequence
    check_size(path.name, (len(frames), file.Rows, file.Columns))
    pixels = _pixel_reader(path, file, len(frames))

    def group(frame: Any, name: str) -> Any:
        return (frame.get(name) or file.SharedFunctionalGroupsSequence[0][name].value)[0]

    corners = np.array([group(frame, "PlanePositionSequence").ImagePositionPatient for frame in frames], float)
    across, down = np.reshape(group(frames[0], "PlaneOrientationSequence").ImageOrientationPatient, (2, 3))
    measures, normal = group(frames[0], "PixelMeasuresSequence"), np.cross(across, down)
    declared_mm = abs(float(measures.get("SpacingBetweenSlices") or measures.get("SliceThickness") or ROUNDING_MM))
    steps_mm = _steps(corners @ normal)
    axes = np.column_stack([normal, down, across]) * [steps_mm.min(initial=declared_mm), *measures.PixelSpacing]

    def marked(values: NDArray[Any], index: int, number: int) -> NDArray[np.bool_] | None:
        if file.SegmentationType == "LABELMAP":
            return values[index] == number
        if group(frames[index], "SegmentIdentificationSequence").ReferencedSegmentNumber == number:
            return values[index] > file.get("MaximumFractionalValue", 1) / 2
        return None

    def draw(number: int) -> list[Part]:
        values = pixels()
        with _refusing_damage(path):
            return [
                (plane, Grid(plane.shape, np.vstack([np.column_stack([axes, corner]), [0, 0, 0, 1]])))
                for index, corner in enumerate(corners)
                if (plane := marked(values, index, number)) is not None
            ]

    return [
        Structure(str(segment.get("SegmentLabel", "")), partial(draw, segment.SegmentNumber), _meaning(segment))
        for segment in file.SegmentSequence
        if segment.SegmentNumber != file.get("PixelPaddingValue", 0)  # a label map's background
    ]


def _pixel_reader(path: Path, file: Any, frames: int) -> Callable[[], NDArray[Any]]:
    """Return a call that gives (frames, 1, rows, columns). pydicom has no codec of its own but RLE."""
    syntax, shape = file.file_meta.TransferSyntaxUID, (frames, 1, file.Rows, file.Columns)
    if not syntax.is_compressed or syntax == uid.RLELossless:
        return cache(_refusing_damage(path)(lambda: file.pixel_array.reshape(shape)))
    bits, content = max(8, file.BitsAllocated), file.PixelData + _END_OF_FRAGMENTS
    pixels = Pixels(syntax, True, False, None, 0, file.Rows, file.Columns, frames, 1, bits, bits, signed=0)
    return cache(
        lambda: np.reshape([decode() for decode in decoders(path.name, content, pixels, [*range(frames)])], shape)
    )


def _meaning(segment: Any) -> str:
    return " ".join(code.get("CodeMeaning", "") for code in segment.get("SegmentedPropertyTypeCodeSequence", []))


def _regions(path: Path, file: Any, scan: Grid) -> list[Structure]:
    contours = {item.ReferencedROINumber: item.get("ContourSequence") for item in file.ROIContourSequence}
    kinds = {
        item.ReferencedROINumber: item.get("RTROIInterpretedType") for item in file.get("RTROIObservationsSequence", [])
    }

    @_refusing_damage(path)
    def draw(number: int) -> list[Part]:
        return list(_contoured(path, contours[number], scan))

    return [
        Structure(str(region.get("ROIName", "")), partial(draw, region.ROINumber), kinds.get(region.ROINumber) or "")
        for region in file.StructureSetROISequence
        if contours.get(region.ROINumber)
    ]


def _contoured(path: Path, contours: Sequence[Any], scan: Grid) -> Iterator[Part]:
    """Draw each plane of contours as a slab that reaches halfway to the next."""
    planes: dict[float, list[NDArray[np.float64]]] = defaultdict(list)
    for contour in contours:
        points_mm = np.array(contour.ContourData, float).reshape(-1, 3)
        points = scan.to_indices(points_mm)
        if contour.ContourGeometricType == "POINT":
            yield ball(points_mm[0], POINT_MM, scan)
        elif contour.ContourGeometricType not in _CLOSED or not np.ptp(points[:, 0]) <= _FLAT_SLICES:
            raise bad_annotation(f"{path.name} has a contour that is open, or does not lie along the scan's slices.")
        else:
            planes[round(points[:, 0].mean(), 2)].append(points[:, 1:])
    slice_mm = scan.spacing_mm[0]
    steps_mm = _steps(np.multiply(list(planes), slice_mm))
    steps_mm = steps_mm[steps_mm <= MAX_SLICE_MM + ROUNDING_MM]  # a longer step leads to another nodule
    thickness = np.median(steps_mm) / slice_mm if steps_mm.size else 1.0
    for place, outlines in planes.items():
        marked = _filled(outlines, scan.shape[1:])[None]
        if not marked.any():  # it encloses no pixel's centre, or lies beyond the scan
            yield ball(scan.to_patient([place, *outlines[0].mean(axis=0)]), ROUNDING_MM, scan)
        yield marked, scan.subgrid(marked.shape, (place, 0, 0), (thickness, 1, 1))


def _filled(outlines: Sequence[NDArray[np.float64]], shape: tuple[int, int]) -> NDArray[np.bool_]:
    """Mark the pixels that have an odd number of edges to their left, so that an outline inside another is a hole."""
    start, end = np.concatenate(outlines), np.concatenate([np.roll(outline, -1, axis=0) for outline in outlines])
    rows = np.arange(shape[0])[:, None]
    row, edge = np.nonzero((start[:, 0] <= rows) != (end[:, 0] <= rows))
    (first_row, first_column), (rise, run) = start[edge].T, (end - start)[edge].T
    crossings = np.zeros((shape[0], shape[1] + 1), np.intp)
    np.add.at(
        crossings, (row, np.ceil(first_column + (row - first_row) * run / rise).clip(0, shape[1]).astype(np.intp)), 1
    )
    return crossings.cumsum(axis=1)[:, :-1] % 2 == 1


def _steps(places_mm: NDArray[np.float64]) -> NDArray[np.float64]:
    steps_mm = np.diff(np.sort(places_mm))
    return steps_mm[steps_mm > ROUNDING_MM]


@contextmanager
def _refusing_damage(path: Path) -> Iterator[None]:
    try:
        with quietly():
            yield
    except (LungEvatyError, PermissionError):
        raise
    except Exception as error:  # pydicom parses an element when it is first used, and can raise nearly anything
        raise_if_out_of_resources(error)
        raise bad_annotation(f"{path.name} is damaged, or lacks the positions that DICOM requires.") from error
