"""From what the user names as a model to its files and its kind. None of this needs torch."""

import logging
import os
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePath

from lungevaty.core.adaptation import Adaptation
from lungevaty.core.downloads import PublishedFile
from lungevaty.core.errors import ModelError
from lungevaty.core.options import SegmenterName
from lungevaty.models.card_file import CARD_NAME, read_card
from lungevaty.models.families import FAMILIES, family_as_calibrated
from lungevaty.models.family import Contents, Family, Published
from lungevaty.models.recipe import BaseRecipe

log = logging.getLogger(__name__)

ModelSource = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]

PICKLE_LIMIT_BYTES = 64 << 20  # the list of a checkpoint's tensors, not the tensors


@dataclass(frozen=True)
class Outline:
    """What must be known to read scans for a model, while it loads."""

    family: Family
    recipe: BaseRecipe
    segmenter: SegmenterName
    published: Published | None  # None for a model folder
    adaptation: Adaptation | None = None


def named_models() -> dict[str, PublishedFile]:
    return {f.name: f.published.download for f in FAMILIES if f.published and f.published.download}


def locate(source: ModelSource) -> tuple[Path, ...]:
    """Return the path of each member. Only the name of a published model can lead to a download."""
    members = [source] if isinstance(source, str | os.PathLike) else source
    if not members:
        raise ModelError("No model was named.")
    return tuple(_locate_one(member).absolute() for member in members)


def outline_of(path: Path) -> Outline:
    if not path.exists():
        names = " and ".join(named_models())
        raise ModelError(f"There is no model at {path}. The published models that have a name are {names}.")
    if (path / CARD_NAME).exists():
        card, _ = read_card(path)
        adaptation = card.calibration if isinstance(card.calibration, Adaptation) else None
        return Outline(family_as_calibrated(card), card.recipe, card.segmenter, None, adaptation)
    if path.with_name(CARD_NAME).exists() and path.stem == "model" and path.suffix in (".json", ".safetensors"):
        raise ModelError(f"{path} is only a part of a model. Name its folder.")
    contents = _contents_of(path)
    for family in FAMILIES:
        if (published := family.published) and published.recognises(contents):
            return Outline(family, published.recipe, published.segmenter, published)
    known = ", ".join(family.name for family in FAMILIES if family.published)
    raise ModelError(f"{path} is not a model: it holds neither {CARD_NAME} nor the published weights of {known}.")


def _locate_one(member: str | os.PathLike[str]) -> Path:
    path, download = Path(member), named_models().get(member) if isinstance(member, str) else None
    if download is None:
        return path
    try:
        outline_of(path)
    except ModelError:
        if not (path / CARD_NAME).exists():
            return download.fetch()
    log.warning("Using the local model %s, and not the published one of that name.", path.absolute())
    return path


def _contents_of(path: Path) -> Contents:
    if path.is_dir():
        return Contents([*path.glob("*"), *path.glob("*/*")], b"")
    try:
        with zipfile.ZipFile(path) as archive:
            names = archive.namelist()
            pickles = (archive.open(name) for name in names if PurePath(name).name == "data.pkl")
            return Contents(list(map(PurePath, names)), b"".join(file.read(PICKLE_LIMIT_BYTES) for file in pickles))
    except zipfile.BadZipFile:
        raise ModelError(f"{path} is not a PyTorch checkpoint, or is damaged. Was its download cut short?") from None
