"""The models as `evaluate` compares them: what ranks each, which is Lung-RADS, and which thresholds are whose."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from lungevaty.core.errors import InputError
from lungevaty.core.outcome import YEARS
from lungevaty.evaluation.facts import in_order
from lungevaty.evaluation.study import Study
from lungevaty.metrics.analysis import EvaluatedModel
from lungevaty.metrics.follow_up import Forecast
from lungevaty.metrics.lung_rads import RANKS
from lungevaty.tables.lung_rads import read_categories

# A number is a risk. "sybil=0.3", or {"sybil": [0.3]}, is on that model's own scale.
Thresholds = Sequence[float | str] | Mapping[str, float | str | Sequence[float | str]]


def models_in(study: Study, thresholds: Thresholds) -> tuple[list[EvaluatedModel], list[str]]:
    """Return the models, and notes on them."""
    models, notes = [], []
    for model, file, row in zip(study.models, study.files, study.rows, strict=True):
        if file.categories is not None:
            model = replace(model, categories=_occurring(file.categories.iloc[row[model.scored]]))
        elif (file.table.text("risk_inputs") != "").any() and model.calibrated:
            model = replace(model, forecast=Forecast(model.forecast.risks, model.forecast.risks))
            notes.append(f"{model.name} is ranked by its risks, which use more than its scores.")
        models.append(model)
    if "lung_rads" in study.facts and not any(model.categories or model.name == "lung_rads" for model in models):
        try:
            models += _lung_rads_column(study)
        except InputError as error:  # nobody asked for this column, so it must not stop the run
            notes.append(f"Lung-RADS is not evaluated. {error}")
    models = _with_thresholds(models, len(study.files), thresholds)
    if thresholds and (others := [model.name for model in models if not model.thresholds]):
        notes.append(f"No threshold applies to {', '.join(others)}. Give one as --threshold {others[0]}=X.")
    return models, notes


def _occurring(categories: "pd.Series[str]") -> dict[str, float]:
    return {name: RANKS[name] for name in in_order(categories) if name in RANKS}


def _lung_rads_column(study: Study) -> list[EvaluatedModel]:
    """Take a lung_rads column that travels with the outcomes or the predictions as one more model."""
    table, rows = next((table, rows) for table, rows in study.facts.joined if "lung_rads" in table)
    categories = read_categories(table, "lung_rads").iloc[rows].where(rows >= 0, "")
    ranks = np.repeat(np.asarray(categories.map(RANKS), dtype=np.float64)[:, None], YEARS, axis=1)
    forecast, scored = Forecast(ranks, np.full_like(ranks, np.nan)), ~np.isnan(ranks[:, 0])
    return [EvaluatedModel("lung_rads", forecast, scored, categories=_occurring(categories))] if scored.any() else []


def _with_thresholds(models: list[EvaluatedModel], files: int, thresholds: Thresholds) -> list[EvaluatedModel]:
    if isinstance(thresholds, Mapping):
        lists = {name: [each] if isinstance(each, str | int | float) else each for name, each in thresholds.items()}
        thresholds = [f"{name}={value}" for name, values in lists.items() for value in values]
    own: dict[str, list[float]] = {model.name: [] for model in models}
    for threshold in thresholds:
        name, _, value = str(threshold).rpartition("=")
        for model in _models_for_threshold(models, files, name, value):
            own[model.name].append(_on_its_scale(model, value))
    return [replace(model, thresholds=tuple(own[model.name])) for model in models]


def _models_for_threshold(models: list[EvaluatedModel], files: int, name: str, value: str) -> list[EvaluatedModel]:
    """Only risks share a scale, so a threshold without a name is for the calibrated models, or for the only file."""
    if name:
        meant = [model for model in models if model.name == name]
    else:
        meant = [model for model in models if model.calibrated] or models[:1] * (files == 1)
    if not meant:
        raise InputError(
            f"--threshold {value} must name its model, as in --threshold {models[0].name}={value}, since scores "
            f"differ in scale. The models are: {', '.join(model.name for model in models)}."
        )
    return meant


def _on_its_scale(model: EvaluatedModel, value: str) -> float:
    try:
        threshold = RANKS[value.upper()] if model.categories and value.upper() in RANKS else float(value)
    except ValueError:
        raise InputError(f"--threshold {value} is not a number or, for Lung-RADS, a category.") from None
    if model.categories and threshold not in RANKS.values():
        raise InputError(f"--threshold {value} is not a Lung-RADS category, which {model.name} needs.")
    if not np.isfinite(threshold) or (model.calibrated and not 0 <= threshold <= 1):
        raise InputError(f"--threshold {value} must be finite and, for a risk, lie between 0 and 1 (0.05 for 5%).")
    return threshold
