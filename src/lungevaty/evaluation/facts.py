"""Whatever the tables say about each scan, and the subgroups and selections made from that."""

import operator
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from lungevaty.core.errors import InputError
from lungevaty.core.options import DateOrder, Rounds
from lungevaty.metrics.follow_up import Floats, Integers, Mask
from lungevaty.tables.dates import read_dates
from lungevaty.tables.files import column_key
from lungevaty.tables.table import NO_VALUE, Table

Conditions = Sequence[str] | Mapping[str, object]  # such as "age>=60", or a column and its value or values

EMPTY = "(empty)"
MAX_SUBGROUPS = 50

_SEXES = {"female": "f", "woman": "f", "male": "m", "man": "m"}
_COMPARISONS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}


@dataclass(frozen=True, eq=False)
class Facts:
    """Tables, each with every scan's position in it or -1. The first that has a value for a scan gives it."""

    joined: Sequence[tuple[Table, Integers]]

    def __len__(self) -> int:
        return len(self.joined[0][1])

    def __contains__(self, column: str) -> bool:
        return any(column in table for table, _ in self.joined)

    def where(self, keep: Mask) -> "Facts":
        return Facts([(table, rows[keep]) for table, rows in self.joined])

    def require(self, column: str) -> None:
        if column not in self:
            found = list(dict.fromkeys(name for table, _ in self.joined for name in table.columns))
            raise InputError(f"The tables have no column named {column}. They have: {', '.join(found[:60])}.")

    def text(self, column: str) -> "pd.Series[str]":
        values = pd.Series("", index=range(len(self)), dtype=str)
        for table, rows in self.joined:
            if column in table:
                values = values.mask((values == "") & (rows >= 0), table.text(column).iloc[rows].set_axis(values.index))
        return values

    def numbers(self, column: str) -> Floats:
        return self._first(column, lambda table: table.numbers(column, optional=True))

    def dates(self, column: str, order: DateOrder | None) -> Floats:
        return self._first(column, lambda table: read_dates(table, [column], order)[0])

    def _first(self, column: str, read: Callable[[Table], ArrayLike]) -> Floats:
        values = np.full(len(self), np.nan)
        for table, rows in self.joined:
            if column in table and np.isnan(values).any():
                values = np.where(np.isnan(values), np.append(read(table), np.nan)[rows], values)
        return values

    def labels(self, column: str) -> "pd.Series[str]":
        """Return the values with one spelling each, the commonest, so that F and f are one group."""
        values = self.text(column)
        counts = values.value_counts().to_dict()
        chosen: dict[str, str] = {"": EMPTY}
        for value in sorted(counts, key=lambda value: (-counts[value], value)):
            chosen.setdefault(_meaning(column, str(value)), str(value))
        return values.map({value: chosen[_meaning(column, str(value))] for value in counts}).astype(str)


def _meaning(column: str, value: str) -> str:
    key = re.sub(r"^(-?[0-9]+)[.,]0+$", r"\1", " ".join(value.casefold().split()))
    if key in (*NO_VALUE, EMPTY) and key != "none":  # which may be an answer, as in "symptoms: none"
        return ""
    return _SEXES.get(key, key) if column in ("sex", "gender") else key


def in_order(labels: "pd.Series[str]") -> list[str]:
    """Sort distinct labels with 2 before 10, and the empty one last."""

    def key(label: str) -> tuple[bool, float, str]:
        number = re.match(r"[0-9]+(\.[0-9]+)?", label)
        return label == EMPTY, float(number[0]) if number else np.inf, label.casefold()

    return sorted(labels.unique(), key=key)


def subgroups_by(facts: Facts, column: str) -> dict[str, Mask]:
    facts.require(column)
    labels = facts.labels(column)
    values = in_order(labels)
    if len(values) > MAX_SUBGROUPS:
        raise InputError(
            f"--by {column} makes {len(values):,} groups, over the limit of {MAX_SUBGROUPS}. Group it into ranges."
        )
    return {f"{column}={value}": (labels == value).to_numpy() for value in values}


def scans_meeting(facts: Facts, conditions: Conditions) -> dict[str, Mask]:
    """Return the scans that meet each condition. Several values for one column are alternatives."""
    if isinstance(conditions, Mapping):
        lists = {name: each if isinstance(each, list | tuple | set) else [each] for name, each in conditions.items()}
        conditions = [f"{name}={value}" for name, values in lists.items() for value in values]
    equal: dict[str, list[str]] = {}
    met = {}
    for condition in [conditions] if isinstance(conditions, str) else conditions:
        if not (parts := re.fullmatch(r"(.+?)\s*(!=|>=|<=|=|>|<)\s*(.*)", condition.strip())):
            raise InputError(f"--where {condition}: write it as COLUMN=VALUE, or with !=, <, <=, > or >=.")
        column, sign, value = column_key(parts[1]), parts[2], parts[3]
        facts.require(column)
        if sign == "=":
            equal.setdefault(column, []).append(value)
        elif sign == "!=":
            met[f"{column}!={value}"] = ~_equal_to(facts, column, value)
        else:
            met[f"{column}{sign}{value}"] = _COMPARISONS[sign](*_ordered(facts, column, value))
    for column, values in equal.items():
        met[f"{column}={' or '.join(values)}"] = np.any([_equal_to(facts, column, each) for each in values], axis=0)
    return met


def _equal_to(facts: Facts, column: str, value: str) -> Mask:
    labels = facts.labels(column)
    spellings = [label for label in labels.unique() if _meaning(column, label) == _meaning(column, value)]
    if not spellings:
        raise InputError(f"--where: no scan has {column}={value}. Its values are: {', '.join(in_order(labels)[:20])}.")
    return labels.isin(spellings).to_numpy()


def _ordered(facts: Facts, column: str, value: str) -> tuple[Floats, float]:
    try:
        if re.fullmatch(r"[0-9]{4}-[0-9]{2}-[0-9]{2}", value):
            return facts.dates(column, None), float(np.datetime64(value).astype(int))
        return facts.numbers(column), float(value)
    except ValueError:
        raise InputError(f"--where can compare {column} only with a number or a YYYY-MM-DD date.") from None


def one_scan_per_patient(rounds: Rounds, patients: Integers, times: Floats, preferred: Integers, among: Mask) -> Mask:
    """Choose each patient's earliest or latest scan. Of two at one time, that with the lower `preferred` is chosen."""
    order = np.lexsort((preferred, times if rounds is Rounds.FIRST else -times))
    order = order[among[order]]
    chosen = np.zeros(len(patients), dtype=bool)
    chosen[order[np.unique(patients[order], return_index=True)[1]]] = True
    return chosen
