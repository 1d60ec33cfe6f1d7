"""From predictions and outcomes to the tables and figures of a paper."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from lungevaty.core.atomic import write_text
from lungevaty.core.errors import InputError
from lungevaty.core.options import Convention, DateOrder, Rounds
from lungevaty.core.outcome import DAYS_PER_YEAR, YEARS
from lungevaty.core.reasons import Caution
from lungevaty.evaluation.description import characteristics_of, provenance_of, warnings_of
from lungevaty.evaluation.evaluated_models import Thresholds, models_in
from lungevaty.evaluation.facts import Conditions, subgroups_by
from lungevaty.evaluation.prediction_files import Predictions
from lungevaty.evaluation.study import Selection, Study, load_study
from lungevaty.metrics.analysis import EvaluatedModel, Finding, Section, analyse
from lungevaty.metrics.bootstrap import DEFAULT_RESAMPLES
from lungevaty.metrics.curves import Curve, curves_of, curves_with_intervals
from lungevaty.metrics.measures import Settings
from lungevaty.reports.evaluation_page import write_evaluation_page
from lungevaty.reports.evaluation_tables import SYNTHETIC_NOTICE, Results, paper_tables
from lungevaty.tables.column_names import Renames
from lungevaty.tables.files import column_key
from lungevaty.tables.table import TableSource, write_table

WHOLE_YEARS_NOTE = "The outcomes are in whole years, which allow only the sybil convention"

_MAX_TRAPEZOID_EXCESS = 0.01  # without ties, the trapezoid never exceeds average precision
_ORDINAL_LEVELS = 20
_COLUMNS = ("group", "metric", "year", "value", "low", "high", "scans", "events", "patients", "event_patients")


@dataclass(frozen=True, eq=False)
class Evaluation:
    """Each DataFrame is also written as a CSV file of its name."""

    metrics: pd.DataFrame
    differences: pd.DataFrame  # empty for one model
    counts: pd.DataFrame  # model, fate, reason, scans, patients
    table_1: str  # Markdown
    table_2: str
    notes: list[str]
    report: Path
    subgroup_differences: pd.DataFrame
    characteristics: pd.DataFrame
    curves: pd.DataFrame


def evaluate(
    predictions: Predictions,
    out: Path | str,
    *,
    outcomes: TableSource | None = None,
    convention: Convention | None = None,
    by: Sequence[str] = (),
    resamples: int = DEFAULT_RESAMPLES,
    seed: int = 0,
    thresholds: Thresholds = (),
    flag_rates: Sequence[float] = (),
    risk_cuts: Sequence[float] = (),
    split: str | None = None,
    scans: Rounds | str = Rounds.ALL,
    where: Conditions = (),
    min_days: float = 0,
    columns: Renames = (),
    date_order: DateOrder | None = None,
    censor_deaths: bool = False,
    keep_seen: bool = False,
) -> Evaluation:
    """Evaluate one model a file or DataFrame, and write metrics, tables, figures and report.html into `out`.

    The convention is `standard` unless the outcomes are in whole years. Of several splits, `test` is used.
    `columns` maps our name for a column to the table's. Patients whom a model has seen are left out unless `keep_seen`.
    """
    selection = Selection(Rounds(scans), where, min_days)
    study = load_study(
        predictions,
        outcomes,
        split=split,
        usual_split="test",
        renames=columns,
        selection=selection,
        leave_out=() if keep_seen else (Caution.TRAINED_ON, Caution.CALIBRATED_ON),
        deaths=not censor_deaths,
        date_order=date_order,
    )
    if study.whole_years and convention == Convention.STANDARD:
        raise InputError(f"{WHOLE_YEARS_NOTE}. Use --convention sybil, or give event and days with --outcomes.")
    convention = Convention(convention or (Convention.SYBIL if study.whole_years else Convention.STANDARD))
    settings = Settings(convention, resamples, seed, flag_rates=tuple(flag_rates), risk_cuts=tuple(risk_cuts))
    models, model_notes = models_in(study, thresholds)
    lung_rads = next((model for model in models if model.categories), None)
    by = [column_key(column) for column in ([by] if isinstance(by, str) else by)]
    # Lung-RADS' categories are always among the groups.
    subgroups = [subgroups_by(study.facts, column) for column in by if not (lung_rads and column == "lung_rads")]
    follow_up = study.follow_up
    findings = _with_remarks(analyse(follow_up, models, subgroups, settings))

    cancer = follow_up.event & (follow_up.days <= YEARS * DAYS_PER_YEAR)
    results = Results(
        findings,
        settings,
        _counts(study, models),
        characteristics_of(study, follow_up.cancer if convention is Convention.SYBIL else cancer, by),
        warnings := warnings_of(study),
        provenance_of(study),
        _notes(study, selection, findings, set(warnings["warning"]), censor_deaths) + model_notes,
        study.synthetic,
        bool(follow_up.died.any()),
        _precision_metric(models, findings, convention),
        lung_rads.name if lung_rads else "",
        {rank: name for name, rank in lung_rads.categories.items()} if lung_rads else None,
    )
    curves = {
        model.name: [
            *curves_of(follow_up.where(model.scored), model.forecast.where(model.scored), convention),
            *curves_with_intervals(finding for finding in findings if finding.model == model.name),
        ]
        for model in models
    }
    return _write(Path(out), results, curves, study.ledger)


def _write(out: Path, results: Results, curves: Mapping[str, Sequence[Curve]], ledger: pd.DataFrame) -> Evaluation:
    findings = [finding for finding in results.findings if finding.section is not Section.CALIBRATION_BIN]
    own = [finding for finding in findings if not finding.minus + finding.minus_group]
    frames = {
        "metrics": _as_rows(own, ["model", *_COLUMNS, "rule", "threshold", "note"]),
        "differences": _as_rows((f for f in findings if f.minus), ["model", "minus", *_COLUMNS, "rule", "note"]),
        "subgroup_differences": _as_rows(
            (f for f in findings if f.minus_group), ["model", "group", "minus_group", *_COLUMNS[1:], "rule", "note"]
        ),
        "counts": results.counts,
        "characteristics": results.characteristics,
        "curves": _points(curves),
    }
    left_out = ledger[ledger["fate"] != "used"].drop(columns="patient")
    for name, rows in (frames | {"left_out": left_out}).items():
        write_table(out / f"{name}.csv", rows.assign(synthetic="yes") if results.synthetic else rows)
    tables = paper_tables(results)
    for number, table in enumerate(tables, start=1):
        write_text(out / f"table_{number}.md", table.markdown())
        write_text(out / f"table_{number}.tex", table.latex())
    report = write_evaluation_page(out, results, curves)
    table_1, table_2 = (table.markdown() for table in tables)
    return Evaluation(table_1=table_1, table_2=table_2, notes=results.notes, report=report, **frames)


def _inflated_by_ties(findings: Iterable[Finding]) -> set[Finding]:
    """Return the findings in which ties lift the trapezoid PR-AUC above average precision."""
    own = {(f.model, f.group, f.key): f for f in findings if not f.minus + f.minus_group and f.estimate.value}
    return {
        finding
        for (model, group, key), finding in own.items()
        if key.metric == "pr_auc"
        and (fair := own.get((model, group, key._replace(metric="average_precision"))))
        and (finding.estimate.value or 0) > (fair.estimate.value or 0) + _MAX_TRAPEZOID_EXCESS
    }


def _with_remarks(findings: list[Finding]) -> list[Finding]:
    def remarked(finding: Finding) -> Finding:
        note = "; ".join(filter(None, [finding.estimate.note, "ties inflate this: use average_precision"]))
        return replace(finding, estimate=replace(finding.estimate, note=note))

    inflated = _inflated_by_ties(findings)
    return [remarked(finding) if finding in inflated else finding for finding in findings]


def _precision_metric(models: Sequence[EvaluatedModel], findings: Sequence[Finding], convention: Convention) -> str:
    """The sybil convention keeps the paper's trapezoid for all but ordinal scores."""
    inflated = {finding.model for finding in _inflated_by_ties(f for f in findings if f.section is Section.EVERYONE)}
    for model in models:
        scores = model.forecast.scores[model.scored]
        ordinal = max(len(np.unique(column)) for column in scores.T) <= _ORDINAL_LEVELS
        if model.categories or (model.name in inflated and (ordinal or convention is Convention.STANDARD)):
            return "average_precision"
    return "pr_auc"


def _counts(study: Study, models: Sequence[EvaluatedModel]) -> pd.DataFrame:
    groups = study.ledger.groupby(["model", "fate", "reason"], sort=False)["patient"]
    rows = list(groups.agg(["size", "nunique"]).reset_index().itertuples(index=False, name=None))
    for model in models[len(study.models) :]:  # a column of Lung-RADS, which has no file
        for fate, reason, scans in (("used", "", model.scored), ("refused", "no category", ~model.scored)):
            rows += [(model.name, fate, reason, scans.sum(), study.follow_up.patients_among(scans))] * int(scans.any())
    return pd.DataFrame(rows, columns=["model", "fate", "reason", "scans", "patients"])


def _notes(study: Study, selection: Selection, findings: list[Finding], warned: set[str], censored: bool) -> list[str]:
    notes = [SYNTHETIC_NOTICE] * study.synthetic + [f"{WHOLE_YEARS_NOTE}."] * study.whole_years + study.notes
    notes += ["Deaths count as censoring, as asked, which overstates absolute risk."] * censored
    if study.split in ("train", "dev"):
        notes.append(
            f"These are {study.split} scans. Results are optimistic for a model that was trained, chosen or "
            "calibrated on them."
        )
    elif (study.ledger["fate"] == "other split").any():
        notes.append(f"Only the {study.split} split is evaluated.")
    seen = study.ledger[study.ledger["fate"] == "seen by the model"]
    for name, patients in seen.groupby("model", sort=False)["patient"].nunique().items():
        notes.append(f"{name} was trained or calibrated on {patients:,} of these patients, who are left out.")
    if warned & {Caution.TRAINED_ON, Caution.CALIBRATED_ON}:
        notes.append("Patients on whom a model was trained or calibrated are included, so its results are optimistic.")
    if selection.rounds is Rounds.LAST:
        notes.append(
            "Which scan is a patient's last depends on what happened after it, since a diagnosis ends screening. "
            "Incidence and ROC-AUC are therefore higher than at a scan chosen beforehand."
        )
    if selection.min_days and any(finding.key.metric == "expected" for finding in findings):
        notes.append("The risks include the early cancers that --min-days leaves out, so they will seem too high.")
    if len(study.models) > 1 and not any(finding.minus for finding in findings):
        notes.append("The models share no scans, so there are no paired differences.")
    return notes


def _as_rows(findings: Iterable[Finding], columns: list[str]) -> pd.DataFrame:
    frame = pd.DataFrame([vars(each) | each.key._asdict() | vars(each.estimate) for each in findings], columns=columns)
    numbers = [name for name in ("value", "low", "high", "threshold") if name in columns]
    return frame.astype({"year": "Int64"} | dict.fromkeys(numbers, "float64"))


def _points(curves: Mapping[str, Sequence[Curve]]) -> pd.DataFrame:
    named = [(model, curve) for model, own in curves.items() for curve in own]
    labels = pd.DataFrame(
        [(model, curve.kind.value, curve.group, curve.year) for model, curve in named],
        columns=["model", "curve", "group", "year"],
    ).astype({"year": "Int64"})
    points = labels.loc[labels.index.repeat([len(curve.x) for _, curve in named])].reset_index(drop=True)
    for column, name in {"x": "x", "y": "y", "low": "low", "high": "high", "threshold": "thresholds"}.items():
        parts = [curve.x * np.nan if (own := getattr(curve, name)) is None else own for _, curve in named]
        points[column] = np.concatenate([[], *parts])
    return points
