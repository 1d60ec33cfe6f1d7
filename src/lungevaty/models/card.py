"""Everything about a model except its weights."""

from dataclasses import dataclass

from lungevaty.core.calibration import AnyCalibration
from lungevaty.core.options import SegmenterName
from lungevaty.models.architecture import Architecture
from lungevaty.models.recipe import BaseRecipe


@dataclass(frozen=True)
class ModelCard:
    architecture: Architecture
    recipe: BaseRecipe
    trained_on: str  # in words and counts; never patient ids
    synthetic: bool = False
    calibration: AnyCalibration | None = None
    segmenter: SegmenterName = SegmenterName.BUILTIN  # that made its samples, or the scores it was calibrated on
    calibrated_with_text: bool | None = None  # whether a network that reads text had it for those scores, if known
