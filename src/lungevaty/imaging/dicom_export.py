"""Writing a volume as a CT series, for generated scans."""

from pathlib import Path
from typing import Any

import numpy as np
from pydicom import Dataset, FileMetaDataset
from pydicom.uid import CTImageStorage, ExplicitVRLittleEndian, generate_uid

from lungevaty.core.volume import Volume

_INTERCEPT_HU = -1024


def write_dicom_series(folder: Path, volume: Volume, **tags: Any) -> list[Path]:
    """Write one file per index of the first axis, and return them in that order.

    `tags` are DICOM keywords, such as PatientID="7", that add to the header or replace its defaults.
    The study and the series get new UIDs unless they are given.
    """
    step_mm, row_mm, column_mm = volume.grid.spacing_mm
    _, down, across = (volume.grid.affine[:3, :3] / volume.grid.spacing_mm).T
    image = Dataset()
    image.file_meta = FileMetaDataset()
    image.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    header: dict[Any, Any] = {
        "SpecificCharacterSet": "ISO_IR 192",
        "SOPClassUID": CTImageStorage,
        "ImageType": ["ORIGINAL", "PRIMARY", "AXIAL"],
        "Modality": "CT",
        "BodyPartExamined": "CHEST",
        "PatientID": "PHANTOM",
        "PatientName": "",
        "PatientPosition": "HFS",
        "StudyDate": "20200101",
        "StudyTime": "120000",
        "StudyID": "1",
        "SeriesNumber": 1,
        **dict.fromkeys(["PatientBirthDate", "PatientSex", "AccessionNumber", "ReferringPhysicianName"]),
        **dict.fromkeys(["Manufacturer", "KVP", "AcquisitionNumber", "PositionReferenceIndicator"]),
        **{key: generate_uid() for key in ("StudyInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID")},
        "SliceThickness": _decimals(volume.slice_thickness_mm or step_mm),
        "PixelSpacing": _decimals(row_mm, column_mm),
        "ImageOrientationPatient": _decimals(*across, *down),
        "Rows": volume.grid.shape[1],
        "Columns": volume.grid.shape[2],
        "SamplesPerPixel": 1,
        "PhotometricInterpretation": "MONOCHROME2",
        "BitsAllocated": 16,
        "BitsStored": 16,
        "HighBit": 15,
        "PixelRepresentation": 1,
        "RescaleSlope": 1,
        "RescaleIntercept": _INTERCEPT_HU,
        **tags,
    }
    image.update(header)
    folder.mkdir(parents=True, exist_ok=True)
    files = [folder / f"{index + 1:04}.dcm" for index in range(len(volume.hu))]
    for index, file in enumerate(files):
        image.SOPInstanceUID = generate_uid(entropy_srcs=[image.SeriesInstanceUID, f"/{index}"])
        image.InstanceNumber = index + 1
        image.ImagePositionPatient = _decimals(*volume.grid.to_patient([index, 0, 0]))
        image.add_new("PixelData", "OW", np.rint(volume.hu[index] - float(_INTERCEPT_HU)).astype("<i2").tobytes())
        image.save_as(file, enforce_file_format=True)
    return files


def _decimals(*values: float) -> str:
    """Return a DICOM decimal string, whose values have at most 16 characters."""
    return "\\".join(f"{value:.9g}" for value in values)
