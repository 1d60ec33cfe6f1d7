import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from lungevaty.core.errors import InputError
from lungevaty.core.prediction import as_percent
from lungevaty.core.scan import Scan
from lungevaty.imaging.dicom_export import write_dicom_series
from lungevaty.imaging.volume_files import read_labels, write_nifti
from lungevaty.inference.model import load_model
from lungevaty.inference.predict import predict
from lungevaty.tables.manifest import read_manifest
from lungevaty.tables.prediction_rows import RISKS, SCORES
from lungevaty.tables.table import read_table
from tests.support.batches import CALIBRATION, small_phantom, write_chest, write_chests
from tests.support.exports import zipped
from tests.support.models import tiny_model_folder


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return tiny_model_folder(tmp_path_factory.mktemp("model") / "tiny")


def table_in(folder, name="predictions.csv"):
    return read_table(folder / name).frame().reset_index(drop=True)


def test_every_kind_of_input_gets_one_row_with_the_models_own_scores(run, model, tmp_path):
    write_dicom_series(tmp_path / "tree" / "a", small_phantom(1).volume, PatientID="in-tree")
    write_dicom_series(tmp_path / "loose", small_phantom(2).volume, PatientID="in-zip")
    zipped(tmp_path / "loose", tmp_path / "b.zip")
    write_chest(tmp_path / "c.nii.gz", 3), write_chest(tmp_path / "listed.nii", 4)
    (tmp_path / "broken.nii").write_text("not an image")
    (tmp_path / "m.csv").write_text(
        "scan_id,path,event,days,site,status,nodules\n007,listed.nii,1,200,=1+1,smoker,gone.json\nbad,broken.nii,0,900,,,\n"
    )
    inputs = [tmp_path / name for name in ("m.csv", "tree", "b.zip", "c.nii.gz")]
    finished = run("predict", *inputs, "--model", model, "--out", tmp_path / "out", "--workers", 1)

    table = table_in(tmp_path / "out")
    assert finished.status == 3
    assert list(table.columns)[:22] == [
        *("scan_id", "patient_id", "source", "series_uid", "status", "reason", "message", "warnings", *SCORES),
        *("model_hash", "segmenter", "precision", "version", "event", "days", "site", "manifest_status"),
    ]
    assert table.loc[0, ["scan_id", "days", "site", "manifest_status"]].tolist() == ["007", "200", "=1+1", "smoker"]
    assert table["reason"].tolist() == ["", "unreadable", "", "", ""]
    loaded = load_model(model)
    for _, row in table.drop(index=1).iterrows():
        np.testing.assert_allclose(row[SCORES].astype(float), loaded.predict(row["source"]).scores, atol=1e-6)
        assert f"{float(row['score_6']):.4f}" in finished.out
    assert all(name in finished.out for name in ("007", "in-tree", "in-zip", "c.nii.gz", "refused (unreadable)"))
    assert "4 scored, 1 refused\n      1  unreadable" in finished.err
    assert "left" in finished.err
    assert "risk" not in (finished.out + finished.err + (tmp_path / "out" / "predictions.csv").read_text()).lower()


def test_files_of_each_scan_stay_in_the_folder_whatever_its_id(run, tmp_path):
    model = tiny_model_folder(tmp_path / "model", calibration=CALIBRATION, synthetic=True)
    ids, source, out = (
        ["../x", ".._x", "<script>alert(1)</script>"],
        write_chest(tmp_path / "ct.nii", 0),
        tmp_path / "o/ut",
    )
    (tmp_path / "m.csv").write_text("scan_id,path\n" + "".join(f"{name},ct.nii\n" for name in ids) + "lost,no.nii\n")
    options = "--report", "--attention", "--embeddings", "--workers", 1
    finished = run("predict", tmp_path / "m.csv", "--model", model, "--out", out, *options)

    expected = load_model(model).predict(source)
    table = table_in(out)
    assert table["scan_id"].tolist() == [*ids, "lost"]
    np.testing.assert_allclose(table.loc[0, RISKS].astype(float), expected.risks, rtol=1e-5)
    assert as_percent(expected.risks[0]) in finished.out
    assert "synthetic data" in finished.out
    assert "synthetic_model" in table.loc[0, "warnings"]
    assert list(out.parent.iterdir()) == [out]
    pages, maps, vectors = (sorted(out.glob(f"*/*{suffix}")) for suffix in (".html", ".nii.gz", ".npy"))
    assert len(pages) == len(maps) == len(vectors) == 3
    np.testing.assert_allclose(np.load(vectors[0]), expected.embedding, atol=1e-5)
    index = (out / "index.html").read_text()
    assert all(page.name in index for page in pages)
    assert "<script>alert" not in index
    assert "lost" in index

    attention, grid = read_labels(maps[0])
    assert grid.matches(read_labels(source)[1])
    peak_mm = expected.attention_grid.to_patient(
        np.unravel_index(expected.attention.argmax(), expected.attention.shape)
    )
    assert attention[tuple(np.rint(grid.to_indices(peak_mm)).astype(int))] == pytest.approx(
        expected.attention.max(), 1e-3
    )


def test_an_ensemble_averages_and_a_mask_is_used(run, model, tmp_path):
    other, phantom = tiny_model_folder(tmp_path / "other", seed=1), small_phantom(0)
    source, mask = write_chest(tmp_path / "ct.nii", 0), tmp_path / "lobes.nii"
    write_nifti(mask, phantom.lobes.labels, phantom.volume.grid)
    options = "--model", model, "--model", other, "--mask", mask, "--mask-scheme", "lobes", "--out", tmp_path / "out"
    assert run("predict", source, *options).status == 0

    row = table_in(tmp_path / "out").iloc[0]
    members = [load_model(path).predict(source, mask=mask, mask_scheme="lobes").scores for path in (model, other)]
    np.testing.assert_allclose(row[SCORES].astype(float), np.mean(members, axis=0), atol=1e-6)
    assert row["segmenter"] == "mask"
    assert "--mask is for one scan" in run("predict", source, write_chest(tmp_path / "two.nii", 1), *options).err


def test_reruns_skip_finished_scans_and_never_mix(model, tmp_path):
    scans, out = read_manifest(write_chests(tmp_path, 3)), tmp_path / "out"
    first = predict(scans, model, out, embeddings=True, workers=1).table
    relabelled = predict([replace(scan, split="dev") for scan in scans], model, out)
    assert relabelled.skipped == 3
    pd.testing.assert_frame_equal(relabelled.table, first.assign(split="dev"), check_dtype=False)

    before = (out / "predictions.csv").read_bytes()
    with pytest.raises(InputError, match="other settings: model_hash was"):
        predict(scans, tiny_model_folder(tmp_path / "other", seed=1), out)
    assert (out / "predictions.csv").read_bytes() == before
    calibrated = predict(scans, tiny_model_folder(tmp_path / "calibrated", calibration=CALIBRATION), out)
    assert calibrated.skipped == 3
    np.testing.assert_allclose(calibrated.table[RISKS], CALIBRATION.risks(first[SCORES]), rtol=1e-6)

    write_chest(scans[0].path, seed=7)
    changed = predict(scans[:2], model, out)
    assert changed.skipped == 1
    np.testing.assert_allclose(
        changed.table.loc[0, SCORES].astype(float), load_model(model).predict(scans[0]).scores, 1e-5
    )
    assert sorted(file.name for file in (out / "embeddings").iterdir()) == ["s1.npy", "s2.npy"]
    assert (
        table_in(out, "earlier_predictions.csv")["score_1"].astype(float).tolist() == first["score_1"][[0, 2]].tolist()
    )


def test_a_mistyped_path_costs_no_score(model, tmp_path):
    scan, out = Scan("a", write_chest(tmp_path / "ct.nii", 0)), tmp_path / "out"
    first = predict(scan, model, out)
    assert predict(replace(scan, path=tmp_path / "typo.nii"), model, out).done == 0
    again = predict(scan, model, out)
    assert again.skipped == 1
    pd.testing.assert_frame_equal(again.table, first.table)
    assert not (out / "earlier_predictions.csv").exists()


def test_results_inside_the_input_are_not_taken_for_input(model, tmp_path):
    write_dicom_series(tmp_path, small_phantom(0).volume)
    summaries = [predict(tmp_path, model, tmp_path / "results", attention=True) for _ in range(2)]
    assert [(summary.done, summary.skipped, summary.refusals) for summary in summaries] == [(1, 0, ()), (1, 1, ())]


def test_file_names_that_are_not_utf8_get_their_rows(run, model, tmp_path):
    write_chest(tmp_path / "in" / os.fsdecode("Müller.nii".encode("latin-1")), 0)
    (tmp_path / "in" / os.fsdecode("bäd.nii".encode("latin-1"))).write_text("not an image")
    assert run("predict", tmp_path / "in", "--model", model, "--out", tmp_path, "--report").status == 3
    assert sorted(table_in(tmp_path)["reason"]) == ["", "unreadable"]


def test_someone_elses_table_and_a_missing_model_change_nothing(run, model, tmp_path):
    source = write_chest(tmp_path / "ct.nii", 0)
    (tmp_path / "predictions.csv").write_text("theirs")
    assert "no run here wrote" in run("predict", source, "--model", model, "--out", tmp_path).err
    assert (tmp_path / "predictions.csv").read_text() == "theirs"
    finished = run("predict", source, "--model", tmp_path / "none", "--out", tmp_path / "out")
    assert (finished.status, "no model" in finished.err, (tmp_path / "out").exists()) == (1, True, False)


def test_a_script_needs_no_main_guard_and_workers_import_no_torch(model, tmp_path):
    write_chest(tmp_path / "ct.nii", 0)
    (tmp_path / "sitecustomize.py").write_text(
        "import os, sys\nif 'LUNGEVATY_WORKER_NUMBER' in os.environ: sys.modules.update(torch=None, pandas=None)"
    )
    (tmp_path / "script.py").write_text(
        f"from lungevaty.inference.predict import predict\nprint(predict('ct.nii', {str(model)!r}, 'out').done)"
    )
    assert subprocess.check_output([sys.executable, "script.py"], cwd=tmp_path, text=True) == "1\n"


@pytest.mark.slow
def test_one_command_over_all_the_reference_scans(run, model, real_ct, tmp_path):
    folders = [real_ct(name) for name in ("lidc-0001", "lctsc-204", "lungdx-a0001", "nifti", "awkward")]
    assert run("predict", *folders, "--model", model, "--out", tmp_path).status == 3
    table = table_in(tmp_path)
    names = ("lidc-0001", "lctsc-204", "lungdx-a0001", "whole-body", "sharp-kernel", "upper-lungs-only", "abdomen")
    names += ("jpeg2000", "enhanced", "multiframe-localizer", "sliceincrement", "gantrytilting", "notavolume")
    found = {name: table["reason"][table["source"].str.contains(f"/{name}")].tolist() for name in names}
    assert found == {name: [""] for name in names[:5]} | {
        "upper-lungs-only": ["too_short"],
        "abdomen": ["no_lungs"],
        "jpeg2000": ["too_short"],
        "enhanced": ["too_few_slices"],
        "multiframe-localizer": ["localizer"],
        "sliceincrement": ["too_few_slices"] * 2,
        "gantrytilting": ["too_few_slices"],
        "notavolume": ["repeated_position"],
    }
    assert len(table) == 14  # so the masks beside the scans have no rows


def test_ids_that_differ_only_in_case_never_share_a_file(model, tmp_path):
    scans = [Scan(scan_id, tmp_path / "chest.nii") for scan_id in ("a1", "A1")]
    with pytest.raises(InputError, match="a1 and A1 differ only in case"):
        predict(scans, model, tmp_path / "out", embeddings=True)


def test_a_manifest_s_own_clinical_text_is_not_taken_for_what_the_network_read(model, tmp_path):
    scan = Scan("a", write_chest(tmp_path / "ct.nii", 0), extra={"clinical_text": "Cough."})
    table = predict(scan, model, tmp_path / "out", workers=1).table
    assert ("clinical_text" in table, table["manifest_clinical_text"].tolist()) == (False, ["Cough."])
