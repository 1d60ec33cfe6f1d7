"""The service's predictions.csv. It has a row for every scan and the scores of one model, as `evaluate` needs."""

from lungevaty.core.errors import InputError
from lungevaty.core.reasons import Reason
from lungevaty.imaging.dicom.columns import number_rounds
from lungevaty.service.database import MADE, MODEL
from lungevaty.service.job import Job
from lungevaty.service.jobs import JobQueue
from lungevaty.service.served_model import ServedModel
from lungevaty.service.worklist import one_for_each_scan
from lungevaty.store.results import as_table
from lungevaty.tables.prediction_rows import PROVENANCE, RISK_INPUTS, RISKS, SCORES, Row
from lungevaty.tables.table import csv_text

UNFINISHED, OTHER_MODEL = "unfinished", "other_model"


def models_used(jobs: JobQueue) -> list[str]:
    """Return the hashes of the models that have results here, that of the latest result first."""
    query = f"SELECT {MODEL}, {MADE} FROM jobs WHERE {MODEL} < ? ORDER BY {MODEL} DESC, {MADE} DESC LIMIT 1"
    latest: dict[str, float] = {}
    while found := jobs.read(query, min(latest, default="~")):  # GROUP BY would read every job
        latest[found[0][0]] = found[0][1]
    return sorted(latest, key=latest.__getitem__, reverse=True)


def results_csv(jobs: JobQueue, model: ServedModel, model_hash: str | None) -> str:
    models = models_used(jobs)
    if model_hash and model_hash not in models:
        raise InputError(f"No result here is from that model. There are results from: {', '.join(models) or 'none'}.")
    model_hash = model_hash or next(iter(models), model.facts.model_hash)
    listed = one_for_each_scan(jobs.select("WHERE state != 'receiving' ORDER BY number"), model_hash)
    own = [job for job in listed if job.row.get("model_hash") == model_hash]
    scored = dict(zip((job.id for job in own), model.rows_for_one_table(own), strict=True))
    rows = [(scored.get(job.id) or row_without_scores(job)) | {"job_id": job.id} for job in listed]
    visits = [(row["patient_id"], "" if row.get("reason") == Reason.NOT_CT else row["scan_date"]) for row in rows]
    rounds = number_rounds(visits)
    rows = [row | {"round": rounds.get(visit, "")} for row, visit in zip(rows, visits, strict=True)]
    return csv_text(as_table(rows, any(RISKS[0] in row for row in rows)))


def row_without_scores(job: Job) -> Row:
    row = job.row
    if job.result is None:
        return row | {"status": "refused", "reason": UNFINISHED, "message": "The job is still in the queue."}
    if not job.is_scored:
        return row
    message = f"Another model scored it. Its scores are in predictions.csv?model={row['model_hash']}."
    of_the_model = (*SCORES, *RISKS, RISK_INPUTS, "warnings", *PROVENANCE)
    rest = {column: cell for column, cell in row.items() if column not in of_the_model}
    return rest | {"status": "refused", "reason": OTHER_MODEL, "message": message}
