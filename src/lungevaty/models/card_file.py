"""model.json, in every format that a release has written. Reading it needs no torch."""

import dataclasses
import json
from collections.abc import Callable
from pathlib import Path

from lungevaty.core.adaptation import Adaptation
from lungevaty.core.calibration import Calibration
from lungevaty.core.checksums import Document, sealed, unsealed
from lungevaty.core.errors import ModelError, describe_fault
from lungevaty.core.options import SegmenterName
from lungevaty.models.card import ModelCard
from lungevaty.models.families import FAMILIES, UnknownKindError, from_fields, recipe_from

CARD_NAME = "model.json"
FORMAT_VERSION = 2

# From each format to the next.
_MIGRATIONS: dict[int, Callable[[Document], Document]] = {
    1: lambda card: card | {"segmenter": SegmenterName.BUILTIN},
}


def card_as_json(card: ModelCard, model_hash: str) -> str:
    return json.dumps(sealed({"model_hash": model_hash, **card_fields(card)}), indent=2)


def card_fields(card: ModelCard) -> Document:
    return {"format_version": FORMAT_VERSION, **dataclasses.asdict(card)}


def read_card(folder: Path) -> tuple[ModelCard, str]:
    """Return a model folder's card, and the hash that its weights must have."""
    path = folder / CARD_NAME
    try:
        content = unsealed(json.loads(path.read_bytes()))
        return card_from(content), content["model_hash"]
    except UnknownKindError as error:
        raise ModelError(f"{path} needs a later release of lungevaty: {error}.") from None
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise ModelError(f"{path} is damaged: {describe_fault(error)}") from None


def card_from(fields: Document) -> ModelCard:
    version = fields.get("format_version", 1)
    if version > FORMAT_VERSION:
        raise UnknownKindError(f"it has format version {version}, and this release reads up to {FORMAT_VERSION}")
    for earlier in range(version, FORMAT_VERSION):
        fields = _MIGRATIONS[earlier](fields)
    published = (family.published.calibration for family in FAMILIES if family.published)
    calibrations = [Calibration, Adaptation, *filter(None, published)]
    return ModelCard(
        from_fields(fields["architecture"], (family.architecture for family in FAMILIES), "architecture"),
        recipe_from(fields["recipe"]),
        str(fields["trained_on"]),
        bool(fields["synthetic"]),
        fields["calibration"] and from_fields(fields["calibration"], calibrations, "calibration"),
        SegmenterName(fields["segmenter"]),
        fields.get("calibrated_with_text"),
    )
