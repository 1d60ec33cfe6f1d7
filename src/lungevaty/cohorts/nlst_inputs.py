"""NLST's public files: the series index, the participant table, the split, the test series and the boxes."""

import json
import pickle
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from lungevaty.core.anatomy import Lobe, Side
from lungevaty.core.errors import InputError
from lungevaty.tables.files import check_size, read_utf8
from lungevaty.tables.manifest import MAX_DAYS, SPLIT_SPELLINGS, SPLITS
from lungevaty.tables.table import Table, TableSource, read_table

SCREENS = ("scr_days0", "scr_days1", "scr_days2")
PASSED_THROUGH = ("age", "gender", "race", "cigsmok")

_SIDE_COLUMNS: dict[int, tuple[str, ...]] = {
    Side.RIGHT: ("locrup", "locrmid", "locrlow", "locrhil", "locrmsb"),
    Side.LEFT: ("loclup", "loclin", "locllow", "loclhil", "loclmsb"),
}
_LOBE_COLUMNS: dict[int, tuple[str, ...]] = {
    Lobe.LEFT_UPPER: ("loclup", "loclin"),
    Lobe.LEFT_LOWER: ("locllow",),
    Lobe.RIGHT_UPPER: ("locrup",),
    Lobe.RIGHT_MIDDLE: ("locrmid",),
    Lobe.RIGHT_LOWER: ("locrlow",),
}
_INDEX_COLUMNS = {
    "PatientID": "pid",
    "StudyInstanceUID": "study_uid",
    "SeriesInstanceUID": "series_uid",
    "instanceCount": "slices",
    "series_size_MB": "size_mb",
    "series_aws_url": "url",
}


def read_series_index() -> pd.DataFrame:
    """Return NLST's CT series as IDC lists them, with the screen, image type and thickness from the description."""
    try:
        import idc_index_data
    except ImportError:
        raise InputError("NLST's series are found in IDC's index: install lungevaty with its `nlst` extra.") from None
    index = pd.read_parquet(
        str(idc_index_data.IDC_INDEX_PARQUET_FILEPATH),
        columns=[*_INDEX_COLUMNS, "SeriesDescription", "analysis_result_id"],
        filters=[("collection_id", "==", "nlst"), ("Modality", "==", "CT")],
    )
    index = index[index["analysis_result_id"].isna()].reset_index(drop=True)
    # The field of view may hold a comma, so the thickness that follows it is counted from the end.
    fields = index["SeriesDescription"].str.extract(r"^([0-2]),([^,]*),.*,([^,]*)(?:,[^,]*){4}$")
    return (
        index[list(_INDEX_COLUMNS)]
        .rename(columns=_INDEX_COLUMNS)
        .assign(
            screen=fields[0],
            localizer=fields[1].str.endswith("L", na=False),
            thickness_mm=pd.to_numeric(fields[2], errors="coerce"),
        )
    )


def read_participants(source: TableSource) -> pd.DataFrame:
    """Return each pid's screen days, whether and when follow-up ended in cancer, and where that lay (0 if unknown)."""
    table = read_table(source, ("pid", "candx_days", *SCREENS), name="participants")
    table.require("pid", "candx_days", *SCREENS)
    approximate = "fup_days" not in table
    end_column = "canc_free_days" if approximate else "fup_days"
    table.require(end_column)
    places = [column for columns in _SIDE_COLUMNS.values() for column in columns]
    wanted = ("pid", "candx_days", "can_scr", "death_days", end_column, *SCREENS, *places, *PASSED_THROUGH)
    # SAS writes a missing value as a dot, or a dot and a letter.
    cells = {column: table.text(column).str.replace(r"^\.[A-Za-z_]?$", "", regex=True) for column in wanted}
    table = replace(table, cells=pd.DataFrame(cells))

    def days(column: str) -> "pd.Series[float]":
        return pd.Series(table.numbers(column, -MAX_DAYS, MAX_DAYS, optional=True))

    people = pd.DataFrame({column: days(column) for column in SCREENS})
    diagnosis, end = days("candx_days"), days(end_column)
    last_screen, event = people.max(axis="columns"), diagnosis.notna()
    if approximate:
        end = pd.concat([end, last_screen], axis="columns").max(axis="columns")
    table.reject(~event & (end < last_screen), "fup_days comes before the last screen", end_column)
    had_cancer = table.numbers("can_scr", 0, 4, optional=True)
    table.reject(event & (had_cancer == 0), "candx_days is given although can_scr says that there was no cancer")
    people = people.assign(
        event=event,
        died=~event & (days("death_days") <= end),
        end_days=diagnosis.where(event | (had_cancer > 0), end),  # NaN for a cancer without a date
        lobe=_only_one(table, _LOBE_COLUMNS) * event,
        side=_only_one(table, _SIDE_COLUMNS) * event,
        follow_up="approximate" if approximate else "exact",
        **{column: table.text(column).to_numpy() for column in PASSED_THROUGH if (table.text(column) != "").any()},
    )
    return people.set_axis(pd.Index(_pids(table, unique=True)))


def _only_one(table: Table, places: dict[int, tuple[str, ...]]) -> NDArray[np.int64]:
    marked = np.array(
        [np.any([table.numbers(name, 0, 1, optional=True) == 1 for name in names], axis=0) for names in places.values()]
    )
    return np.where(marked.sum(axis=0) == 1, np.array(list(places))[marked.argmax(axis=0)], 0)


def _pids(table: Table, *, unique: bool = False) -> "pd.Series[str]":
    pids = table.ids("pid").str.replace(r"\.0+$", "", regex=True)
    table.reject(~pids.str.fullmatch("[0-9]{6}"), "an NLST pid has six digits", "pid")
    table.reject(pids.duplicated(keep=False) & unique, "pid is repeated", "pid")
    return pids


def read_split(source: TableSource) -> "pd.Series[str]":
    """Return each pid's split."""
    table = read_table(source, ("pid", "split"), name="split")
    splits = table.choices("split", {name: name for name in SPLITS} | SPLIT_SPELLINGS)
    return pd.Series(splits, index=pd.Index(_pids(table, unique=True)), dtype=str)


def read_test_series(source: TableSource) -> tuple[set[str], set[str]]:
    """Return the listed series, and the people whom the list itself names."""
    if isinstance(source, Path | str) and Path(source).suffix.lower() in (".p", ".pkl", ".pickle"):
        return _read_ardila_pickle(Path(source))
    table = read_table(source, ("pid", "series_uid", "seriesinstanceuid"), name="test_series")
    column = "seriesinstanceuid" if "seriesinstanceuid" in table else "series_uid"
    return set(table.ids(column, unique=True)), set(_pids(table)) if "pid" in table else set()


class _Unused:
    """Stands in for the NumPy numbers in Ardila's file, none of which is needed."""

    def __init__(self, *_: object) -> None:
        pass

    def __setstate__(self, _: object) -> None:
        pass


class _DataOnlyUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type:
        if module.partition(".")[0] == "numpy" and name in ("dtype", "scalar"):
            return _Unused
        raise pickle.UnpicklingError(f"it asks for {module}.{name}, and nothing in it is allowed to run")


def _read_ardila_pickle(path: Path) -> tuple[set[str], set[str]]:
    check_size(path, path.stat().st_size)
    with path.open("rb") as file:
        try:
            people = _DataOnlyUnpickler(file).load()
            tested = {str(pid): person["exams"] for pid, person in people.items() if person["split"] == "test"}
            return {str(uid) for exams in tested.values() for uid in exams}, set(tested)
        except Exception as error:  # a damaged pickle can raise nearly anything
            raise InputError(f"{path} is not Ardila's list of series: {error}.") from error


def read_boxed_series(path: Path) -> set[str]:
    """Return the series that have at least one box."""
    try:
        return {uid for uid, images in json.loads(read_utf8(path)).items() if any(images.values())}
    except (ValueError, AttributeError, RecursionError) as error:
        raise InputError(f"{path} is not Sybil's JSON of boxes by series and image: {error}.") from error
