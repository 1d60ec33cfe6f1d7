"""The clinical table: each person's answers to PLCOm2012's questions."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from lungevaty.metrics.plco import CURRENT, FORMER, HISTORY, NEVER, six_year_risk
from lungevaty.tables.column_names import Renames, pairs_of, with_our_names
from lungevaty.tables.matching import KEY_COLUMNS
from lungevaty.tables.table import YES_OR_NO, Table, TableSource, read_table

POSSIBLE = {
    "age": (18, 110),
    "education": (1, 6),
    "bmi": (10, 100),
    "cigarettes_per_day": (0.1, 200),
    "years_smoked": (0.1, 100),
    "years_quit": (0, 100),
}
_RACES = {
    "white": ("caucasian",),
    "black": ("african_american", "black_or_african_american"),
    "hispanic": ("hispanic_or_latino",),
    "asian": (),
    "american_indian": ("alaska_native", "american_indian_or_alaska_native", "american_indian_or_alaskan_native"),
    "pacific_islander": (
        *("native_hawaiian", "native_hawaiian_or_pacific_islander", "native_hawaiian_or_other_pacific_islander"),
    ),
    "other": (),
}
_STATUSES = {"current": CURRENT, "former": FORMER, "never": NEVER}
COLUMNS = (*POSSIBLE, *HISTORY, "race", "smoking_status")


class Faults(NamedTuple):
    """Why PLCOm2012 cannot score each row. Both are "" where it can."""

    reasons: "pd.Series[str]"
    messages: "pd.Series[str]"


def read_clinical(source: TableSource, renames: Renames = ()) -> Table:
    known = {*KEY_COLUMNS, *COLUMNS, *(theirs for _, theirs in pairs_of(renames))}
    return with_our_names(read_table(source, known, name="clinical"), renames)


def answers_in(table: Table) -> pd.DataFrame:
    """Return COLUMNS, with NaN for an answer or a column that is missing. Race is a name, and all else a number."""
    unknown = {"unknown": None}
    statuses = _STATUSES | {f"{name}_smoker": status for name, status in _STATUSES.items()}
    races = {spelling: race for race, others in _RACES.items() for spelling in (race, *others)}
    people = pd.DataFrame(
        {column: table.numbers(column, optional=True) for column in POSSIBLE}
        | {column: table.choices(column, YES_OR_NO | unknown, optional=True) for column in HISTORY}
        | {"smoking_status": table.choices("smoking_status", statuses | unknown, optional=True)},
        index=table.cells.index,
        dtype=float,
    )
    people.loc[(people["smoking_status"] == CURRENT) & people["years_quit"].isna(), "years_quit"] = 0
    return people.assign(race=pd.array(table.choices("race", races | unknown, optional=True), dtype="str"))


def plco_risks(people: pd.DataFrame) -> "pd.Series[float]":
    """Return the six-year risk for each row of `answers_in`, NaN where PLCOm2012 cannot score it."""
    return six_year_risk(people[faults_in(people).reasons == ""]).reindex(people.index)


def faults_in(people: pd.DataFrame) -> Faults:
    impossible = {
        f"{column} must lie between {low} and {high}": ~people[column].between(low, high)
        for column, (low, high) in POSSIBLE.items()
    }
    impossible |= {
        "education must be a whole level": people["education"] % 1 != 0,
        "a current smoker's years_quit must be 0": (people["smoking_status"] == CURRENT) & (people["years_quit"] > 0),
        "years_smoked and years_quit exceed the age": people["years_smoked"] + people["years_quit"] > people["age"],
    }
    faults = {("never_smoked", "PLCOm2012 is for people who have smoked"): people["smoking_status"] == NEVER}
    faults |= {("missing_value", f"{column} is missing"): people[column].isna() for column in COLUMNS}
    faults |= {("impossible_value", message): rows for message, rows in impossible.items()}
    texts = (np.select(list(faults.values()), texts, "") for texts in zip(*faults, strict=True))
    return Faults(*(pd.Series(each, index=people.index) for each in texts))
