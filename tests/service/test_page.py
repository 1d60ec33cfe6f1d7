"""The worklist in Chromium, as a coordinator uses it."""

import os
import re
import shutil
import socket
import ssl
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import pandas as pd
import pytest
from playwright.sync_api import expect

from lungevaty.core.prediction import as_percent
from tests.support.batches import wait_for
from tests.support.browser import assert_fits_a_phone, assert_readable_in_both_schemes, page  # noqa: F401
from tests.support.service import series, traces, write_study, write_volume

pytestmark = pytest.mark.slow

NGINX = shutil.which("nginx", path=f"{os.environ['PATH']}:/usr/sbin")
TOKEN = "sixteen-or-more-characters"


@pytest.fixture
def tab(page):  # noqa: F811
    expect.set_options(timeout=120_000)
    return page


def drop(tab, target, *paths):
    """Drop files and folders from the desktop."""
    box, browser = tab.locator(target).bounding_box(), tab.context.new_cdp_session(tab)
    data = {"items": [], "files": list(map(str, paths)), "dragOperationsMask": 1}
    for kind in "dragEnter", "dragOver", "drop":
        browser.send("Input.dispatchDragEvent", {"type": kind, "x": box["x"] + 9, "y": box["y"] + 9, "data": data})


def finish(desk, tab, uploads):
    expect(tab.locator("tbody tr")).to_have_count(uploads)
    desk.settle()
    expect(tab.locator("tbody tr")).to_have_count(len(desk.listed()))
    expect(tab.locator("tbody")).not_to_contain_text(re.compile("queued|running"))


def row(tab, text):
    return tab.locator("tbody tr", has_text=text)


def test_every_drop_and_choice_becomes_jobs_and_no_page_shows_another_patient(desk, tab, tmp_path):
    write_study(tmp_path / "CD" / "prior", 1, StudyDate="20190101", PatientID="anna")
    write_study(tmp_path / "CD" / "current", 1, visit=1, PatientID="anna")
    volume, broken = write_volume(tmp_path / "scan (1).nii.gz", 2), tmp_path / "<b>.nii"
    broken.write_text("not an image")
    held = []
    tab.route("**/jobs", lambda route: held.append(route) if not held else route.continue_())
    tab.goto(desk.url)
    tab.get_by_label("Patient id (optional)").fill("bert")
    tab.set_input_files("#files", volume)
    tab.set_input_files("#files", broken)  # while the first is still on its way
    drop(tab, "#jobs", tmp_path / "CD")
    expect(tab.locator("#uploads > div")).to_have_count(3)
    held[0].continue_()
    finish(desk, tab, 3)

    jobs = {job["name"]: job for job in desk.listed()}
    patients = {"scan (1).nii.gz": "bert", "<b>.nii": "", "CD/prior": "anna", "CD/current": "anna"}
    assert {name: job["patient_id"] for name, job in jobs.items()} == patients
    expect(row(tab, "<b>.nii")).to_contain_text("refused (unreadable)")
    for name, other in ("CD/prior", "bert"), ("scan (1)", "anna"):
        (job,) = (job for job in jobs.values() if job["name"].startswith(name))
        expect(row(tab, name)).to_contain_text(as_percent(job["result"]["risks"][5]))
        tab.fill("#search", job["patient_id"])
        expect(row(tab, other)).to_have_count(0)
        row(tab, name).get_by_role("link", name="Report").click()
        for _ in range(2):
            expect(tab.locator("h1")).to_contain_text(job["patient_id"])
            assert (job["id"] in tab.url, other in tab.inner_text("body")) == (True, False)
            tab.go_back()
            expect(tab.locator("#search")).to_have_value(job["patient_id"])
            expect(row(tab, name)).to_have_count(1)
            assert tab.url == f"{desk.url}/"
            tab.go_forward()
        tab.get_by_role("link", name="All jobs").click()
    row(tab, "CD/current").get_by_role("link", name="History").click()
    expect(tab.locator("body")).to_contain_text("2019-01-01")
    tab.goto(f"{desk.url}/#{jobs['CD/prior']['id']}")  # as the upload page of release 0.1.0 was bookmarked
    expect(tab.locator("td.name")).to_have_text(["CD/prior"])


def test_she_sorts_edits_downloads_and_withdraws(open_desk, pacs, tab, tmp_path):
    desk, pacs.is_down = open_desk(destination=pacs.destination, study_limit_mb=1), True
    desk.receive(series(1, 5.0, PatientID="Leaving/1"))
    (tmp_path / "notes.txt").write_text("no scan")
    desk.upload(tmp_path / "notes.txt", patient_id="a-first")
    desk.upload(write_volume(tmp_path / "scan.nii", 2))
    tab.goto(desk.url)
    expect(row(tab, "Leaving/1")).to_contain_text("PACS cannot be reached.")
    tab.get_by_role("button", name="Patient").click()
    expect(tab.locator("td.patient")).to_have_text(["a-first", "Leaving/1", "no patient id"])

    row(tab, "scan.nii").get_by_role("button", name="Edit").click()
    tab.fill("#edit [name=patient_id]", "Leaving/1")
    tab.fill("#edit [name=scan_date]", "2999-01-01")
    tab.get_by_role("button", name="Save").click()
    expect(tab.locator("#edit")).to_contain_text("give a date that has passed")
    tab.fill("#edit [name=scan_date]", "2018-05-06")
    tab.get_by_role("button", name="Save").click()
    expect(row(tab, "scan.nii")).to_contain_text("2018-05-06")
    with tab.expect_download() as download:
        tab.get_by_role("link", name="Download the table").click()
    assert pd.read_csv(download.value.path())["patient_id"].tolist() == ["Leaving/1", "a-first", "Leaving/1"]

    (tmp_path / "large.zip").write_bytes(bytes(2_000_000))
    tab.set_input_files("#files", tmp_path / "large.zip")
    expect(tab.locator("#uploads")).to_contain_text("large.zip was not uploaded. An upload may have at most 1 MB")
    assert_readable_in_both_schemes(tab)
    assert_fits_a_phone(tab)

    for text, button, left in ("notes.txt", "Withdraw this job", 2), ("scan.nii", "all this patient's jobs", 0):
        row(tab, text).get_by_role("button", name="Withdraw").click()
        expect(tab.locator("#withdraw")).to_contain_text(text)
        tab.get_by_role("button", name=button).click()
        expect(tab.locator("tbody tr")).to_have_count(left)
    expect(tab.get_by_role("status")).to_have_text("Withdrew 2 jobs.")
    assert traces(desk.data, "Leaving", "a-first") == []


@contextmanager
def nginx(folder, upstream):
    """Run the manual's configuration on a loopback port, and yield the page's address and its certificate."""
    folder.mkdir()
    key, certificate = folder / "lungevaty.key", folder / "lungevaty.crt"
    subject = "-subj", "/CN=127.0.0.1", "-addext", "subjectAltName=IP:127.0.0.1"
    request = "openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-nodes"
    subprocess.run([*request, *subject, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    server = re.search(r"```nginx\n(.*?)```", (Path(__file__).parents[2] / "docs/serve.md").read_text(), re.S)[1]
    here = {"listen 443": f"listen 127.0.0.1:{port}", "/etc/ssl": str(folder), "http://127.0.0.1:8000": upstream}
    for theirs, ours in here.items():
        assert theirs in server
        server = server.replace(theirs, ours)
    scratch = "".join(f"{kind}_temp_path {folder};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    main = f"daemon off; master_process off; pid {folder}/pid; events {{}}"
    (folder / "nginx.conf").write_text(f"{main} http {{ access_log off; {scratch} {server} }}")

    def is_listening():
        assert process.poll() is None
        with suppress(ConnectionError), socket.create_connection(("127.0.0.1", port)):
            return True

    with subprocess.Popen([NGINX, "-e", "stderr", "-c", folder / "nginx.conf"]) as process:
        try:
            wait_for(is_listening)
            yield f"https://127.0.0.1:{port}/lungevaty/", certificate
        finally:
            process.kill()


needs_nginx = pytest.mark.skipif(not (NGINX and shutil.which("openssl")), reason="needs nginx and openssl")


@needs_nginx
def test_the_manuals_proxy_does_not_expose_a_service_that_has_no_token(open_desk, tmp_path):
    with (
        nginx(tmp_path / "nginx", open_desk().url) as (url, certificate),
        httpx.Client(verify=ssl.create_default_context(cafile=certificate), trust_env=False) as client,
    ):
        assert client.get(f"{url}jobs").status_code == 403


@needs_nginx
def test_the_page_works_behind_a_tls_proxy_under_a_path(open_desk, tab, tmp_path):
    desk = open_desk(token=TOKEN)
    write_study(tmp_path / "ct", 1, 2.5, ImageComments="x" * 9000)  # more than nginx's usual limit of 1 MB
    with nginx(tmp_path / "nginx", desk.url) as (url, certificate):
        with httpx.Client(verify=ssl.create_default_context(cafile=certificate), trust_env=False) as client:
            assert client.get(f"{url}jobs").status_code == 401
        password = {"username": "anyone", "password": TOKEN}
        tab = tab.context.browser.new_page(ignore_https_errors=True, http_credentials=password)
        tab.goto(url)
        tab.set_input_files("#folder", tmp_path / "ct")
        finish(desk, tab, 1)
        tab.get_by_role("link", name="Report").click()
        expect(tab.locator("h1")).to_contain_text("p1")
        tab.get_by_role("link", name="All jobs").click()
        tab.get_by_role("button", name="Withdraw").click()
        tab.get_by_role("button", name="Withdraw this job").click()
        expect(tab.locator("#count")).to_have_text("No jobs yet.")
        assert (tab.url, desk.listed()) == (url, [])
