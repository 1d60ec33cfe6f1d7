"""Who was evaluated, and by what: the tables that TRIPOD+AI asks for before any result."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from lungevaty.core.outcome import DAYS_PER_YEAR, YEARS
from lungevaty.core.reasons import Caution
from lungevaty.evaluation.facts import EMPTY, in_order
from lungevaty.evaluation.plco import DISPUTED_RACE_EXPLANATION, DISPUTED_RACE_TERM
from lungevaty.evaluation.prediction_files import MADE_WITH
from lungevaty.evaluation.study import Study
from lungevaty.metrics.follow_up import Floats, Mask

_MEASURED = {
    "age": "Age, years",
    "bmi": "BMI",
    "pack_years": "Pack-years",
    "years_smoked": "Years smoked",
    "thickness_mm": "Slice thickness, mm",
    "ctdi_vol_mgy": "CTDIvol, mGy",
}
_COUNTED = ("sex", "gender", "race", "smoking_status", "round", "screen", "lung_rads", "manufacturer", "kernel")
_MOST_LEVELS = 8
_MEANINGS = {caution.value: caution.explanation for caution in Caution} | {
    DISPUTED_RACE_TERM: DISPUTED_RACE_EXPLANATION
}


def characteristics_of(study: Study, cancer: Mask, by: Sequence[str]) -> pd.DataFrame:
    """Describe all scans, those followed by a cancer within six years, and the rest, by the columns that are filled."""
    groups = {"All": np.ones_like(cancer), "Cancer within six years": cancer, "Others": ~cancer}
    rows = [[name, *(_cell(values, scans) for scans in groups.values())] for name, values in _rows(study, by)]
    sizes = [
        ["Scans", *(f"{scans.sum():,}" for scans in groups.values())],
        ["Patients", *(f"{study.follow_up.patients_among(scans):,}" for scans in groups.values())],
    ]
    return pd.DataFrame(sizes + rows, columns=["characteristic", *groups])


def _rows(study: Study, by: Sequence[str]) -> Iterator[tuple[str, Floats | Mask]]:
    follow_up = study.follow_up
    if not study.whole_years:
        yield "Years to diagnosis, death or last follow-up", follow_up.days / DAYS_PER_YEAR
    early = ~follow_up.event & (follow_up.days <= YEARS * DAYS_PER_YEAR)
    if follow_up.died.any():
        yield "Died within six years, without lung cancer", early & follow_up.died
    yield "Censored within six years", early & ~follow_up.died
    for column, name in _MEASURED.items():
        values = pd.to_numeric(study.column(column).str.replace(",", "."), errors="coerce").to_numpy(dtype=np.float64)
        if column not in by and not np.isnan(values).all():
            yield name, values
            if np.isnan(values).any():
                yield f"{name}: missing", np.isnan(values)
    for column in dict.fromkeys([*_COUNTED, *by]):
        if column in study.facts and ((labels := study.facts.labels(column)) != EMPTY).any():
            name = "Lung-RADS" if column == "lung_rads" else column.replace("_", " ").capitalize()
            shown = labels.isin([EMPTY, *labels.value_counts().sort_index().nlargest(_MOST_LEVELS).index])
            for level in in_order(labels[shown]):
                yield f"{name}: {'missing' if level == EMPTY else level}", (labels == level).to_numpy()
            if not shown.all():
                yield f"{name}: any other", ~shown.to_numpy()


def _cell(values: Floats | Mask, scans: Mask) -> str:
    values = values[scans]
    if values.dtype == bool:
        return f"{values.sum():,} ({values.mean():.1%})" if len(values) else ""
    if np.isnan(values).all():
        return ""
    return "{:.3g} [{:.3g}, {:.3g}]".format(*np.nanpercentile(values, [50, 25, 75]))


def warnings_of(study: Study) -> pd.DataFrame:
    rows = []
    for model, file, row in zip(study.models, study.files, study.rows, strict=True):
        cells = file.table.text("warnings").iloc[row[model.scored]].set_axis(np.flatnonzero(model.scored))
        codes = cells[cells != ""].str.split(";").explode().str.strip()
        for code in sorted(set(codes) & _MEANINGS.keys()):  # another program's warnings could name a patient
            scans = np.unique(codes.index[codes == code])
            rows.append((model.name, code, _MEANINGS[code], len(scans), study.follow_up.patients_among(scans)))
    return pd.DataFrame(rows, columns=["model", "warning", "meaning", "scans", "patients"])


def provenance_of(study: Study) -> dict[str, dict[str, str]]:
    found: dict[str, dict[str, str]] = {}
    for model, file, row in zip(study.models, study.files, study.rows, strict=True):
        values = {column: sorted(set(file.table.text(column).iloc[row[model.scored]]) - {""}) for column in MADE_WITH}
        found[model.name] = {column: " or ".join(each[:_MOST_LEVELS]) for column, each in values.items() if each}
    return found
