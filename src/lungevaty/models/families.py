"""The model families. A new one is a folder beside this file and an entry in FAMILIES."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, TypeVar

from pydantic import TypeAdapter

from lungevaty.models.architecture import Architecture, TrainableArchitecture
from lungevaty.models.card import ModelCard
from lungevaty.models.family import Family
from lungevaty.models.lungevaty.family import LUNGEVATY
from lungevaty.models.m3fm.family import M3FM
from lungevaty.models.recipe import BaseRecipe
from lungevaty.models.sybil.family import SYBIL

Kind = TypeVar("Kind")

FAMILIES: list[Family] = [LUNGEVATY, SYBIL, M3FM]


def family_of(architecture: Architecture) -> Family:
    return next(family for family in FAMILIES if isinstance(architecture, family.architecture))


def family_as_calibrated(card: ModelCard) -> Family:
    """Text changes the scores, so risks hold only if the network is told as much as it was for the calibration."""
    family = family_of(card.architecture)
    if card.calibrated_with_text is None:
        return family
    return replace(family, needs_text=True) if card.calibrated_with_text else replace(family, texts=None)


def presets() -> dict[str, TrainableArchitecture]:
    return {name: preset for family in FAMILIES for name, preset in family.presets.items()}


def recipe_from(fields: Any) -> BaseRecipe:
    return from_fields(fields, (family.recipe for family in FAMILIES), "recipe")


def from_fields(fields: Any, classes: Iterable[type[Kind]], what: str) -> Kind:
    """Build the dataclass whose `kind` the fields name. Raise ValueError rather than pass over what is unknown."""
    by_kind: dict[str, Any] = {cls.kind: cls for cls in classes}  # type: ignore[attr-defined]
    if (cls := by_kind.get(fields["kind"])) is None:
        raise UnknownKindError(f"its {what} is of the kind {fields['kind']!r}, and not one of {', '.join(by_kind)}")
    if unknown := set(fields) - set(cls.__dataclass_fields__):
        raise UnknownKindError(f"its {what} has the unknown setting {', '.join(sorted(unknown))}")
    return TypeAdapter(cls).validate_python(fields)


class UnknownKindError(ValueError):
    """What a later release may have stored."""
