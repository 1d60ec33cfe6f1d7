"""The one interface behind which a model family lives."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import TYPE_CHECKING

from lungevaty.core.downloads import PublishedFile
from lungevaty.core.options import SegmenterName
from lungevaty.core.sample import NetworkInput, PatientText
from lungevaty.models.architecture import Architecture, TrainableArchitecture
from lungevaty.models.recipe import BaseRecipe

if TYPE_CHECKING:
    from lungevaty.models.stored import StoredModel
    from lungevaty.tables.table import Table


@dataclass(frozen=True)
class Contents:
    """What can be seen of a checkpoint, zip or folder without torch."""

    files: list[PurePath]
    pickle: bytes  # a checkpoint's own, in which the names of its tensors stand as text


@dataclass(frozen=True)
class Example:
    """An input whose scores the authors published."""

    input: NetworkInput
    scores: tuple[float, ...]


@dataclass(frozen=True)
class Published:
    """The weights that a family's authors released."""

    recipe: BaseRecipe
    segmenter: SegmenterName
    recognises: Callable[[Contents], bool]
    read: Callable[[Path], "StoredModel"]
    download: PublishedFile | None = None  # which makes the family's name a model
    extra_files: tuple[PublishedFile, ...] = ()  # that scoring may need as well
    calibration: type | None = None  # the dataclass of the authors' own, with a `kind` and `risks(scores)`
    example: Callable[[Path], Example | None] = lambda _: None  # if it lies beside the weights


@dataclass(frozen=True)
class Family:
    """Defining one imports no torch, so that scans can be read while that loads."""

    name: str
    architecture: type[Architecture]
    recipe: type[BaseRecipe]
    presets: Mapping[str, TrainableArchitecture] = field(default_factory=dict)  # for a training config's `network`
    published: Published | None = None
    # For a network that reads text: that of each row of a clinical table, given the path of the model.
    texts: Callable[["Table", Path], list[PatientText | None]] | None = None
    needs_text: bool = False
