"""Results of release 0.1.0 have a page for each scan, and no record. The page holds enough to make one."""

import html
import re
from pathlib import Path

from lungevaty.reports.findings import Findings, PeakFinding
from lungevaty.reports.pictures import CropSize, Picture
from lungevaty.reports.record import write_findings

_JPEG = r'src="(data:image/jpeg;base64,[A-Za-z0-9+/=]+)"'
_FIGURE = re.compile(rf'<img {_JPEG}[^>]*>(?:<img class="tinted" {_JPEG}[^>]*>)?<figcaption>([A-Za-z ]+)</figcaption>')
_PEAK = re.compile(r"([\d.]+) times an even share, at LPS \((-?\d+), (-?\d+), (-?\d+)\) mm(.*?)</div>", re.DOTALL)
_CROP = re.compile(r"It is (\d+) mm high, (\d+) wide and (\d+) deep, and the lungs fill ([\d.]+) litres")
_VOXELS = re.compile(r"<dt>Voxels</dt><dd>([^<]*)</dd>")


def record_from_page(page: Path, record: Path) -> None:
    """Write a record of an old page's pictures. Any other page is passed over."""
    head, _, rest = page.read_text("utf-8", "replace").partition('<section class="card" id="attention">')
    attention, _, crop = rest.partition('<section class="card" id="crop">')
    size, voxels = _CROP.search(crop), _VOXELS.search(head)
    peaks = tuple(
        PeakFinding((float(x), float(y), float(z)), float(times), _pictures(figures))
        for times, x, y, z, figures in _PEAK.findall(attention)
    )
    if not (peaks and size and voxels):
        return
    crop_size = CropSize(int(size[1]), int(size[3]), int(size[2]), round(1000 * float(size[4])))
    write_findings(record, Findings(peaks, _pictures(crop), crop_size, html.unescape(voxels[1])), {})


def _pictures(figures: str) -> tuple[Picture, ...]:
    return tuple(Picture(image, caption, overlay) for image, overlay, caption in _FIGURE.findall(figures))
