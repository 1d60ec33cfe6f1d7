"""The loaded model, and the parts of its results that depend on who the patient is."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from lungevaty.batch.tasks import Task
from lungevaty.core.adaptation import Adaptation
from lungevaty.core.calibration import AnyCalibration
from lungevaty.core.options import DateOrder
from lungevaty.core.reasons import Caution
from lungevaty.core.scan import Scan
from lungevaty.inference.patient_inputs import PatientInputs
from lungevaty.inference.scorer import Scorer
from lungevaty.inference.steps import ModelFacts
from lungevaty.service.job import EMBEDDING, Job
from lungevaty.service.result_card import warnings_in
from lungevaty.service.worklist import one_for_each_scan
from lungevaty.store.results import as_table
from lungevaty.store.seen_patients import SeenPatients
from lungevaty.tables.prediction_rows import RISK_INPUTS, RISKS, Row


class ClinicalFile:
    """The clinical table as it now is, since a programme adds its participants as they come."""

    def __init__(self, path: Path | str | None = None, date_order: DateOrder | None = None) -> None:
        self.path = Path(path) if path else None
        self._parsed = lru_cache(maxsize=1)(lambda _content: PatientInputs.read(self.path, (), date_order))
        self.current()  # fails now, not at each job

    def current(self) -> PatientInputs:
        """Parse the file only if it has changed."""
        return self._parsed(self.path.read_bytes() if self.path and self.path.is_file() else None)


@dataclass(frozen=True)
class ServedModel:
    scorer: Scorer
    facts: ModelFacts
    calibration: AnyCalibration | None
    seen: SeenPatients
    clinical: ClinicalFile

    @property
    def uses_priors(self) -> bool:
        return isinstance(self.calibration, Adaptation) and self.calibration.uses_priors

    @property
    def network_reads_patient(self) -> bool:
        return bool(self.clinical.path and self.scorer.outline.family.texts)

    def task_for(self, job: Job, scan: Scan) -> Task:
        """Give a network that reads text what the clinical table says of the patient."""
        if not job.is_dicom:
            extra = {**scan.extra, "scan_date": job.labels.scan_date}
            scan = replace(scan, scan_id=job.labels.scan_id, patient_id=job.labels.patient_id, extra=extra)
        patients = self.clinical.current()
        patients.check_cells(self.calibration, [scan])
        texts = patients.texts(self.scorer.outline.family, self.scorer.paths[0], [scan])
        return Task(scan, "", text=texts.get(scan.scan_id))

    def in_context(self, job: Job, patients_jobs: Sequence[Job]) -> Job:
        """Return a job with the risks and warnings that its labels and the patient's other jobs give it.

        A result of another network stays as it was made, and one of another calibration keeps its risks.
        """
        if not (job.result and self._scored(job)):
            return job
        risks = {}
        if is_current := job.result.calibration == self.facts.calibration:
            others = [one for one in patients_jobs if self._scored(one) and one.labels.scan_id != job.labels.scan_id]
            risks = self._risk_cells([job, *one_for_each_scan(others, self.facts.model_hash)])[0]
        return replace(job, result=replace(job.result, row=job.result.row | risks | self._warnings(job, is_current)))

    def rows_for_one_table(self, scored: Sequence[Job]) -> list[Row]:
        """Return the rows of one network's jobs. Risks of several calibrations give way to the loaded one's, if any."""
        rows = [job.row for job in scored]
        if is_mixed := len({job.result.calibration for job in scored if job.result}) > 1:
            rows = [{name: cell for name, cell in row.items() if name not in (*RISKS, RISK_INPUTS)} for row in rows]
        if not (scored and self._scored(scored[0])):
            return rows
        risks = self._risk_cells(scored) if is_mixed else [{}] * len(scored)
        return [row | own | self._warnings(job, is_mixed) for job, row, own in zip(scored, rows, risks, strict=True)]

    def _warnings(self, job: Job, has_our_risks: bool) -> Row:
        renewed = {Caution.TRAINED_ON, Caution.CALIBRATED_ON} if has_our_risks else {Caution.TRAINED_ON}
        kept = [code for code in warnings_in(job.row) if code not in renewed]
        now = [code for code in self.seen.cautions(job.labels.patient_id) if code in renewed]
        return {"warnings": ";".join([*kept, *now])}

    def _scored(self, job: Job) -> bool:
        return job.is_scored and bool(job.row["model_hash"] == self.facts.model_hash)

    def _risk_cells(self, scored: Sequence[Job]) -> list[Row]:
        """The jobs are each other's priors."""
        if self.calibration is None:
            return [{} for _ in scored]
        files = {job.row["scan_id"]: job.result_folder / EMBEDDING for job in scored}

        def embedding_of(scan_id: str) -> NDArray[np.float32] | None:
            return np.load(files[scan_id]) if files[scan_id].exists() else None

        table = as_table([job.row for job in scored], calibrated=False)
        cells = self.clinical.current().risks(self.calibration, table, embedding_of).cells()
        return [dict(zip(cells, values, strict=True)) for values in zip(*cells.values(), strict=True)]
