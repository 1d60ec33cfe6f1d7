"""Whole studies, by commands alone."""

import datetime
from pathlib import Path

import openpyxl
import pandas as pd
import pytest

from lungevaty.demo.phantom import make_phantom
from lungevaty.imaging.dicom_export import write_dicom_series
from tests.support.cohorts import values
from tests.support.models import tiny_model_folder

pytestmark = pytest.mark.slow

REGISTRY = [
    ["Tumour registry, lung"],
    [],
    ["MRN", "Name", "Date of diagnosis", "ICD-10", "Last visit", "Verstorben"],
    ["001", "Phantom", datetime.datetime(2017, 1, 10), "C34.11", None, None],
    ["001", "Phantom", "2020-05-05", "C34.32", None, "2021-01-01"],  # a second primary
    ["002", "Phantom", "Jun 2016", "C34.2", None, None],  # in the month of the second scan, which was on the 20th
    ["003", "Phantom", 43831, "C34.9", "20.06.2016", None],  # 1 January 2020
    [],
    ["004", "Phantom", None, None, "20.06.2016", "25.12.2017"],
    ["005", "Phantom", "2018-03-03", "C61", "20.06.2016", None],
    ["006", "Phantom", None, None, "20.06.2016", None],
    ["007", "Phantom", None, None, "20.06.2016", None],
]


def test_from_an_export_a_registry_and_lung_rads_to_the_report(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    export, volume = ["Accession Number;Lung-RADS"], make_phantom(0, spacing_mm=(5, 6, 6)).volume
    for patient, category in enumerate(["4B", "4A", "2", "3", "1", "2S", "1"], start=1):
        for year in (2015, 2016):
            tags = {"PatientID": f"{patient:03}", "StudyDate": f"{year}0620", "AccessionNumber": f"A{patient}{year}"}
            tags |= {"PatientName": "Phantom", "PatientSex": "FM"[patient % 2], "PatientAge": f"0{55 + patient}Y"}
            write_dicom_series(tmp_path / "export" / tags["AccessionNumber"], volume, **tags)
            export.append(f"{tags['AccessionNumber']};{category if year == 2016 else '2 - Benign'}")
    Path("lung_rads.csv").write_text("\r\n".join(export), encoding="utf-8-sig")
    book = openpyxl.Workbook()
    for row in REGISTRY:
        book.active.append(row)
    book.save("registry.xlsx")
    tiny_model_folder(tmp_path / "model")

    for command in (
        "inspect export --out scans.csv",
        "cohort local --scans scans.csv --outcomes registry.xlsx --column death_date=Verstorben "
        "--registry-end 2023-12-31 --fractions 0 0 1 --out manifest.csv",
        "predict manifest.csv --model model --segmenter builtin --out results",
        "evaluate results/predictions.csv lung_rads.csv --by sex --resamples 20 --out evaluation",
    ):
        done = run(*command.split())
        assert done.status == 0, done.err

    rows = pd.read_csv("results/predictions.csv").fillna({"died": 0}).sort_values("patient_id")
    second = rows[rows["round"] == 2]
    assert second["days"].tolist() == [204, 0, 1290, 553, 2750, 2750, 2750]
    assert (second["event"].tolist(), second["died"].tolist()) == ([1, 1, 1, 0, 0, 0, 0], [0, 0, 0, 1, 0, 0, 0])
    metrics = pd.read_csv("evaluation/metrics.csv", keep_default_na=False, na_values={"value": ""})
    assert values(metrics, "observed", model="predictions")[-1] == pytest.approx(6 / 14)  # the dead stay non-cases
    assert values(metrics, model="lung_rads")[0] == 1
    assert [values(metrics, model="lung_rads", column=name)[-1] for name in ("events", "event_patients")] == [6, 3]
    report = Path("evaluation/report.html").read_text()
    assert all(words in report for words in ("Aalen-Johansen", "At the workload of Lung-RADS", "Age, years", "sex=F"))
    assert not any("Phantom" in Path(name).read_text() for name in ("manifest.csv", "results/predictions.csv"))
