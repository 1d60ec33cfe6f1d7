"""The one way in: from a file or a folder of annotations to a mask of nodules."""

import json
import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from lungevaty.annotations.slicer import is_markups, read_fcsv, read_markups, read_segments
from lungevaty.annotations.structures import Part, Structure, bad_annotation, covering
from lungevaty.annotations.sybil_boxes import read_sybil_boxes
from lungevaty.core.errors import InputError, ScanRefusedError
from lungevaty.core.file_names import TABLE_SUFFIXES
from lungevaty.core.geometry import bounding_box
from lungevaty.core.scan import Scan
from lungevaty.core.volume import Volume
from lungevaty.imaging.regrid import regrid
from lungevaty.imaging.volume_files import is_volume_file, read_labels

NAMES_COLUMN = "nodule_names"
MAX_FILES = 1000
MAX_TUMOUR_ML = 1000.0
MAX_UNNAMED_ML = 100.0  # a ball of 58 mm; larger than that, it may be an organ
MAX_AERATED_ML = 150.0  # of a mark that is mostly air, as a lobe is

_AERATED_HU, _AERATED_SHARE = -500, 0.7
# These are searched in names reduced to lower-case words.
_NODULE = re.compile(r"nodul|lesion|tumou?r|cancer|carcinom|neoplas|malignan|gtv|\b(mass|gg[no])\b")
_SOMETHING_ELSE = re.compile(r"benign|lymph|\bnod(e|es|al)\b|gtv ?l?n\b|[cip]tv|\b(minus|sub|not?|non|ring|bed)\b")
_LUNG_WITHOUT_TUMOUR = re.compile(r"lung.*-\s*i?gtv", re.IGNORECASE)  # as planning systems name it
_UNNAMED = re.compile(r"(segment|segmentation|roi|region|structure|label|markups\w*|[flnpr]|cc)?")


def read_nodules(path: Path, scan: Scan, volume: Volume) -> NDArray[np.bool_]:
    """Return the nodules on the volume's grid: none for an empty file, or a scan that a shared file does not list."""
    nodules = np.zeros(volume.grid.shape, np.bool_)
    try:
        structures = [structure for file in _files(path) for structure in _structures(file, scan, volume)]
        chosen, limit_ml = _chosen(path, structures, scan.extra.get(NAMES_COLUMN, ""))
        for structure in chosen:
            _add(nodules, structure, path, volume, limit_ml)
    except (ScanRefusedError, InputError) as error:
        raise bad_annotation(str(error)) from None
    return nodules


def _files(path: Path) -> list[Path]:
    if not path.exists():
        raise bad_annotation(f"There is no file {path.name}.")
    if not path.is_dir():
        return [path]
    files = sorted(file for file in path.rglob("[!.]*") if file.is_file())
    if len(files) > MAX_FILES:
        raise bad_annotation(f"{path.name} holds over {MAX_FILES:,} files. Name one scan's annotations alone.")
    return files


def _structures(path: Path, scan: Scan, volume: Volume) -> list[Structure]:
    suffix = path.suffix.lower()
    if suffix == ".json":
        return read_markups(path, volume.grid) if is_markups(path) else read_sybil_boxes(path, scan, volume)
    if suffix == ".fcsv":
        return read_fcsv(path, volume.grid)
    if suffix in TABLE_SUFFIXES:
        from lungevaty.annotations.nodule_table import read_nodule_table  # pandas is slow to import

        return read_nodule_table(path, scan, volume)
    if not is_volume_file(path.name):
        from lungevaty.annotations.dicom_objects import read_dicom_structures  # and so is pydicom

        return read_dicom_structures(path, volume)
    if (segments := read_segments(path)) is not None:
        return segments
    values, grid = read_labels(path)
    if not values.min() >= 0:
        raise bad_annotation(f"{path.name} has negative or NaN values, so it is not a nodule mask.")
    return [Structure("nodule", lambda: [(values > 0.5, grid)])]


def _chosen(path: Path, structures: Sequence[Structure], names: str) -> tuple[list[Structure], float]:
    """Return the structures that are nodules, and how large each may be."""
    found = ", ".join(dict.fromkeys(json.dumps(structure.name[:40]) for structure in structures[:30]))
    if patterns := [pattern.strip().lower() for pattern in names.split(";") if pattern.strip()]:
        chosen = [one for one in structures if any(_matches(one.name.strip().lower(), name) for name in patterns)]
        if structures and not chosen:
            raise bad_annotation(f"{NAMES_COLUMN} is {names!r}, but {path.name} holds only {found}.")
        return chosen, MAX_TUMOUR_ML
    possible = [
        one
        for one in structures
        if not (_SOMETHING_ELSE.search(_words(one.name)) or _LUNG_WITHOUT_TUMOUR.search(one.name))
    ]
    if named := [one for one in possible if _NODULE.search(_words(f"{one.name} {one.kind}"))]:
        return named, MAX_TUMOUR_ML
    if len(possible) == len(structures) == 1 or all(_UNNAMED.fullmatch(_words(one.name)) for one in structures):
        return possible, MAX_UNNAMED_ML
    raise bad_annotation(
        f"Nothing in {path.name} is named as a nodule: it holds {found}. "
        f"List those that are nodules in the manifest's {NAMES_COLUMN} column, or leave `nodules` empty."
    )


def _matches(name: str, pattern: str) -> bool:
    return name == pattern or fnmatchcase(name, pattern)


def _words(name: str) -> str:
    return re.sub(r"[\W\d_]+", " ", name.lower()).strip()


def _add(nodules: NDArray[np.bool_], structure: Structure, path: Path, volume: Volume, limit_ml: float) -> None:
    what = f"{json.dumps(structure.name[:40])} in {path.name}"
    drawn_ml, under = 0.0, [volume.hu[:0].ravel()]
    for marked, grid in structure.draw():
        drawn_ml += np.count_nonzero(marked) * grid.voxel_ml
        if drawn_ml > limit_ml:
            advice = f" If it is a tumour, list it in {NAMES_COLUMN}." if limit_ml < MAX_TUMOUR_ML else ""
            raise bad_annotation(f"{what} holds over {limit_ml:,.0f} ml, which is too much for a nodule.{advice}")
        voxels = _voxels((marked, grid), volume)
        nodules[voxels] = True
        under.append(volume.hu[voxels])
    hu = np.concatenate(under, dtype=np.float32)
    if drawn_ml and not hu.size:
        raise bad_annotation(f"{what} lies outside the scan. Check that it is this scan's, and LPS against RAS.")
    if drawn_ml > MAX_AERATED_ML and not structure.is_box and np.mean(hu < _AERATED_HU) > _AERATED_SHARE:
        raise bad_annotation(f"{what} is {drawn_ml:,.0f} ml of mostly air, so it is lung and not a nodule.")


def _voxels(part: Part, volume: Volume) -> tuple[NDArray[np.intp], ...]:
    """Return the indices of the scan's voxels that a part on any grid marks."""
    (marked, grid), scan = part, volume.grid
    if (box := bounding_box(marked)) is None:
        return tuple(np.zeros((3, 0), np.intp))
    marked = marked[box]
    grid = grid.subgrid(marked.shape, [side.start for side in box])
    first, end = covering(scan, grid.to_patient((np.array(grid.shape) - 1) / 2), grid.affine[:3, :3] * grid.shape)
    first, end = first.clip(0, np.subtract(scan.shape, 1)), end.clip(1, scan.shape)
    sampled = np.argwhere(regrid(marked, grid, scan.subgrid(tuple((end - first).tolist()), first), order=0)) + first
    # A small nodule on a finer grid may fall between the scan's voxel centres.
    nearest = np.rint(scan.to_indices(grid.to_patient(np.argwhere(marked)))).astype(np.intp)
    return tuple(np.concatenate([sampled, nearest[((nearest >= 0) & (nearest < scan.shape)).all(axis=1)]]).T)
