"""Uploads, the list, the table and withdrawal, through the HTTP API."""

import json
import shutil
import sys
import tarfile
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import SimpleITK

from lungevaty.core.options import DateOrder
from lungevaty.core.prediction import as_percent
from lungevaty.evaluation.evaluate import evaluate
from lungevaty.imaging.dicom_export import write_dicom_series
from lungevaty.imaging.discovery import find_scans
from lungevaty.imaging.regrid import regrid
from lungevaty.inference.model import load_model
from lungevaty.service.served_model import ClinicalFile
from lungevaty.store.seen_patients import SeenPatients, record_seen
from lungevaty.tables.prediction_rows import RISKS, SCORES
from lungevaty.tables.risks import risks_for
from tests.models.test_m3fm import demo_folder, small  # noqa: F401
from tests.support.adaptations import PLAIN, small_adaptation
from tests.support.batches import wait_for
from tests.support.exports import stored_as, zipped
from tests.support.models import tiny_model_folder
from tests.support.published import write_sybil_release
from tests.support.service import (
    coarse_chest,
    numbers_in,
    parts,
    scores_in,
    send,
    series,
    traces,
    write_study,
    write_volume,
)

FORMAT_1 = Path(__file__).parents[1] / "fixtures" / "format-1" / "service"


def cells(jobs, *names):
    return [tuple((job | job["result"])[name] for name in names) for job in jobs]


def write_cd(folder):
    """A prior and a current study of one patient and one of another, with equal file names and a viewer."""
    write_study(folder / "DICOM" / "prior", 1, StudyDate="20190101", PatientID="Leaving-1", PatientName="Gone^Away")
    write_study(folder / "DICOM" / "current", 1, visit=1, PatientID="Leaving-1", PatientName="Gone^Away")
    write_study(folder / "DICOM" / "other", 2)
    with zipfile.ZipFile(folder / "viewer.zip", "w") as viewer:
        viewer.writestr("lib/plugins.zip", b"PK")
    return folder


def test_each_study_of_a_cd_becomes_a_job_with_predict_s_ids(desk, model, tmp_path):
    cd = write_cd(tmp_path / "CD")
    jobs, scans = desk.upload(cd), find_scans([cd]).scans
    assert cells(jobs, "scan_id", "patient_id", "scan_date", "name") == [
        (scan.scan_id, scan.patient_id, scan.extra["scan_date"], str(scan.path.relative_to(tmp_path))) for scan in scans
    ]
    direct = load_model(model, precision="float32")
    np.testing.assert_allclose(
        [job["result"]["scores"] for job in jobs], [direct.predict(scan).scores for scan in scans], rtol=1e-6
    )
    assert "plugins.zip" in jobs[0]["notes"][0]
    assert desk.table()["round"].tolist() == [1, 2, 1]
    history = desk.client.get(jobs[1]["history"]).text
    assert all(text in history for text in ("2019-01-01", "2020-01-01", f"../{jobs[0]['id']}/report"))
    assert (jobs[2]["history"], jobs[2]["id"] in history) == (None, False)


def test_a_withdrawn_patient_leaves_nothing_although_her_zip_held_another(desk, tmp_path):
    jobs = desk.upload(zipped(write_cd(tmp_path / "CD"), tmp_path / "export.zip"), patient_id="typed")
    assert [job["patient_id"] for job in jobs] == ["Leaving-1", "Leaving-1", "p2"]
    assert "patient id given with it went to none" in jobs[0]["notes"][0]
    sent = desk.receive(series(3, 5.0, PatientID="Leaving-1", PatientName="Gone^Away"))
    assert desk.client.get(jobs[1]["history"]).is_success
    desk.table()
    marks = "Leaving-1", "Gone^Away", *(job[key] for job in (*jobs[:2], sent) for key in ["id"])
    marks += tuple(job["result"][key] for job in (*jobs[:2], sent) for key in ("scan_id", "series_uid"))
    assert traces(desk.data, *marks)

    assert desk.client.delete("/jobs").status_code == 422
    assert desk.client.delete("/jobs", params={"patient_id": "Leaving"}).status_code == 404
    assert desk.client.delete("/jobs", params={"patient_id": "Leaving-1"}).json() == {"withdrawn": 3, "unidentified": 0}
    assert (traces(desk.data, *marks), list(desk.data.rglob("export.zip/DICOM/[cp]*"))) == ([], [])
    assert not [file for file in desk.data.rglob("*.zip") if file.is_file() and file.name != "record.zip"]
    assert (desk.listed(), desk.client.get(jobs[0]["report"]).status_code) == (jobs[2:], 404)

    assert [desk.client.delete(f"/jobs/{jobs[2]['id']}").status_code for _ in range(2)] == [204, 404]
    assert (list(desk.jobs.folder.iterdir()), traces(desk.data, jobs[2]["id"])) == ([], [])


def test_a_damaged_member_of_a_zip_refuses_only_its_own_study(desk, tmp_path):
    files = [*write_study(tmp_path / "a", 1), *write_study(tmp_path / "b", 2)]
    with zipfile.ZipFile(tmp_path / "two.zip", "w") as archive:
        for file in files:
            archive.write(file, file.relative_to(tmp_path))
    content = bytearray((tmp_path / "two.zip").read_bytes())
    content[content.index(files[30].read_bytes()) + 3000] ^= 1
    (tmp_path / "two.zip").write_bytes(content)
    jobs = sorted(desk.upload(tmp_path / "two.zip"), key=lambda job: job["patient_id"])
    assert cells(jobs, "patient_id", "status") == [("p1", "refused"), ("p2", "scored")]
    assert "0031.dcm" in jobs[0]["result"]["message"]


def test_a_damaged_zip_among_zipped_studies_is_a_job(desk, tmp_path):
    write_study(tmp_path / "ct", 1)
    (tmp_path / "exports").mkdir()
    (tmp_path / "exports" / "b.zip").write_bytes(
        zipped(tmp_path / "ct", tmp_path / "exports" / "a.zip").read_bytes()[:999]
    )
    expected = [("exports/a.zip", "scored"), ("exports/b.zip", "refused")]
    assert cells(desk.upload(tmp_path / "exports"), "name", "status") == expected


def test_the_table_joins_outcomes_by_patient_and_date_while_a_copy_waits(desk, tmp_path):
    series(1, 5.0).save_as(tmp_path / "p1.dcm")
    desk.upload(tmp_path / "p1.dcm"), desk.upload(write_volume(tmp_path / "nameless.nii", 3))
    desk.receive(series(2, 5.0))
    send(desk, [series(1, 5.0), series(4, 5.0)])
    (tmp_path / "predictions.csv").write_bytes(desk.client.get("/predictions.csv").content)
    rows = [f"p{number},2020-01-01,{number % 2},400\n" for number in (1, 2, 4)]
    (tmp_path / "outcomes.csv").write_text("".join(["patient_id,scan_date,event,days\n", *rows]))
    done = evaluate(tmp_path / "predictions.csv", tmp_path / "out", outcomes=tmp_path / "outcomes.csv", resamples=0)
    assert done.counts.groupby("fate")["scans"].sum().to_dict() == {"used": 2, "refused": 2, "unmatched": 1}


def test_whatever_predict_scores_upload_scores(desk, tmp_path):
    volume = write_volume(tmp_path / "Müller & Søn [1]; 50%.nii.gz", 1)
    (litter := tmp_path / f"._{volume.name}").write_bytes(b"\0\5\26\7")
    SimpleITK.WriteImage(SimpleITK.ReadImage(write_volume(tmp_path / "plain.nii", 1)), tmp_path / "scan (1).mhd")
    write_study(tmp_path / "ct", 1)
    uploads = [
        (litter, volume),
        (tmp_path / "scan (1).raw", tmp_path / "scan (1).mhd"),
        (zipped(tmp_path / "ct", tmp_path / "download"),),
    ]
    jobs = [job for files in uploads for job in desk.upload(*files)]
    assert [job["name"] for job in jobs] == [volume.name, "scan (1).mhd", "download"]
    assert len({tuple(job["result"]["scores"]) for job in jobs}) == 1


def test_files_of_one_name_from_several_folders_are_all_kept(desk, tmp_path):
    files = [*write_study(tmp_path / "a", 1)[:2], *write_study(tmp_path / "b", 2)[:3]]
    desk.client.post("/jobs", files=parts(files))
    desk.settle()
    assert [job["result"]["message"][:15] for job in desk.listed(descending=False)] == [
        "It has 2 slices",
        "It has 3 slices",
    ]


def test_labels_are_given_with_an_upload_or_later_and_every_output_follows(open_desk, tmp_path):
    model = tiny_model_folder(tmp_path / "model")
    record_seen(model, SeenPatients(trained_on=["<b>007"]))
    desk = open_desk(model)
    (job,) = desk.upload(write_volume(tmp_path / "scan.nii", 1), patient_id=" Wrong-1 ", scan_date="2021-03-04")
    assert (job["name"], job["patient_id"], job["scan_date"]) == ("scan.nii", "Wrong-1", "2021-03-04")
    assert "Wrong-1" in desk.client.get(job["report"]).text

    assert desk.client.patch(f"/jobs/{job['id']}", json={"patient_id": "<b>007"}).json()["scan_date"] == "2021-03-04"
    desk.settle()
    report, (row,) = desk.client.get(job["report"]).text, desk.table().to_dict("records")
    assert ("Wrong-1" in report, "&lt;b&gt;007" in report, "2021-03-04" in report) == (False, True, True)
    assert (row["patient_id"], row["source"], "trained_on" in row["warnings"]) == ("<b>007", "scan.nii", True)
    assert desk.network_runs == 1

    for wrong in {"scan_date": "03/04/2021"}, {"scan_date": "2921-03-04"}, {"patient_id": "a\nb"}:
        answers = [
            desk.client.patch(f"/jobs/{job['id']}", json=wrong),
            desk.client.post("/jobs", files={"files": b"x"}, data=wrong),
        ]
        assert [(one.status_code, one.json()["detail"].split(":")[0]) for one in answers] == [
            (422, *wrong),
            (400, *wrong),
        ]
    send(desk, [series(1, 5.0)])
    assert desk.client.patch(f"/jobs/{desk.listed()[0]['id']}", json={"patient_id": "x"}).status_code == 409


def test_a_network_that_was_told_of_the_wrong_patient_scores_again(open_desk, small, tmp_path):  # noqa: F811
    (clinical := tmp_path / "clinical.csv").write_text("patient_id,age,sex\nwrong,61,F\nright,70,M\n")
    desk = open_desk(small, clinical=clinical)
    (job,) = desk.upload(write_volume(tmp_path / "scan.nii", 1), patient_id="wrong")
    desk.client.patch(f"/jobs/{job['id']}", json={"patient_id": "right"})
    desk.settle()
    assert desk.table()["clinical_text"].tolist() == ["The patient is 70.0 years old. Gender is Male."]
    assert desk.job(job["id"])["result"]["scores"] != job["result"]["scores"]
    shutil.rmtree(desk.jobs.get(job["id"]).images)
    assert desk.client.patch(f"/jobs/{job['id']}", json={"patient_id": "wrong"}).status_code == 409


@pytest.mark.parametrize(("order", "age"), [(DateOrder.DAY_FIRST, 61), (DateOrder.MONTH_FIRST, 70)])
def test_the_clinical_table_s_dates_are_read_in_the_given_order(open_desk, small, tmp_path, order, age):  # noqa: F811
    (clinical := tmp_path / "clinical.csv").write_text("patient_id,scan_date,age\np,03/04/2019,61\np,04/03/2019,70\n")
    desk = open_desk(small, clinical=clinical, date_order=order)
    desk.upload(write_volume(tmp_path / "scan.nii", 1), patient_id="p", scan_date="2019-04-03")
    assert desk.table()["clinical_text"].tolist() == [f"The patient is {age}.0 years old."]


def test_the_clinical_table_is_parsed_again_only_when_it_changes(tmp_path):
    (path := tmp_path / "clinical.csv").write_text("patient_id,age\np,61\n")
    clinical = ClinicalFile(path)
    assert clinical.current() is clinical.current()
    path.write_text("patient_id,age\np,62\n")
    assert clinical.current().clinical.text("age").tolist() == ["62"]


@pytest.mark.parametrize("where", ["flush_to_disk", "keep_own_study"])
def test_a_crash_while_an_upload_is_split_loses_and_doubles_no_study(open_desk, tmp_path, monkeypatch, where):
    desk, files = open_desk(), [*write_study(tmp_path / "a", 1)[:2], *write_study(tmp_path / "b", 2)[:3]]
    desk.client.post("/jobs", files=parts(files))
    with monkeypatch.context() as patch:
        patch.setattr(desk.jobs, "discard", print)  # a process that is killed cannot tidy up
        patch.setattr("lungevaty.service.sorting.flush_tree", print)
        patch.setattr(f"lungevaty.service.intake.{where}", sys.exit)
        with pytest.raises(SystemExit):
            desk.step()
    desk = open_desk()
    desk.settle()
    held = [len(list(job.folder.rglob("*.dcm"))) for job in desk.jobs.select("ORDER BY patient_id")]
    assert (held, len(list(desk.jobs.folder.iterdir()))) == ([2, 3], 2)
    assert cells(desk.listed(), "patient_id", "reason") == [("p2", "too_few_slices"), ("p1", "too_few_slices")]


def test_jobs_are_filtered_searched_and_sorted(desk, tmp_path):
    for name, patient in ("b.nii", "Ärger-7"), ("50%.nii", "p_1"), ("A.nii", ""), ("c.nii", "p_10"):
        (tmp_path / name).write_text(name)
        desk.upload(tmp_path / name, patient_id=patient)
    desk.upload(write_volume(tmp_path / "d.nii", 1), patient_id="p21", scan_date="2020-02-02")

    def names(**query):
        return [job["name"].removesuffix(".nii") for job in desk.listed(**query)]

    assert names() == ["d", "c", "A", "50%", "b"]
    assert (names(patient_id="p_1"), names(patient_id="")) == (["50%"], ["A"])
    searches = {"äRGER": ["b"], "%": ["50%"], "p_1 unreadable": ["c", "50%"], "2020-02 scored": ["d"], "'": []}
    assert {search: names(search=search) for search in searches} == searches
    assert names(sort="name", descending=False) == ["50%", "A", "b", "c", "d"]
    assert [names(sort=key, descending=way)[0] for key in ("year_6", "scan_date") for way in (0, 1)] == ["d"] * 4
    assert all(len(names(sort=key)) == 5 for key in ("patient_id", "state", "year_1", "delivery"))
    page = desk.client.get("/jobs", params={"limit": 2, "offset": 2})
    assert ([job["name"] for job in page.json()], page.headers["x-total-count"]) == (["A.nii", "50%.nii"], "5")


def test_the_table_goes_into_evaluate_after_repeats_restarts_and_unfinished_jobs(open_desk, model, tmp_path):
    def fates(desk, **query):
        (tmp_path / "predictions.csv").write_bytes(desk.client.get("/predictions.csv", params=query).content)
        table = desk.table(**query)
        outcomes = table[["scan_id"]].assign(event=np.arange(len(table)) % 2, days=400)
        outcomes.to_csv(tmp_path / "outcomes.csv", index=False)
        done = evaluate(tmp_path / "predictions.csv", tmp_path / "out", outcomes=tmp_path / "outcomes.csv", resamples=0)
        return {reason or fate: scans for fate, reason, scans in done.counts[["fate", "reason", "scans"]].values}

    desk = open_desk()
    write_study(tmp_path / "thin", 1, 4.0, StudyInstanceUID="2.25.1")
    write_study(tmp_path / "thick", 1, StudyInstanceUID="2.25.1")
    (thin,), (thick,) = desk.upload(tmp_path / "thin"), desk.upload(tmp_path / "thick")
    volume = write_volume(tmp_path / "scan.nii", 2)
    desk.upload(volume, patient_id="p2"), desk.upload(volume)
    assert "The table lists it once." in thick["notes"][0]
    assert desk.table()[["patient_id", "source"]].to_numpy().tolist() == [["p1", "thin"], ["p2", "scan.nii"]]

    recalibrated = tiny_model_folder(tmp_path / "recalibrated", calibration=PLAIN)
    record_seen(recalibrated, SeenPatients(calibrated_on=["p2"]))
    desk = open_desk(recalibrated)
    desk.upload(write_volume(tmp_path / "third.nii", 3))
    table = desk.table()
    np.testing.assert_allclose(table[RISKS], PLAIN.risks(table[SCORES].to_numpy()), rtol=1e-6)
    assert table["warnings"].str.contains("calibrated_on").tolist() == [False, True, False]
    assert desk.job(thin["id"])["result"] == thin["result"]

    desk = open_desk(tiny_model_folder(tmp_path / "another", seed=1))
    assert desk.table()["status"].tolist() == ["scored"] * 3
    desk.upload(volume, patient_id="p2")
    desk.client.post("/jobs", files=parts([volume]))
    assert fates(desk) == {"used": 1, "other_model": 2, "unfinished": 1}
    assert fates(desk, model=thin["result"]["provenance"]["model_hash"]) == {"used": 3, "unfinished": 1}


def test_a_patient_s_earlier_jobs_are_the_priors_in_whatever_order_they_come(open_desk, pacs, tmp_path):
    adaptation, clinical = small_adaptation(0), tmp_path / "clinical.csv"
    clinical.write_text("patient_id,age,smoking\np9,60,former\n")
    model = tiny_model_folder(tmp_path / "adapted", calibration=adaptation)
    desk = open_desk(model, clinical=clinical, destination=pacs.destination, keep_images_h=0)
    clinical.write_text("patient_id,age,smoking\np1,70,current\n")
    alone = desk.receive(series(1, 5.0))
    assert alone["result"]["risk_inputs"] == "score;age;smoking"

    (prior,) = desk.upload(write_volume(tmp_path / "prior.nii", 2), patient_id="p1", scan_date="2019-01-01")
    result, table = desk.job(alone["id"])["result"], desk.table()
    assert (result["risk_inputs"], prior["result"]["risk_inputs"]) == ("score;priors;age;smoking", "score;age;smoking")
    by_hand = table[["scan_id", "patient_id", "scan_date", *SCORES]].assign(age=70, smoking="current")
    np.testing.assert_allclose(table[RISKS], risks_for(adaptation, by_hand).values, rtol=1e-6)
    assert table[RISKS].iloc[0].tolist() == result["risks"] != alone["result"]["risks"]
    assert as_percent(result["risks"][5]) in desk.client.get(alone["report"]).text

    desk.client.delete(f"/jobs/{prior['id']}")
    desk.settle()
    assert desk.job(alone["id"])["result"] == alone["result"]
    told = [numbers_in(report)["RISK_6"] / 100 for report in pacs.reports("p1")]
    assert told == pytest.approx([one["risks"][5] for one in (alone["result"], result, alone["result"])])
    assert desk.network_runs == 2


def test_a_queue_of_format_1_opens_whole(open_desk, pacs, tmp_path):
    with tarfile.open(FORMAT_1 / "data.tar.xz") as archive:
        archive.extractall(tmp_path / "data", filter="data")
    queued, sent, uploaded = json.loads((FORMAT_1 / "jobs.json").read_text())
    old_table = pd.read_csv(tmp_path / "data" / "predictions.csv")
    open_desk()
    desk = open_desk(destination=pacs.destination)
    assert [job["id"] for job in desk.listed()] == [job["id"] for job in (queued, sent, uploaded)]
    for old in sent, uploaded:
        new = desk.job(old["id"])
        new["result"] = {key: new["result"][key] for key in old["result"]}
        assert {key: new[key] for key in old} == old
        assert as_percent(old["result"]["risks"][5]) in desk.client.get(old["report"]).text
    columns = ["scan_id", *SCORES, *RISKS]
    assert desk.table()[columns][:2].equals(old_table[columns])

    desk.settle()
    assert cells([desk.job(queued["id"])], "name", "status") == [("queued.nii.gz", "scored")]
    assert [scores_in(report) for report in pacs.reports("p2")] == [sent["result"]["scores"]]
    late = desk.receive(series(2, 5.0, StudyInstanceUID="2.25.1"))
    assert (late["id"], desk.job(sent["id"])["result"]["scores"]) == (queued["id"], sent["result"]["scores"])
    assert len(pacs.stored) == 2
    desk.client.delete("/jobs", params={"patient_id": "p2"})
    assert traces(desk.data, sent["id"], sent["result"]["scan_id"]) == []


@pytest.mark.parametrize("flips", [(), (2,)], ids=["usual", "mirrored rows"])
def test_ark_s_client_gets_attention_for_each_pixel_from_the_feet_up(desk, model, tmp_path, flips):
    files = write_dicom_series(tmp_path / "ct", stored_as(coarse_chest(1), flips=flips))
    with ThreadPoolExecutor(1) as client:
        form = {"data": json.dumps({"return_attentions": True})}
        asked = client.submit(desk.client.post, "/dicom/files", files=parts(files, "dicom"), data=form)
        wait_for(desk.jobs.unfinished)
        desk.settle()
    (risks,), attention = asked.result().json()["data"]["predictions"]
    direct, upright = load_model(model, precision="float32").predict(tmp_path / "ct"), coarse_chest(1).grid
    expected = regrid(direct.attention, direct.attention_grid, upright, order=1)
    np.testing.assert_allclose(risks, direct.risks, rtol=1e-5)
    np.testing.assert_allclose(attention, np.flip(expected, flips), atol=1.01e-4)
    assert expected.max() > 0.01


def test_ark_s_info_names_the_loaded_family(open_desk, model, tmp_path):
    models = model, write_sybil_release(tmp_path / "sybil")
    assert [open_desk(one).client.get("/info").json()["data"]["modelName"] for one in models] == ["lungevaty", "sybil"]
