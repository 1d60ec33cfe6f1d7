import json
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import ndimage

import lungevaty
from lungevaty.core.geometry import bounding_box
from lungevaty.core.options import SegmenterName
from lungevaty.demo.phantom import make_phantom
from lungevaty.imaging.dicom_export import write_dicom_series
from lungevaty.layers import kernels
from lungevaty.models.folder import save_model
from lungevaty.models.lungevaty.recipe import Recipe
from lungevaty.models.stored import StoredModel
from lungevaty.verification.verify import _segmenters
from tests.support.batches import small_phantom
from tests.support.models import tiny_model, tiny_model_folder
from tests.support.unet import lung_finding_unet

ON_THE_CPU = {"device": "cpu", "precision": "float32", "workers": 1}


def failures(result):
    return {finding.check.key for finding in result.findings if not finding.passed}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    phantom = make_phantom(0)
    for image in phantom.volume.hu[bounding_box(phantom.lobes.labels)[0].stop :]:  # this U-Net takes any air for lung
        image[ndimage.binary_fill_holes(image > -400) & (image < -200)] = 0
    write_dicom_series(folder / "Jane Roe", phantom.volume, PatientID="MRN-4711", PatientName="Roe^Jane")
    tiny_model_folder(folder / "model", segmenter=SegmenterName.LUNGMASK)
    torch.save(lung_finding_unet(log2_width=2).state_dict(), folder / "unet.pth")
    return folder


def test_a_sound_set_up_passes_and_its_page_names_no_patient(site, run, tmp_path):
    options = "--model", site / "model", "--segmenter-weights", site / "unet.pth", "--precision", "float32"
    finished = run("verify", site / "Jane Roe", *options, "--out", tmp_path)
    assert finished.status == 0, finished.out
    assert finished.out.count("ok  ") == 7
    assert "Not checked: the weights themselves" in finished.out
    (row,) = pd.read_csv(tmp_path / "scans.csv").to_dict("records")
    page = (tmp_path / "verify.html").read_text()
    assert "PASSED" in page
    assert not any(private in page for private in ("Roe", "4711", row["scan_id"], row["series_uid"], str(site)))


def test_a_wrong_crop_fails(site, tmp_path):
    unet = lung_finding_unet(log2_width=2)
    unet.last.bias[-1] = -10  # its left lung is gone
    unet.last.weight[1, 2] = -1
    torch.save(unet.state_dict(), tmp_path / "unet.pth")
    result = lungevaty.verify(
        site / "Jane Roe", tmp_path, model=site / "model", segmenter_weights=tmp_path / "unet.pth", **ON_THE_CPU
    )
    assert not result.passed
    assert failures(result) & {"crop_face_mm", "crop_refusal"}


@pytest.mark.parametrize("segmenter", ["lungmask", "builtin"])
def test_a_builtin_crop_that_differs_fails_only_those_who_use_it(site, tmp_path, monkeypatch, segmenter):
    weights = site / "unet.pth"
    monkeypatch.setattr("lungevaty.segmentation.lungmask_segmenter.weights_file", lambda *_: weights)
    monkeypatch.setattr("lungevaty.verification.verify._segmenters", partial(with_weights, weights))
    monkeypatch.setattr("lungevaty.verification.crops.Crop.shift_mm", lambda one, other: 20 * is_builtin(one))
    result = lungevaty.verify(site / "Jane Roe", tmp_path, model=site / "model", segmenter=segmenter, **ON_THE_CPU)
    assert (failures(result), result.passed) == ({"crop_face_mm"}, segmenter == "lungmask")
    assert ("do not score them with --segmenter builtin" in result.text()) == result.passed


def with_weights(weights, outline, lungmask, real=_segmenters):
    return real(outline, replace(lungmask, weights=weights))


def is_builtin(crop):
    return crop.prepared.segmenter == "builtin"


def test_a_fast_path_that_is_wrong_fails(site, host, tmp_path, monkeypatch):
    shape = 64, 64, 64  # enough patches for our own attention kernel
    card = tiny_model(recipe=Recipe(input_shape=shape)).card
    weights = tiny_model().members[0] | {"encoder.positions": torch.zeros(512, 48)}
    save_model(tmp_path / "model", StoredModel(card, (weights,)))
    monkeypatch.setattr(kernels, "_CPU_VECTORS", "AVX512")
    monkeypatch.setattr(kernels, "attend_in_blocks", lambda query, key, value: value)
    result = lungevaty.verify(site / "Jane Roe", tmp_path, model=tmp_path / "model", **ON_THE_CPU)
    assert failures(result) == {"plain_score", "plain_embedding", "plain_attention"}
    assert any("lungmask's weights are not on this machine" in note for note in result.notes)


def test_series_are_fetched_half_with_cancer_and_other_weights_fail(host, tmp_path, monkeypatch):
    model, records = tiny_model_folder(tmp_path / "model"), []
    for number, cancer in enumerate([0, 0, 0, 1]):
        uid = f"1.2.{number}"
        for file in write_dicom_series(tmp_path / uid, small_phantom(number).volume, SeriesInstanceUID=uid):
            host.files[f"/bucket/folder-{number}/{file.name}"] = file.read_bytes()
        scores = lungevaty.load_model(model, precision="float32").predict(tmp_path / uid).scores
        records.append({"pid": number, "series": uid, "cancer_risk": scores, "y": cancer, "time_at_event": 5})
    (tmp_path / "theirs.json").write_text(json.dumps([*records, records[3] | {"pid": 9, "series": "not.in.idc"}]))
    index = pd.DataFrame(
        {"series_uid": [f"1.2.{n}" for n in range(4)], "url": [f"s3://bucket/folder-{n}/*" for n in range(4)]}
    )
    monkeypatch.setattr("lungevaty.verification.verify.read_series_index", lambda: index)

    def verify(model):
        return lungevaty.verify(
            (), tmp_path / "out", model=model, against=tmp_path / "theirs.json", scans=2, **ON_THE_CPU
        )

    host.fault = "altered"
    with pytest.raises(lungevaty.LungEvatyError, match="could not be fetched from IDC"):
        verify(model)
    host.fault = None
    result = verify(model)
    table = pd.read_csv(tmp_path / "out" / "scans.csv")
    assert result.passed
    assert table["series_uid"].tolist().count("1.2.3") == len(table) / 2 == 1
    np.testing.assert_allclose(table["reference_score"], 0, atol=1e-6)
    assert failures(verify(tiny_model_folder(tmp_path / "other", seed=1))) == {"reference_score"}


def test_nothing_to_compare_is_never_a_pass(site, host, run, tmp_path):
    model = tiny_model_folder(tmp_path / "model")
    assert "Name some scans" in run("verify", "--model", model, "--out", tmp_path).err
    (tmp_path / "broken.nii").write_text("not an image")
    finished = run("verify", tmp_path / "broken.nii", "--model", model, "--out", tmp_path)
    assert (finished.status, "No scan could be compared" in finished.out) == (1, True)
    assert "1 scan refused: unreadable." in finished.out
    (tmp_path / "theirs.json").write_text(json.dumps([{"pid": 1, "series": "9.9", "cancer_risk": [0.5] * 6}]))
    finished = run(
        "verify", site / "Jane Roe", "--model", model, "--against", tmp_path / "theirs.json", "--out", tmp_path
    )
    assert "names none of these scans" in finished.err
