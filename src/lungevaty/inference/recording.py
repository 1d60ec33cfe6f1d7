"""Keeping a results folder up to date while its scans are scored."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from lungevaty.batch.pipeline import Results
from lungevaty.core.calibration import AnyCalibration
from lungevaty.core.errors import ModelError
from lungevaty.core.prediction import Refusal
from lungevaty.core.scan import Scan
from lungevaty.inference.patient_inputs import PatientInputs
from lungevaty.inference.steps import ModelFacts
from lungevaty.store.embeddings import read_embedding
from lungevaty.store.results import PredictionsFolder
from lungevaty.tables.prediction_rows import result_row

if TYPE_CHECKING:
    import pandas as pd

TABLE_SHARE_OF_TIME = 0.02  # how much of a run may go into keeping predictions.csv up to date


@dataclass
class Recorder:
    folder: PredictionsFolder
    scans: Sequence[Scan]
    facts: ModelFacts
    calibration: AnyCalibration | None
    patients: PatientInputs
    notes: Sequence[str] = ()  # on the inputs that scans lacked

    def record(self, results: Results) -> None:
        """Put each result in the journal at once, and in the table soon."""
        table_due = 0.0
        for task, result in results:
            row, scored_by = (result_row(result), self.facts) if isinstance(result, Refusal) else result
            if scored_by != self.facts:
                raise ModelError(
                    f"The cluster's workers differ: {self.facts} and {scored_by}. If in precision, set it."
                )
            fallback_state = task.fallback_state_for(row.get("reason"), row.get("warnings", "").split(";"))
            self.folder.record(task.fingerprint, row, fallback_state)
            if (start := time.monotonic()) >= table_due:
                self.write_tables()
                table_due = start + (time.monotonic() - start) / TABLE_SHARE_OF_TIME

    def write_tables(self) -> "pd.DataFrame":
        return self.folder.write_tables(self.scans, self._with_risks)

    def _with_risks(self, rows: "pd.DataFrame") -> "pd.DataFrame":
        if self.calibration is None or rows.empty:
            return rows
        risks = self.patients.risks(self.calibration, rows, partial(read_embedding, self.folder.path))
        self.notes = risks.notes
        return risks.added_to(rows)
