"""A real PACS sends a real scan, and gets the result back."""

import json
import os
import shutil
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import httpx
import pydicom
import pytest

from tests.support.batches import wait_for
from tests.support.service import http, numbers_in, serve_command

ORTHANC = shutil.which("Orthanc", path=f"{os.environ['PATH']}:/usr/sbin")
IP = shutil.which("ip", path=f"{os.environ['PATH']}:/usr/sbin")
HTTP_PORT, DICOM_PORT = 8042, 4242


@pytest.mark.slow
def test_orthanc_finds_our_result_in_the_study_that_it_sent(real_ct, tmp_path):
    from tests.support.models import tiny_model_folder

    if not (ORTHANC and IP and shutil.which("dciodvfy")):
        pytest.skip("needs Debian's orthanc, iproute2 and dicom3tools")
    if subprocess.run(["unshare", "--map-root-user", "--net", "true"]).returncode:
        pytest.skip("this system does not let users make network namespaces")
    tiny_model_folder(tmp_path / "model")
    # Orthanc cannot be told to listen on loopback alone, so it gets a network that has nothing else.
    exchange = [sys.executable, "-m", "tests.service.test_orthanc", tmp_path, real_ct("lidc-0001") / "dicom"]
    subprocess.run(["unshare", "--map-root-user", "--net", *exchange], check=True, cwd=Path(__file__).parents[2])

    report, picture = (pydicom.dcmread(tmp_path / f"{modality}.dcm") for modality in ("SR", "OT"))
    source = pydicom.dcmread(next((real_ct("lidc-0001") / "dicom").glob("*.dcm")))
    assert list(numbers_in(report).values()) == json.loads((tmp_path / "job.json").read_text())["result"]["scores"]
    for result in report, picture:
        assert (result.StudyInstanceUID, result.PatientID) == (source.StudyInstanceUID, source.PatientID)
        verdict = subprocess.run(["dciodvfy", result.filename], capture_output=True, text=True)
        assert (verdict.returncode, "Error" in verdict.stderr) == (0, False), verdict.stderr


def exchange_with_orthanc(folder, series):
    """Leave the job, and the results as Orthanc holds them, in `folder`."""
    assert [name for _, name in socket.if_nameindex()] == ["lo"]
    subprocess.run([IP, "link", "set", "lo", "up"], check=True)
    options = "--model", folder / "model", "--data", folder / "data", "--quiet-seconds", 2, "--workers", 1
    peers = "--sender", "ORTHANC@127.0.0.1", "--destination", f"ORTHANC@127.0.0.1:{DICOM_PORT}"
    with serve_command(*options, *peers, log=folder / "serve.log") as (_, service), http(service) as ours:
        config = {
            "StorageDirectory": str(folder / "orthanc"),
            "SyncStorageArea": False,
            "HttpPort": HTTP_PORT,
            "DicomPort": DICOM_PORT,
            "DicomModalities": {"lungevaty": ["LUNGEVATY", "127.0.0.1", service.dicom_port]},
        }
        (folder / "orthanc.json").write_text(json.dumps(config))
        process = subprocess.Popen(
            [ORTHANC, f"--logfile={folder / 'orthanc.log'}", folder / "orthanc.json"], env={"TCP_NODELAY": "1"}
        )
        try:
            _send_and_fetch(
                httpx.Client(base_url=f"http://127.0.0.1:{HTTP_PORT}", trust_env=False, timeout=180),
                ours,
                folder,
                series,
            )
        finally:
            process.kill()
            process.wait()


def _send_and_fetch(orthanc, ours, folder, series):
    def is_up():
        with suppress(httpx.TransportError):
            return orthanc.get("/system").is_success

    wait_for(is_up)
    (study,) = {
        orthanc.post("/instances", content=file.read_bytes()).json()["ParentStudy"] for file in series.glob("*.dcm")
    }
    orthanc.post("/modalities/lungevaty/echo", content="{}").raise_for_status()
    orthanc.post("/modalities/lungevaty/store", content=study).raise_for_status()
    (job,) = wait_for(
        lambda: [job for job in ours.get("/jobs").json() if job["report"] and job["delivery"] == "delivered"]
    )
    (folder / "job.json").write_text(json.dumps(job))
    assert orthanc.get("/studies").json() == [study]
    for each in orthanc.get(f"/studies/{study}/series").json():
        tags = each["MainDicomTags"]
        if tags["Modality"] != "CT" and "not scored" not in tags["SeriesDescription"]:
            (folder / f"{tags['Modality']}.dcm").write_bytes(
                orthanc.get(f"/instances/{each['Instances'][0]}/file").content
            )


if __name__ == "__main__":
    exchange_with_orthanc(*map(Path, sys.argv[1:]))
