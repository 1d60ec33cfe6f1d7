"""What is known of the patients beside their images: clinical values and earlier scores."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Self

from lungevaty.core.adaptation import Adaptation
from lungevaty.core.calibration import AnyCalibration
from lungevaty.core.errors import InputError
from lungevaty.core.options import DateOrder
from lungevaty.core.prediction import Prediction
from lungevaty.core.sample import PatientText
from lungevaty.core.scan import Scan
from lungevaty.models.family import Family
from lungevaty.store.results import as_table, pending_rows
from lungevaty.tables.prediction_rows import RISK_INPUTS, RISKS, Row, result_row

if TYPE_CHECKING:  # pandas is imported late, so that it does not hold up the first scan
    import pandas as pd

    from lungevaty.tables.risks import EmbeddingOf, Risks
    from lungevaty.tables.table import Table, TableSource


@dataclass(frozen=True)
class PatientInputs:
    clinical: "Table | None" = None
    priors: Sequence["Table"] = ()
    date_order: DateOrder | None = None

    @classmethod
    def read(
        cls, clinical: "TableSource | None", priors: Sequence["TableSource"], date_order: DateOrder | None = None
    ) -> Self:
        if clinical is None and not priors:
            return cls(date_order=date_order)
        from lungevaty.tables.clinical import read_clinical
        from lungevaty.tables.table import read_table

        earlier = [read_table(source, name="priors") for source in priors]
        return cls(None if clinical is None else read_clinical(clinical), earlier, date_order)

    def texts(self, family: Family, model: Path, scans: Sequence[Scan]) -> dict[str, PatientText]:
        """Return, by scan id, what a network that reads text is told."""
        if self.clinical is None or family.texts is None:
            return {}
        from lungevaty.tables.matching import match_rows, table_of_scans

        rows = match_rows(self.clinical, table_of_scans(scans), date_order=self.date_order, partial=True).rows
        by_row = [*family.texts(self.clinical, model), None]
        return {scan.scan_id: text for scan, row in zip(scans, rows, strict=True) if (text := by_row[row])}

    def check_cells(self, calibration: AnyCalibration | None, scans: Sequence[Scan]) -> None:
        """Raise for a cell that an adapted model cannot read, before the network's work is spent."""
        if isinstance(calibration, Adaptation):
            self.risks(calibration, as_table(pending_rows(scans), calibrated=False), None)

    def risks(self, calibration: AnyCalibration, rows: "pd.DataFrame", embedding_of: "EmbeddingOf | None") -> "Risks":
        from lungevaty.tables.risks import risks_for

        return risks_for(
            calibration,
            rows,
            clinical=self.clinical,
            earlier=self.priors,
            embedding_of=embedding_of,
            date_order=self.date_order,
        )


def check_used(family: Family, calibration: AnyCalibration | None, *, clinical: bool, priors: bool) -> None:
    """Refuse inputs that the model would pass over, since its results would seem to include them."""
    adapted = calibration if isinstance(calibration, Adaptation) else None
    reads_columns = adapted and adapted.uses_columns
    takes_dates = adapted and adapted.uses_priors
    advice = "Leave out {}. A model reads them only if `lungevaty adapt --use {}` found that they help."
    if clinical and not (family.texts or reads_columns or takes_dates):
        raise InputError(f"This model reads no clinical values. {advice.format('--clinical', 'COLUMN')}")
    if family.needs_text and not clinical:
        raise InputError("This model was calibrated on scores that were made with clinical values. Give --clinical.")
    if priors and not takes_dates:
        raise InputError(f"This model reads no earlier scans. {advice.format('--priors', 'priors')}")


def text_of(clinical: Mapping[str, str], family: Family, model: Path) -> PatientText | None:
    """Return what a network that reads text is told of one patient."""
    if not clinical or family.texts is None:
        return None
    import pandas as pd

    from lungevaty.tables.clinical import read_clinical

    return family.texts(read_clinical(pd.DataFrame([clinical])), model)[0]


def with_adapted_risks(prediction: Prediction, adaptation: Adaptation, priors: Sequence[Prediction]) -> Prediction:
    """Return one prediction with the risks that all its inputs give."""
    from lungevaty.tables.risks import risks_of_scan

    scans = [each.scan for each in (prediction, *priors)]
    if len({scan.patient_id for scan in scans} - {""}) > 1:
        raise InputError("The priors are of another patient than this scan.")
    if priors and not all(scan.extra.get("scan_date") for scan in scans):
        raise InputError('Priors need the date of every scan. Give it as clinical={"scan_date": "2024-05-31"}.')

    def row_of(number: int, each: Prediction) -> Row:
        return {**each.scan.extra, **result_row(each), "scan_id": str(number), "patient_id": "the patient"}

    row, *earlier = (row_of(*pair) for pair in enumerate((prediction, *priors)))
    cells = risks_of_scan(adaptation, row, earlier=earlier, embedding=prediction.embedding)
    risks = tuple(math.nan if cells[year] is None else cells[year] for year in RISKS)
    return replace(prediction, risks=risks, columns={**prediction.columns, RISK_INPUTS: cells[RISK_INPUTS]})
