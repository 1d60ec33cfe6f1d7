"""Joining predictions to outcomes, with an account of every scan that is left out."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from lungevaty.core.errors import InputError
from lungevaty.core.options import DateOrder, Rounds
from lungevaty.core.outcome import DAYS_PER_YEAR
from lungevaty.core.reasons import Caution
from lungevaty.evaluation.facts import Conditions, Facts, one_scan_per_patient, scans_meeting
from lungevaty.evaluation.outcomes import Outcomes, outcomes_in
from lungevaty.evaluation.prediction_files import (
    NAMEABLE,
    OUTPUTS,
    PredictionFile,
    Predictions,
    is_synthetic,
    named_sources,
    open_table,
    predictions_in,
    warned_of,
    with_named_outputs,
)
from lungevaty.metrics.analysis import EvaluatedModel
from lungevaty.metrics.follow_up import Floats, FollowUp, Forecast, Integers, Mask
from lungevaty.tables.column_names import Renames, check_renames
from lungevaty.tables.manifest import split_names
from lungevaty.tables.matching import KEY_COLUMNS, Matches, match_rows, row_names
from lungevaty.tables.table import Table, TableSource

ALL_SPLITS = "all"
NO_DEATHS_NOTE = "No deaths were given, so any death counts as censoring, which overstates absolute risk."

_WHY_NOBODY = {
    "trained_on": "The model was trained on every patient of {}. Use patients that it has never seen: keep the split "
    "that it was trained with, as a `split` column for `lungevaty cohort local`.",
    "calibrated_on": "The risks in {} were fitted on these same patients. Evaluate other patients, or the "
    ".out-of-fold.csv that `calibrate` or `adapt` wrote.",
}


@dataclass(frozen=True)
class Selection:
    """Which scans of the split are wanted."""

    rounds: Rounds = Rounds.ALL
    where: Conditions = ()
    min_days: float = 0


@dataclass(frozen=True, eq=False)
class Study:
    """Arrays have an entry for each scan that some model scored."""

    follow_up: FollowUp
    models: list[EvaluatedModel]
    files: list[PredictionFile]
    rows: list[Integers]  # for each file, each scan's position in its table, or -1
    facts: Facts
    # model, id, patient, fate, reason: a row for each prediction, and for each outcome that lacks one
    ledger: pd.DataFrame
    split: str
    whole_years: bool
    synthetic: bool
    notes: list[str]

    def column(self, name: str) -> "pd.Series[str]":
        """Take each scan's value from the outcomes or, failing that, from the predictions."""
        return self.facts.text(name)

    @property
    def patient_ids(self) -> "pd.Series[str]":
        return self.column("patient_id")


@dataclass(frozen=True, eq=False)
class _Cause:
    scans: Mask
    fate: str
    reason: ArrayLike = ""


def load_study(
    predictions: Predictions,
    outcomes: TableSource | None,
    *,
    split: str | None,
    usual_split: str,
    renames: Renames = (),
    selection: Selection = Selection(),
    leave_out: Collection[str] = (Caution.TRAINED_ON,),
    deaths: bool = True,
    date_order: DateOrder | None = None,
) -> Study:
    """Where the predictions span several splits and none is named, `usual_split` is used.

    A patient is left out of a model's scans if any of that model's rows for them has a warning in `leave_out`.
    """
    opened = {name: open_table(source, renames, name) for name, source in named_sources(predictions).items()}
    if not opened:
        raise InputError("No predictions file was named.")
    outcome_tables = [] if outcomes is None else [open_table(outcomes, renames, "outcomes")]
    check_renames(renames, NAMEABLE, [*opened.values(), *outcome_tables])
    tables, notes = with_named_outputs(opened, renames)
    files = [predictions_in(table) for table in tables]
    cohort = outcomes_in(outcome_tables or tables, deaths=deaths)
    matches = _match_all(files, cohort.keys, date_order)
    rows = [match.rows for match in matches]
    facts = Facts([*_categories(files, rows), *cohort.sources, *zip(tables, rows, strict=True)])

    patient_ids = facts.text("patient_id")
    patient_keys = patient_ids.mask(patient_ids == "", "\n" + cohort.names)
    patients = pd.factorize(patient_keys, sort=True)[0]
    splits = split_names(facts.text("split"))
    chosen, in_split = _choose_split(splits, np.any([row >= 0 for row in rows], axis=0), split, usual_split)
    answered = [(row >= 0) & file.scored[row] for file, row in zip(files, rows, strict=True)]
    unwanted = [
        _Cause(~in_split, "other split", splits.to_numpy()),
        *_unselected(selection, facts, cohort, patients, np.sum(answered, axis=0), in_split, date_order),
    ]
    ledgers, scored = [], []
    for name, file, match in zip(opened, files, matches, strict=True):
        causes = [*unwanted, *_unusable(file, match.rows, cohort, patient_keys, leave_out)]
        ledgers.append(_ledger(file, match.rows, cohort, patient_keys, causes).assign(model=name))
        scored.append(~np.any([cause.scans for cause in causes], axis=0))
        if not scored[-1].any():
            raise InputError(_why_nobody(file.table, ledgers[-1], chosen))
        notes += _notes_on_patient_rows(name, file, match, scored[-1])

    used = np.any(scored, axis=0)
    event, time = cohort.event[used], cohort.time[used]
    follow_up = (
        FollowUp.from_whole_years(patients[used], event, time.astype(np.int64))
        if cohort.whole_years
        else FollowUp.from_days(patients[used], event, time, cohort.died[used])
    )
    models = [
        EvaluatedModel(name, Forecast(file.forecast.scores[row[used]], file.forecast.risks[row[used]]), usable[used])
        for name, file, row, usable in zip(opened, files, rows, scored, strict=True)
    ]
    if anonymous := np.count_nonzero(patient_ids[used] == ""):
        notes.append(f"{anonymous:,} scans have no patient_id, so each counts as a patient of its own.")
    if any((table.text("follow_up") == "approximate").any() for table, _ in cohort.sources):
        notes.append("Follow-up times are approximate: NLST's public table gives only canc_free_days.")
    days = follow_up.days[follow_up.event]
    if len(days) and not (days % (365.25 / 12)).any() and (days % 365.25 == 0)[days > 0].any():
        notes.append(
            "The days seem to be months or years at 365.25 days a year. A year here is 365 days, so each "
            "diagnosis at a whole year counts in the next one. Convert them at 365."
        )
    notes += [NO_DEATHS_NOTE] * (deaths and not follow_up.died.any())
    ledger = pd.concat(ledgers)[["model", "id", "patient", "fate", "reason"]]
    synthetic = any(map(is_synthetic, tables + outcome_tables))
    rows = [row[used] for row in rows]
    return Study(
        follow_up, models, files, rows, facts.where(used), ledger, chosen, cohort.whole_years, synthetic, notes
    )


def _match_all(files: Sequence[PredictionFile], scans: Table, date_order: DateOrder | None) -> list[Matches]:
    """Files that name scans go first, since they may know the accessions and dates by which the others match."""
    matches = {}
    for file in sorted(files, key=lambda file: KEY_COLUMNS.index(file.id_column)):
        table = file.table
        matches[file] = match = _match(file, scans, date_order)
        learned = [column for column in KEY_COLUMNS[1:] if column in table and column not in scans]
        columns = {column: Facts([(table, match.rows)]).text(column).to_numpy() for column in learned}
        scans = replace(scans, cells=scans.cells.assign(**columns))
    return [matches[file] for file in files]


def _match(file: PredictionFile, scans: Table, date_order: DateOrder | None) -> Matches:
    """A refused row, such as that of a damaged copy, counts only for a scan that has no scored one."""
    match = partial(match_rows, file.table, scans, date_order=date_order)
    if not file.scored.any():
        raise InputError(f"No row of {file.table.path} has a Lung-RADS category from 1 to 4X.")
    scored = match(among=file.scored, compared=[name for name in (*OUTPUTS, "lung_rads") if name in file.table])
    if file.scored.all() or (scored.rows >= 0).all():
        return scored
    refused = match(among=~file.scored, compared=["status"], partial=True)
    return scored._replace(rows=np.where(scored.rows >= 0, scored.rows, refused.rows))


def _categories(files: Sequence[PredictionFile], rows: Sequence[Integers]) -> list[tuple[Table, Integers]]:
    """Return the first Lung-RADS file's categories, as a column that takes precedence."""
    return [
        (Table(file.table.path, file.categories.to_frame("lung_rads")), row)
        for file, row in zip(files, rows, strict=True)
        if file.categories is not None
    ][:1]


def _choose_split(splits: "pd.Series[str]", predicted: Mask, wanted: str | None, usual: str) -> tuple[str, Mask]:
    present = sorted(set(splits[predicted]) - {""})
    if wanted == ALL_SPLITS or (wanted is None and not present):
        return "", np.ones(len(splits), dtype=bool)
    chosen = (wanted or (present[0] if len(present) == 1 else usual)).lower()
    if chosen not in present:
        raise InputError(
            f"No predicted scan is in the {chosen} split (found: {', '.join(present) or 'none'}). "
            f"Name one with --split, or use --split {ALL_SPLITS}."
        )
    return chosen, (splits == chosen).to_numpy()


def _unselected(
    selection: Selection,
    facts: Facts,
    cohort: Outcomes,
    patients: Integers,
    answers: Integers,
    in_split: Mask,
    date_order: DateOrder | None,
) -> list[_Cause]:
    wanted = {}
    if selection.rounds is not Rounds.ALL:
        # Chosen before anything else is left out, so that a later round never stands in for a refused first one.
        among = in_split & ~np.isnan(cohort.time)
        preferred = np.argsort(np.lexsort((cohort.names.to_numpy(), -answers)))
        times = _times_of_scans(facts, cohort, among, date_order)
        one = one_scan_per_patient(selection.rounds, patients, times, preferred, among)
        wanted[f"not the patient's {selection.rounds} scan"] = one | ~among
    wanted |= {f"not {condition}": scans for condition, scans in scans_meeting(facts, selection.where).items()}
    if not selection.min_days >= 0 or (cohort.whole_years and selection.min_days % DAYS_PER_YEAR):
        raise InputError("--min-days cannot be negative and, for outcomes in whole years, must be a multiple of 365.")
    if selection.min_days:
        days = cohort.time * DAYS_PER_YEAR if cohort.whole_years else cohort.time
        wanted[f"diagnosis or end of follow-up in under {selection.min_days:g} days"] = ~(days < selection.min_days)
    return [_Cause(~scans, "not selected", reason) for reason, scans in wanted.items()]


def _times_of_scans(facts: Facts, cohort: Outcomes, among: Mask, date_order: DateOrder | None) -> Floats:
    for column in ("scan_date", "screen", "round"):
        if (facts.text(column)[among] != "").all():
            times = facts.dates(column, date_order) if column == "scan_date" else facts.numbers(column)
            if not np.isnan(times[among]).any():
                return times
    if cohort.whole_years:
        raise InputError("--scans needs a scan_date or a round for every scan, since whole years cannot order them.")
    return -cohort.time  # a patient's follow-up ends on one day, so the earliest scan has the longest


def _unusable(
    file: PredictionFile, row: Integers, cohort: Outcomes, patients: "pd.Series[str]", leave_out: Collection[str]
) -> list[_Cause]:
    causes = [
        _Cause(row < 0, "no prediction"),
        _Cause(~file.scored[row], "refused", file.reasons.to_numpy()[row]),
        _Cause(np.isnan(cohort.time), "unmatched", "event and days are empty"),
    ]
    for code in leave_out:
        marked = warned_of(file.table, code)
        seen = patients.isin(patients[(row >= 0) & marked[row]]) | patients.isin(file.table.text("patient_id")[marked])
        causes.append(_Cause(seen.to_numpy(), "seen by the model", str(code)))
    return causes


def _ledger(
    file: PredictionFile, row: Integers, cohort: Outcomes, patients: "pd.Series[str]", causes: Sequence[_Cause]
) -> pd.DataFrame:
    met = [cause.scans for cause in causes]
    fates = np.select(met, [cause.fate for cause in causes], "used")
    reasons = np.select(met, [np.asarray(cause.reason, dtype=object) for cause in causes], "")
    inside = pd.DataFrame({"id": cohort.names, "patient": patients, "fate": fates, "reason": reasons})
    names, own_patients = row_names(file.table), file.table.text("patient_id")
    matched = np.isin(np.arange(len(names)), row)
    why_unmatched = np.where(names.isin(names[matched]), "repeats another row", "not in the outcomes")
    outside = pd.DataFrame(
        {
            "id": names,
            "patient": own_patients.mask(own_patients == "", "\n" + names),
            "fate": np.where(file.scored, "unmatched", "refused"),
            "reason": np.where(file.scored, why_unmatched, file.reasons),
        }
    )
    return pd.concat([inside[(row >= 0) | (fates == "no prediction")], outside[~matched]])


def _why_nobody(table: Table, ledger: pd.DataFrame, split: str) -> str:
    where = f" in the {split} split" if split else ""
    for code, why in _WHY_NOBODY.items():
        if (ledger["reason"] == code).any():
            return "No scan is left. " + why.format(f"{table.path}{where}")
    counts = ledger.groupby(["fate", "reason"], sort=False).size().reset_index(name="scans")
    fates = [f"{row.scans:,} {row.fate}" + f" ({row.reason})" * bool(row.reason) for row in counts.itertuples()]
    return f"None of the scored scans of {table.path} is left with an outcome{where}: {', '.join(fates)}."


def _notes_on_patient_rows(name: str, file: PredictionFile, match: Matches, scored: Mask) -> list[str]:
    shared = np.bincount(match.rows[match.by_patient & scored], minlength=len(file.table)) > 1
    if file.categories is not None:
        problem = (
            "a Lung-RADS category belongs to one scan, but the row names only a patient, who has several. Give an "
            "accession or a scan_date (as in --column scan_date=NAME), or use --scans first for a table of baselines"
        )
        file.table.reject(shared, problem)
    return [
        f"{shared.sum():,} rows of {name} name only a patient, so each serves all their scans."
    ] * shared.any().item()
