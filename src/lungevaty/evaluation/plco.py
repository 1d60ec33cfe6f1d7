"""From a clinical table to PLCOm2012's predictions."""

from pathlib import Path

import numpy as np
import pandas as pd

from lungevaty.core.errors import InputError
from lungevaty.metrics.plco import DISPUTED_RACES
from lungevaty.tables.clinical import COLUMNS, answers_in, faults_in, plco_risks, read_clinical
from lungevaty.tables.column_names import Renames, check_renames
from lungevaty.tables.matching import KEY_COLUMNS, require_key
from lungevaty.tables.table import TableSource, refuse_overwriting, write_table

DISPUTED_RACE_TERM = "disputed_race_term"
DISPUTED_RACE_EXPLANATION = (
    "Implementations of PLCOm2012 disagree on the term for American Indians, Alaska Natives, Native Hawaiians and "
    "Pacific Islanders. This one follows NCI's lcmodels."
)


def plco(clinical: TableSource, out: Path | str | None = None, *, columns: Renames = ()) -> pd.DataFrame:
    """Return a predictions table that `evaluate` takes, with each row scored or refused, and write it to `out`."""
    if out:
        refuse_overwriting(Path(out), clinical)
    table = read_clinical(clinical, columns)
    check_renames(columns, (*KEY_COLUMNS, *COLUMNS), [table])
    table.require(*COLUMNS)
    require_key(table)
    if not len(table):
        raise InputError(f"{table.path} has no rows.")
    rows = pd.DataFrame({column: table.text(column) for column in KEY_COLUMNS if column in table})
    names = list(rows.columns)
    table.reject((rows == "").all(axis="columns"), f"the row has no {' or '.join(names)}")
    table.reject(rows.duplicated(keep=False), f"{' with '.join(names)} is repeated", names[0])
    people = answers_in(table)
    reasons, messages = faults_in(people)
    scored, risks = reasons == "", plco_risks(people)
    rows = rows.assign(
        status=np.where(scored, "scored", "refused"),
        reason=reasons,
        message=[message and f"Row {row}: {message}." for row, message in messages.items()],
        warnings=np.where(scored & people["race"].isin(DISPUTED_RACES), DISPUTED_RACE_TERM, ""),
        score=risks,  # ranks people at every horizon
        risk_6=risks,
    )
    if out:
        write_table(Path(out), rows)
    return rows
