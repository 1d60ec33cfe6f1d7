"""Gathering the inputs that `adapt` is asked to use, and refusing those that would give a misleading model."""

import re
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from lungevaty.core.errors import InputError
from lungevaty.core.risk_inputs import EMBEDDING, PLCO, PRIORS, Category, Floats, ScanFacts
from lungevaty.evaluation.fitting import Fitting
from lungevaty.metrics.adapting import Cohort
from lungevaty.metrics.clinical_terms import LEAST_PATIENTS, describe_column
from lungevaty.metrics.embedding_ridge import Singles
from lungevaty.metrics.follow_up import Mask
from lungevaty.metrics.yearly_hazard import RiskSets
from lungevaty.tables.clinical import COLUMNS as QUESTIONS
from lungevaty.tables.files import column_key
from lungevaty.tables.prediction_rows import PROVENANCE
from lungevaty.tables.risks import EmbeddingOf
from lungevaty.tables.scan_facts import Records, history_in
from lungevaty.tables.table import Table

CANCER_PATIENTS_PER_TERM = 10
MAX_INPUTS = 40

_COUNTED_TERMS = {PRIORS: 3, EMBEDDING: 1}  # the rest of theirs are heavily penalised
_MOST_NUMBERED_LEVELS = 10  # with more different numbers than this, a word among them is a typing error
_NUMBER = re.compile(r"[+-]?[0-9.,]+(e[+_]?[0-9]+)?")
_MISSING_CODES = (-9999, -999, -99, -9, -1, 99, 999, 9999)
_INFORMATIVE_MISSINGNESS = (3.0, 0.001)  # the odds ratio and p-value at which an empty cell says who gets cancer

_OUTCOMES = re.compile(
    r"event|days|died|y|y_seq|y_mask|time_at_event|label|gold|censors|cancer_laterality|lobe|side|nodules|follow_up"
    r"|(diagnosis|death|last_follow_up)_date|(candx|fup|canc_free)_days"
)
_NOT_INPUTS = re.compile(
    r"(scan|patient)_id|pid|mrn|series(_uid)?|study|accession|scan_date|source|path|split|fold|status|score|risk_inputs"
    r"|(score|risk)_[1-6]|" + "|".join(PROVENANCE)
)


def input_names(use: Sequence[str] | str) -> list[str]:
    spellings = {"plco": PLCO, "embeddings": EMBEDDING, "prior": PRIORS}
    keys = [column_key(name) for names in ([use] if isinstance(use, str) else use) for name in names.split(",")]
    names = list(dict.fromkeys(spellings.get(key, key) for key in keys if key))
    if not 1 <= len(names) <= MAX_INPUTS:
        raise InputError(f"Name 1 to {MAX_INPUTS} inputs: {PRIORS}, {EMBEDDING}, {PLCO} or clinical columns.")
    for name in names:
        if _OUTCOMES.fullmatch(name):
            raise InputError(f"{name} is part of the outcome, so it is not known when a patient is scanned.")
        if _NOT_INPUTS.fullmatch(name) or ";" in name:
            raise InputError(f"{name} cannot be an input. The score is always used, and ids and dates never are.")
    return names


def gather(
    fitting: Fitting,
    records: Records,
    names: Sequence[str],
    categorical: Collection[str],
    earlier: Sequence[Table],
    embedding_of: EmbeddingOf | None,
) -> tuple[Cohort, list[str]]:
    """Return the cohort to learn from, and a note on how each input was read."""
    rows, sets = fitting.rows, fitting.sets
    # A scan that has no outcome, or lies in another file, is still a prior.
    history = history_in(records, fitting.file_scores, earlier).where(rows) if PRIORS in names else None
    embeddings = _embeddings(fitting, embedding_of) if EMBEDDING in names else None
    columns = {name: _column(records, name, name in categorical)[rows] for name in names if name not in _COUNTED_TERMS}
    facts = ScanFacts(fitting.scores, history, columns)

    terms, notes = {name: _COUNTED_TERMS.get(name, 1) for name in names}, []
    for name in names:
        if name == PRIORS and history is not None:
            has, read_as = ~np.isnan(history.last), "earlier scans"
            if not has.any():
                raise InputError(
                    "No scan has an earlier one. Priors need a patient_id, and a scan_date or screen_timepoint, in the "
                    "predictions or in --clinical."
                )
        elif name == EMBEDDING and embeddings is not None:
            has, read_as = ~np.isnan(embeddings[:, 0]), f"{embeddings.shape[1]:,} values"
        else:
            has, terms[name], read_as = _described(name, facts, sets)
        _check_cancers(name, has, terms[name], sets)
        patients = sets.follow_up.patients_among(has)
        notes.append(f"{name} ({read_as}): given for {has.sum():,} of {len(has):,} scans, of {patients:,} patients.")
    if (needed := CANCER_PATIENTS_PER_TERM * sum(terms.values())) > sets.cancer_patients():
        raise InputError(
            f"These inputs make {sum(terms.values())} terms ({', '.join(f'{name} {n}' for name, n in terms.items())}), "
            f"which need {needed:,} patients with cancer, and there are {sets.cancer_patients():,}. Use fewer inputs, "
            f"merge levels, or use {PLCO} in place of its questions."
        )
    return Cohort(names, facts, sets, embeddings), notes


def _embeddings(fitting: Fitting, embedding_of: EmbeddingOf | None) -> Singles:
    matrix = None
    for row, scan_id in enumerate(fitting.table.text("scan_id").iloc[fitting.rows]):
        if embedding_of and (vector := embedding_of(scan_id)) is not None:
            if matrix is None:
                matrix = np.full((len(fitting.rows), vector.size), np.nan, dtype=np.float32)
            if vector.shape != matrix.shape[1:] or not np.isfinite(vector).all():
                raise InputError(
                    f"The embedding of {scan_id} is not {matrix.shape[1]:,} finite numbers, as others are."
                )
            matrix[row] = vector
    if matrix is None:
        raise InputError(
            f"There are no embeddings beside {fitting.table.path}. `lungevaty predict --embeddings` writes them."
        )
    return matrix


def _column(records: Records, name: str, categorical: bool) -> NDArray[Any]:
    if name == PLCO:
        if PLCO not in records and (absent := [question for question in QUESTIONS if question not in records]):
            raise InputError(f"{PLCO} needs a column of that name, or else the columns {', '.join(absent)}.")
        return records.numbers(name)
    if name not in records:
        tables = [*(table for table, _ in records.sides), records.scans]
        found = "; ".join(f"{table.path} has {', '.join(table.columns[:40])}" for table in tables)
        raise InputError(f"No table has a column named {name}: {found}.")
    words = records.words(name)
    levels = set(words.tolist()) - {"", "none"}
    numbers = sum(bool(_NUMBER.fullmatch(level)) for level in levels)
    if categorical or len(levels) <= 2 or _MOST_NUMBERED_LEVELS >= numbers < len(levels):
        return words
    values = records.numbers(name)
    for code in _missing_codes(values):
        raise InputError(f"{name} holds {code:g}, far from its other values. If that means unknown, empty those cells.")
    return values


def _missing_codes(values: Floats) -> Iterator[float]:
    others = values[np.isfinite(values) & ~np.isin(values, _MISSING_CODES)]
    for code in _MISSING_CODES:
        if len(others) and (values == code).any():
            far = abs(code - np.clip(code, others.min(), others.max())) > np.ptp(others)
            if far or code < -1 < 0 <= others.min() or (code == -1 and others.min() >= 0 and others.max() > 10):
                yield code


def _described(name: str, facts: ScanFacts, sets: RiskSets) -> tuple[Mask, int, str]:
    """Return which scans have a usable value, how many terms the column makes, and how it is read."""
    values = facts.columns[name]
    described = describe_column(name, values, sets.follow_up.patient)
    if described is None:
        raise InputError(
            f"{name} is empty, hardly varies or is an id: it needs two values or ranges that {LEAST_PATIENTS} patients "
            "each share."
        )
    has = ~np.isnan(described.terms(facts)[:, 0])
    if not isinstance(described, Category):
        linear = "the log-odds of its risk" if name == PLCO else "a number, linear from {:g} to {:g}"
        return has, 1, linear.format(*described.fitted)
    rare = (~has & (values != "")).sum()
    left = f"; {rare:,} scans have a level of under {LEAST_PATIENTS} patients, which counts as missing" * bool(rare)
    return has, described.width, f"levels {', '.join(described.levels)}{left}"


def _check_cancers(name: str, has: Mask, terms: int, sets: RiskSets) -> None:
    needed = CANCER_PATIENTS_PER_TERM * (1 if name == PRIORS else terms)
    if (cancers := sets.cancer_patients(has)) < needed:
        raise InputError(
            f"{name} needs {needed} patients with cancer after a scan that has it, and there are {cancers}."
        )
    if name == PRIORS or has.all():
        return
    ill, given = sets.sum_by_patient(np.array([sets.diagnosed.any(axis=0), has])) > 0
    counts = np.array([[(given & group).sum(), (~given & group).sum()] for group in (ill, ~ill)])
    odds = (counts[:, 0] + 0.5) / (counts[:, 1] + 0.5)
    if (
        odds.max() / odds.min() > _INFORMATIVE_MISSINGNESS[0]
        and stats.fisher_exact(counts).pvalue < _INFORMATIVE_MISSINGNESS[1]
    ):
        raise InputError(
            f"{name} is given for {given[ill].mean():.0%} of the patients with cancer and {given[~ill].mean():.0%} of "
            "the others, so its gaps tell the outcome. If it was recorded after the scan, it cannot be an input. If an "
            "empty cell means none or no, write that in."
        )
