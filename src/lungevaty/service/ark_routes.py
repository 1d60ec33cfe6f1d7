"""The two main routes of Ark, Sybil's server, so that its clients work unchanged."""

import asyncio
import time
from typing import Any

from fastapi import APIRouter, Request
from fastapi.responses import JSONResponse

from lungevaty.core.errors import InputError, LungEvatyError, ModelError
from lungevaty.core.reasons import Caution
from lungevaty.core.version import __version__
from lungevaty.inference.scorer import ModelFacts
from lungevaty.service.job_views import CalibratedResult, RefusedResult, result_view
from lungevaty.service.jobs import Job, JobQueue, QueueFullError
from lungevaty.service.settings import ServiceSettings
from lungevaty.service.uploads import RETRY_AFTER, files_in_openapi, receive_job

POLL_S = 0.05
NEEDS_CALIBRATION = (
    "This route answers with calibrated probabilities, and the model is not calibrated. "
    "Run `lungevaty calibrate`, or get scores from POST /jobs."
)


def ark_routes(jobs: JobQueue, model: ModelFacts, settings: ServiceSettings) -> APIRouter:
    routes = APIRouter(tags=["Ark"])

    @routes.get("/info")
    def info() -> dict[str, Any]:
        about = {"apiVersion": __version__, "modelName": "lungevaty", "modelVersion": model.model_hash}
        notice = Caution.SYNTHETIC_MODEL.explanation if model.synthetic else None
        return {"data": about, "message": notice, "statusCode": 200}

    @routes.post("/dicom/files", openapi_extra=files_in_openapi("dicom"))
    async def dicom_files(request: Request) -> JSONResponse:
        """Score one study and answer when it is done. Needs a calibrated model."""
        start = time.monotonic()
        answer: dict[str, Any] = {"data": None, "metadata": None, "message": None, "statusCode": 200}
        try:
            if not model.calibration:
                raise ModelError(NEEDS_CALIBRATION)
            job, answer["metadata"] = await receive_job(request, jobs, settings.study_limit_mb)
            result = await _result_of(job, jobs)
            answer["data"] = {"predictions": [[result.risks], None]}
            answer["message"] = " ".join(warning.explanation for warning in result.warnings) or None
        except (LungEvatyError, OSError) as error:
            answer |= {"message": str(error), "statusCode": 429 if isinstance(error, QueueFullError) else 400}
        answer["runtime"] = f"{time.monotonic() - start:.2f}s"
        return JSONResponse(answer, answer["statusCode"], RETRY_AFTER if answer["statusCode"] == 429 else None)

    return routes


async def _result_of(job: Job, jobs: JobQueue) -> CalibratedResult:
    while not ((latest := jobs.get(job.id)) and latest.result):
        await asyncio.sleep(POLL_S)
    result = result_view(latest.result)
    if isinstance(result, RefusedResult):
        raise InputError(f"Not scored ({result.reason}): {result.message}")
    if not isinstance(result, CalibratedResult):
        raise ModelError(NEEDS_CALIBRATION)
    return result
