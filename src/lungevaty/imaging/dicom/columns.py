"""What the headers add to a scan's row. Never a name or a date of birth."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean
from typing import TypeVar

from lungevaty.imaging.dicom.header import Frame
from lungevaty.imaging.dicom.studies import Series

Value = TypeVar("Value")


def header_columns(series: Series, frames: Sequence[Frame] | None = None) -> dict[str, str]:
    """`frames` are those of the acquisition that is scored, if one is."""
    about = series.about
    return {
        "scan_date": about.date,
        "accession": about.accession,
        "age": str(about.age_years or ""),
        "sex": about.sex,
        "manufacturer": about.manufacturer,
        **acquisition_columns(frames or [frame for header in series.headers for frame in header.frames]),
    }


def acquisition_columns(frames: Sequence[Frame]) -> dict[str, str]:
    thickness_mm = commonest(frame.thickness_mm for frame in frames)
    doses_mgy = [frame.ctdi_vol_mgy for frame in frames if frame.ctdi_vol_mgy]  # dose modulation varies it by slice
    return {
        "kernel": commonest(frame.kernel for frame in frames) or "",
        "thickness_mm": f"{thickness_mm:.4g}" if thickness_mm else "",
        "ctdi_vol_mgy": f"{fmean(doses_mgy):.4g}" if doses_mgy else "",
    }


def number_rounds(visits: Iterable[tuple[str, str]]) -> Mapping[tuple[str, str], str]:
    """Number each patient's ISO dates from 1. A visit that lacks the patient or the date has no round."""
    counts: Counter[str] = Counter()
    rounds = {}
    for patient, date in sorted(filter(all, set(visits))):
        counts[patient] += 1
        rounds[patient, date] = str(counts[patient])
    return rounds


def commonest(values: Iterable[Value]) -> Value | None:
    counts = Counter(filter(None, values))
    return counts.most_common(1)[0][0] if counts else None
