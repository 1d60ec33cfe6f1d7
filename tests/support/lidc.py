"""The nodule of lidc-0001, as the first of LIDC-IDRI's radiologists outlined it."""

import json
from xml.etree import ElementTree

import numpy as np

SERIES_UID = "1.3.6.1.4.1.14519.5.2.1.6279.6001.179049373636438705059720603192"

_NIH = {"": "http://www.nih.gov"}
_PIXELS, _PIXEL_MM, _CORNER_MM = 512, 0.703125, (-166.0, -171.7)


def write_nodule_boxes(lidc, path):
    """Write Sybil's JSON with a box round each outline, and return the nodule's centre in LPS millimetres."""
    nodule = ElementTree.parse(lidc / "dicom" / "069.xml").find(".//unblindedReadNodule", _NIH)
    boxes, points_mm = {}, []
    for roi in nodule.findall("roi", _NIH):
        edge = np.array([[int(part.text) for part in point] for point in roi.findall("edgeMap", _NIH)])
        (x, y), (width, height) = edge.min(axis=0) / _PIXELS, (np.ptp(edge, axis=0) + 1) / _PIXELS
        boxes[roi.findtext("imageSOP_UID", namespaces=_NIH)] = [{"x": x, "y": y, "width": width, "height": height}]
        z_mm = float(roi.findtext("imageZposition", namespaces=_NIH))
        points_mm += [(*point, z_mm) for point in _CORNER_MM + edge * _PIXEL_MM]
    path.write_text(json.dumps({SERIES_UID: boxes}))
    return np.mean(points_mm, axis=0)
