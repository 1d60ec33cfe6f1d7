"""The folder that `predict` writes to. Its journal is the record, and predictions.csv is made from that."""

import json
import logging
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from lungevaty.core.atomic import write_text
from lungevaty.core.checksums import sealed, unsealed
from lungevaty.core.errors import InputError
from lungevaty.core.options import SegmenterName
from lungevaty.core.prediction import OWN_MASK
from lungevaty.core.reasons import Caution
from lungevaty.core.scan import Scan
from lungevaty.core.version import __version__
from lungevaty.store.journal import Journal, Record
from lungevaty.store.scan_outputs import Output, scan_files
from lungevaty.store.seen_patients import SeenPatients
from lungevaty.tables.prediction_rows import (
    CLINICAL_TEXT,
    COLUMNS,
    RISK_INPUTS,
    RISKS,
    SCORES,
    Row,
    label_cells,
    scan_cells,
)

if TYPE_CHECKING:
    import pandas as pd

log = logging.getLogger(__name__)

FORMAT_VERSION = 2  # format 1 lacks the checksums and the version of a refusal, and is read as it is
_DECIDE_SCORES = "model_hash", "precision", "segmenter"
TABLE_NAME = "predictions.csv"
EARLIER_TABLE_NAME = "earlier_predictions.csv"


class PredictionsFolder:
    def __init__(self, path: Path, seen: SeenPatients, segmenter: SegmenterName) -> None:
        """`seen` and `segmenter` are the model's."""
        self.path = path
        self._seen, self._segmenter = seen, segmenter
        self._journal = Journal(path / ".journal" / "current")  # by scan id
        self._set_aside = Journal(path / ".journal" / "earlier")  # by fingerprint
        self._settings_file = path / "settings.json"
        self._synthetic = False
        self._is_new = not self._settings_file.exists()
        if (path / TABLE_NAME).exists() and self._is_new:
            raise InputError(f"{path} already holds a {TABLE_NAME} that no run here wrote. Name another folder.")

    def claim(self, settings: Mapping[str, object]) -> None:
        """Raise if the folder holds scores that were made with other settings."""
        if _scored([*self._journal.records.values(), *self._set_aside.records.values()]):
            earlier = self._earlier_settings()
            if changed := [name for name in _DECIDE_SCORES if earlier.get(name) != settings[name]]:
                changes = "; ".join(f"{name} was {earlier.get(name)} and is now {settings[name]}" for name in changed)
                raise InputError(
                    f"{self.path} holds results of other settings: {changes}. Give those again, or name another folder."
                )
        write_text(self._settings_file, json.dumps(sealed({"format_version": FORMAT_VERSION, **settings}), indent=2))
        self._synthetic = bool(settings["synthetic"])

    def _earlier_settings(self) -> Record:
        try:
            settings = unsealed({"format_version": 1, **json.loads(self._settings_file.read_bytes())})
        except (FileNotFoundError, ValueError, TypeError) as error:
            raise InputError(f"{self._settings_file} is missing or damaged ({error}). Name another folder.") from None
        if settings["format_version"] > FORMAT_VERSION:
            raise InputError(f"A later release of lungevaty wrote {self.path}. Upgrade, or name another folder.")
        return settings

    def result(self, scan_id: str, fingerprint: str) -> Record | None:
        """Return the `row` and `fingerprint` of the result of this very source, or else of the id's latest."""
        current = self._journal.records.get(scan_id)
        if current and current["fingerprint"] == fingerprint:
            return current
        return self._set_aside.records.get(fingerprint, current)

    def is_current(self, scan_id: str, result: Record) -> bool:
        """Say whether the id's files belong to this result."""
        return result == self._journal.records.get(scan_id)

    def missing_outputs(self, scan_id: str, result: Record, outputs: Collection[Output]) -> set[Output]:
        is_current = self.is_current(scan_id, result)
        return {output for output in outputs if not (is_current and output.is_kept(self.path, scan_id))}

    def record(self, fingerprint: str, row: Row, fallback_state: str = "") -> None:
        earlier = self._journal.records.get(row["scan_id"])
        if row["status"] == "refused" and earlier and _scored([earlier]):
            log.warning("%s keeps its scores, but its files were not made: %s", row["scan_id"], row["message"])
            return
        result = {"fingerprint": fingerprint, "row": row, "version": __version__, "fallback_state": fallback_state}
        self._journal.append(row["scan_id"], result)

    def make_current(self, scan_id: str, result: Record | None) -> None:
        """Give an id this result or none. A score that it had is set aside, and loses its files."""
        current = self._journal.records.get(scan_id)
        if current and current == result:
            return
        if current and _scored([current]):
            self._set_aside.append(current["fingerprint"], current)
        if not self._is_new:
            for file in scan_files(self.path, scan_id):
                file.unlink(missing_ok=True)
        if current or result:
            self._journal.append(scan_id, result)

    def rows(self, scans: Sequence[Scan]) -> list[Row]:
        """Return the results so far in the order given, with what the manifest now says of each scan."""
        records = self._journal.records
        return [self._as_now(records[scan.scan_id]["row"], scan) for scan in scans if scan.scan_id in records]

    def _as_now(self, stored: Row, scan: Scan) -> Row:
        row = _passed_through(scan) | stored | scan_cells(scan)
        if row["status"] == "scored":
            # These follow the model and the manifest, which can change while the scores stand.
            applies = {
                Caution.OTHER_SEGMENTER: row["segmenter"] not in (self._segmenter, OWN_MASK),
                Caution.SYNTHETIC_MODEL: self._synthetic,
                **{
                    code: code in self._seen.cautions(scan.patient_id)
                    for code in (Caution.TRAINED_ON, Caution.CALIBRATED_ON)
                },
            }
            kept = [code for code in row["warnings"].split(";") if code and code not in applies]
            row["warnings"] = ";".join([*kept, *filter(applies.get, applies)])
            row["series_uid"] = stored["series_uid"] or scan.series_uid  # the one that was really read
        return row

    def write_tables(
        self, scans: Sequence[Scan], with_risks: Callable[["pd.DataFrame"], "pd.DataFrame"]
    ) -> "pd.DataFrame":
        """Write these scans' table and return it. Earlier scores of other sources get a table of their own.

        Risks are worked out anew each time, since a calibration or a patient's other scans can come later.
        """
        from lungevaty.tables.table import write_table  # here, so that pandas does not hold up the first scan

        current = self._journal.records
        others = self._set_aside.records | {record["fingerprint"]: record for record in current.values()}
        for scan in scans:
            others.pop(current.get(scan.scan_id, {}).get("fingerprint", ""), None)
        if earlier := _scored(others.values()):
            write_table(self.path / EARLIER_TABLE_NAME, as_table(earlier, any(RISKS[0] in row for row in earlier)))
        else:
            (self.path / EARLIER_TABLE_NAME).unlink(missing_ok=True)
        table = with_risks(as_table(self.rows(scans), calibrated=False).drop(columns=RISK_INPUTS, errors="ignore"))
        write_table(self.path / TABLE_NAME, table)
        return table


def as_table(rows: Sequence[Row], calibrated: bool) -> "pd.DataFrame":
    """Lay rows out with the fixed columns first. Those for risks are there only if the model is calibrated."""
    import pandas as pd

    fixed = [column for column in COLUMNS if calibrated or column not in RISKS]
    columns = list(dict.fromkeys([*fixed, *(column for row in rows for column in row if column not in RISKS)]))
    table = pd.DataFrame(rows, columns=columns)
    texts = [column for column in columns if column not in SCORES + RISKS]
    return table.astype(dict.fromkeys(columns, float) | dict.fromkeys(texts, object)).fillna(dict.fromkeys(texts, ""))


def pending_rows(scans: Sequence[Scan]) -> list[Row]:
    """Return all that is known of each scan's row before it is read."""
    return [_passed_through(scan) | scan_cells(scan) | {"status": "pending"} for scan in scans]


def _scored(records: Iterable[Record]) -> list[Row]:
    return [record["row"] for record in records if record["row"]["status"] == "scored"]


def _passed_through(scan: Scan) -> Row:
    known = {column: cell for column, cell in label_cells(scan).items() if cell}
    ours = {*COLUMNS, CLINICAL_TEXT}
    return known | {f"manifest_{name}" if name in ours else name: value for name, value in scan.extra.items()}
