"""Multipart uploads, streamed into a job's folder. Starlette's own parser would hold a study's slices in memory."""

import asyncio
import json
import re
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

from python_multipart import MultipartParser
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import parse_options_header
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect, Request

from lungevaty.core.errors import InputError
from lungevaty.service.jobs import Job, JobQueue, TooLargeError

if TYPE_CHECKING:
    from python_multipart.multipart import MultipartCallbacks

MOST_PARTS = 20_000
LARGEST_FIELD_BYTES = 1 << 16
LONGEST_PAUSE_S = 60.0  # or a stalled client would keep its place in the queue
RETRY_AFTER = {"Retry-After": "30"}


def files_in_openapi(field: str) -> dict[str, Any]:
    """Describe a body that FastAPI does not see, because `receive_job` reads it."""
    files = {"type": "array", "items": {"type": "string", "format": "binary"}}
    form = {"type": "object", "properties": {field: files}, "required": [field]}
    return {"requestBody": {"required": True, "content": {"multipart/form-data": {"schema": form}}}}


async def receive_job(request: Request, jobs: JobQueue, limit_mb: int) -> tuple[Job, object]:
    """Queue a request's files, and return the job and any metadata in the `data` field. An error keeps nothing."""
    kind, options = parse_options_header(request.headers.get("content-type"))
    if kind != b"multipart/form-data" or b"boundary" not in options:
        raise InputError("Send the files as multipart/form-data.")
    if int(request.headers.get("content-length", 0)) > limit_mb * 10**6:
        raise TooLargeError(limit_mb)
    job = await run_in_threadpool(jobs.open_upload)
    form = _Form(job.images)
    try:
        job.images.mkdir(parents=True)
        await _stream(request, form, options[b"boundary"], limit_mb)
        metadata = _metadata(form.data)
        await run_in_threadpool(jobs.accept, job)
    except BaseException:
        with suppress(OSError):
            form.end_part()
        jobs.discard(job)
        raise
    return job, metadata


async def _stream(request: Request, form: "_Form", boundary: bytes, limit_mb: int) -> None:
    chunks, size = request.stream(), 0
    try:
        parser = MultipartParser(boundary, form.callbacks())
        while chunk := await asyncio.wait_for(anext(chunks, b""), LONGEST_PAUSE_S):
            if (size := size + len(chunk)) > limit_mb * 10**6:
                raise TooLargeError(limit_mb)
            parser.write(chunk)
    except (FormParserError, ClientDisconnect, TimeoutError) as error:
        raise InputError(f"The upload is malformed or was cut short ({type(error).__name__}).") from None
    if not form.is_whole:
        raise InputError("The upload was cut short.")
    if not any(form.folder.iterdir()):
        raise InputError("The upload holds no file.")


def _metadata(form_data: bytearray) -> object:
    try:
        return json.loads(form_data or b"{}", parse_constant=str).get("metadata")
    except (ValueError, AttributeError, RecursionError):
        raise InputError("The `data` field must be a JSON object.") from None


class _Form:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.data = bytearray()
        self.is_whole = False
        self._parts = 0
        self._header_name, self._header_value, self._disposition = bytearray(), bytearray(), b""
        self._file: BinaryIO | None = None
        self._is_data = False

    def callbacks(self) -> "MultipartCallbacks":
        return {
            "on_header_field": lambda chunk, start, end: _extend(self._header_name, chunk[start:end]),
            "on_header_value": lambda chunk, start, end: _extend(self._header_value, chunk[start:end]),
            "on_header_end": self._end_header,
            "on_headers_finished": self._start_part,
            "on_part_data": self._add,
            "on_part_end": self.end_part,
            "on_end": lambda: setattr(self, "is_whole", True),
        }

    def _end_header(self) -> None:
        if self._header_name.lower() == b"content-disposition":
            self._disposition = bytes(self._header_value)
        self._header_name.clear()
        self._header_value.clear()

    def _start_part(self) -> None:
        self._parts += 1
        if self._parts > MOST_PARTS:
            raise InputError(f"An upload may have at most {MOST_PARTS:,} files.")
        options, self._disposition = parse_options_header(self._disposition)[1], b""
        self._is_data = options.get(b"name") == b"data"
        if b"filename" in options and not self._is_data:
            self._file = self._free_path(options[b"filename"]).open("wb")

    def _free_path(self, filename: bytes) -> Path:
        """Keep the name as far as is harmless: refusals quote it, and a detached header refers to its voxels by it."""
        name = re.sub(r"^\.|[^\w. -]", "_", filename.decode(errors="replace").rpartition("/")[2][-60:]) or "_"
        while (self.folder / name).exists():
            name = f"{self._parts}-{name}"
        return self.folder / name

    def _add(self, chunk: bytes, start: int, end: int) -> None:
        if self._file:
            self._file.write(memoryview(chunk)[start:end])
        elif self._is_data:
            _extend(self.data, chunk[start:end])

    def end_part(self) -> None:
        file, self._file = self._file, None
        if file:
            file.close()


def _extend(field: bytearray, more: bytes) -> None:
    field += more
    if len(field) > LARGEST_FIELD_BYTES:
        raise InputError(f"A form field or header may have at most {LARGEST_FIELD_BYTES:,} bytes.")
