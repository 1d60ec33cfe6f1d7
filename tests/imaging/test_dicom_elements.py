"""Our header reader against pydicom's, on the odd files that pydicom's own package carries."""

from pathlib import Path

import pydicom
import pytest
from pydicom import uid, valuerep
from pydicom.datadict import keyword_for_tag

from lungevaty.imaging.dicom import standard
from lungevaty.imaging.dicom.elements import Elements, read_elements
from lungevaty.imaging.dicom.header import read_header

DATA = Path(pydicom.__file__).parent / "data"


def test_the_numbers_are_the_standards():
    assert {tag: keyword_for_tag(tag) for tag in standard.KEYWORDS} == standard.KEYWORDS
    assert {vr.encode() for vr in valuerep.EXPLICIT_VR_LENGTH_16} == standard.SHORT_VRS
    assert {vr.encode() for vr in valuerep.EXPLICIT_VR_LENGTH_32} == standard.LONG_VRS
    assert set(standard.UNCOMPRESSED) == set(uid.UncompressedTransferSyntaxes)
    assert uid.UID(standard.DEFLATED).is_deflated
    assert not uid.UID(standard.BIG_ENDIAN).is_little_endian
    assert all(uid.UID(one).name.endswith("CT Image Storage") for one in standard.CT_CLASSES)
    assert uid.MediaStorageDirectoryStorage == standard.DICOMDIR_CLASS


def as_values(dataset):
    values = {}
    for tag in dataset.keys() & standard.KEYWORDS.keys():
        keyword, raw = standard.KEYWORDS[tag], dataset.get_item(tag, keep_deferred=True)
        if keyword.endswith("Sequence"):
            values[keyword] = [as_values(item) for item in dataset[tag].value]
        elif raw.is_raw and keyword != "PixelData":
            values[keyword] = raw.value or b""
    return values


@pytest.mark.filterwarnings("ignore")
def test_images_of_every_encoding_give_pydicoms_values():
    compared = 0
    for path in sorted(DATA.glob("test_files/*.dcm")):
        with path.open("rb") as file:
            ours = read_elements(file)
        theirs = pydicom.dcmread(path, force=True)
        if "PixelData" in theirs and isinstance(ours, Elements) and ours.pixels_at:
            assert as_values(theirs).items() <= ours.values.items(), path.name
            pixels = theirs.get_item("PixelData")
            at = ours.pixels_at - ours.body_at * (ours.transfer_syntax == standard.DEFLATED)
            assert (at, ours.pixel_bytes) == (pixels.value_tell, pixels.length), path.name
            compared += 1
        elif "PixelData" in theirs:
            assert theirs.Modality != "CT", path.name  # others are read only as far as their series
            assert ours.values["SeriesInstanceUID"].rstrip(b"\0").decode() == theirs.SeriesInstanceUID
    assert compared > 50


def test_sequences_of_undefined_length_and_icons_are_stepped_over(tmp_path):
    image = pydicom.dcmread(DATA / "test_files" / "CT_small.dcm")
    icon, nested = pydicom.Dataset(), pydicom.Dataset()
    icon.Rows, icon.PatientID, icon.ReferencedImageSequence = 2, "inner", [nested]
    icon.add_new("PixelData", "OB", b"icon")
    image.IconImageSequence = [icon, pydicom.Dataset()]
    image["IconImageSequence"].is_undefined_length = icon["ReferencedImageSequence"].is_undefined_length = True
    icon.is_undefined_length_sequence_item = nested.is_undefined_length_sequence_item = True
    image.save_as(tmp_path / "x")
    header = read_header(str(tmp_path / "x"))
    assert (header.patient_id, header.pixels.rows) == (image.PatientID, 128)
    assert (tmp_path / "x").read_bytes().startswith(image.PixelData, header.pixels.at)
