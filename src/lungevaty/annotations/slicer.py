"""3D Slicer's markups (.mrk.json and the older .fcsv) and segmentations (.seg.nrrd)."""

import csv
import json
import re
from collections.abc import Iterator
from functools import cache, partial
from itertools import count, takewhile
from pathlib import Path
from typing import Any

import numpy as np

from lungevaty.annotations.structures import POINT_MM, TO_LPS, Part, Structure, bad_annotation, ball, block
from lungevaty.core.geometry import Grid
from lungevaty.imaging.limits import check_size
from lungevaty.imaging.text_headers import data_files, is_nrrd
from lungevaty.imaging.volume_geometry import itk_grid

_FCSV_SYSTEMS = {"0": "ras", "1": "lps"}  # as older versions wrote them
_FCSV_LABEL = 11
_START_BYTES = 4096


def is_markups(path: Path) -> bool:
    with path.open("rb") as file:
        return path.name.lower().endswith(".mrk.json") or b'"markups"' in file.read(_START_BYTES)


def read_markups(path: Path, scan: Grid) -> list[Structure]:
    try:
        return [one for markup in json.loads(path.read_bytes())["markups"] for one in _markup(path, markup, scan)]
    except (ValueError, TypeError, KeyError, AttributeError):
        raise bad_annotation(f"{path.name} is damaged, or is not a markups file of 3D Slicer.") from None


def _markup(path: Path, markup: dict[str, Any], scan: Grid) -> Iterator[Structure]:
    kind, to_lps = markup["type"], TO_LPS[markup.get("coordinateSystem", "LPS").lower()]
    if markup.get("coordinateUnits", "mm") not in ("mm", ["mm", "UCUM", "millimeter"]):
        raise bad_annotation(f"{path.name} is not in millimetres.")
    placed = [point for point in markup.get("controlPoints", []) if point.get("positionStatus", "defined") == "defined"]
    points = np.array([point["position"] for point in placed], float).reshape(-1, 3) * to_lps
    name = str(markup.get("name") or re.sub(r"(\.mrk)?\.json$", "", path.name, flags=re.IGNORECASE))
    if kind == "Fiducial":
        for point, place in zip(placed, points, strict=True):
            yield _drawn(str(point.get("label", "")), ball(place, POINT_MM, scan), kind=name)
    elif kind == "ROI":
        edges = to_lps[:, None] * np.reshape(markup.get("orientation", np.eye(3)), (3, 3)) * markup["size"]
        yield Structure(name, lambda: [block(to_lps * markup["center"], edges, scan)], is_box=True)
    elif kind in ("Line", "ClosedCurve") and len(points) > 1:  # a diameter, or an outline on one slice
        centre = (points.min(axis=0) + points.max(axis=0)) / 2
        yield Structure(name, lambda: [ball(centre, 2 * np.linalg.norm(points - centre, axis=1).max(), scan)])
    elif placed:
        raise bad_annotation(
            f"{path.name} holds a {kind!s:.20}. A nodule is a point, a line, a closed curve or an ROI."
        )


def read_fcsv(path: Path, scan: Grid) -> list[Structure]:
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    declared = re.search(r"^#\s*CoordinateSystem\s*=\s*(LPS|RAS|[01])\b", text, re.MULTILINE)
    if not declared:
        raise bad_annotation(f"{path.name} does not say whether its coordinate system is LPS or RAS.")
    to_lps = TO_LPS[_FCSV_SYSTEMS.get(declared[1], declared[1].lower())]
    try:
        rows = list(csv.reader(line for line in text.splitlines() if line.strip() and not line.startswith("#")))
        points = [(row[_FCSV_LABEL], to_lps * np.array(row[1:4], float)) for row in rows]
    except (csv.Error, IndexError, ValueError):
        raise bad_annotation(f"{path.name} is damaged, or is not a point list of 3D Slicer.") from None
    return [_drawn(label, ball(place, POINT_MM, scan), kind=path.stem) for label, place in points]


def _drawn(name: str, part: Part, kind: str) -> Structure:
    return Structure(name, lambda: [part], kind)


def read_segments(path: Path) -> list[Structure] | None:
    """Return a segmentation's segments, which overlap only from layer to layer, or None for any other volume file."""
    if not is_nrrd(path):
        return None
    import SimpleITK

    data_files(path)  # refuses a header that points to other folders
    reader = SimpleITK.ImageFileReader()
    reader.SetImageIO("NrrdImageIO")
    reader.SetFileName(str(path))
    damaged = bad_annotation(f"{path.name} is damaged or cut short.")
    try:
        reader.ReadImageInformation()
    except RuntimeError:
        raise damaged from None
    header = {key: reader.GetMetaData(key) for key in reader.GetMetaDataKeys()}
    if "Segment0_ID" not in header and "Segment0_Name" not in header:
        return None
    shape, layers = reader.GetSize(), reader.GetNumberOfComponents()
    check_size(path.name, (*shape, layers))
    if len(shape) != 3:
        raise damaged
    grid = itk_grid(path.name, shape, reader)
    voxels = cache(lambda: SimpleITK.GetArrayFromImage(reader.Execute()).reshape(*shape[::-1], layers).T)

    def draw(key: str, number: int) -> list[Part]:
        try:
            # Before segments shared layers, each had one of its own, and neither of these two keys.
            layer, value = voxels()[int(header.get(f"{key}Layer", number))], header.get(f"{key}LabelValue")
            return [(layer == int(value) if value else layer > 0, grid)]
        except (RuntimeError, IndexError, ValueError):
            raise damaged from None

    keys = takewhile(lambda key: f"{key}ID" in header or f"{key}Name" in header, (f"Segment{n}_" for n in count()))
    return [
        Structure(header.get(f"{key}Name", ""), partial(draw, key, number), _type_of(header.get(f"{key}Tags", "")))
        for number, key in enumerate(keys)
    ]


def _type_of(tags: str) -> str:
    """The terminology entry's parts are its context, category and type. A code is scheme^value^meaning."""
    entry = re.search(r"TerminologyEntry:[^~|]*~[^~|]*~[^~|]*\^([^~|^]*)", tags)
    return entry[1] if entry else ""
